//! Records as an operator sees them: counted, listed, resolved and forgotten.

pub(super) mod count;
mod finished;
pub(super) mod monitor;
mod stores;
pub(super) mod unfinished;
mod unknown;

pub use self::finished::FinishedRecord;
pub use self::unknown::UnknownRecord;
pub use super::status::{UnfinishedCount, UnfinishedState};
