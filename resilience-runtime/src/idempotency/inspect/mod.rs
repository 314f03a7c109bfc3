//! Records as an operator sees them: counted, listed, resolved and forgotten.

pub(super) mod count;
mod finished;
pub(super) mod monitor;
mod state;
pub(super) mod stores;
pub(super) mod unfinished;
mod unknown;

pub use self::count::UnfinishedCount;
pub use self::finished::FinishedRecord;
pub use self::state::UnfinishedState;
pub use self::unknown::UnknownRecord;
