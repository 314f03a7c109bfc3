//! Operations that take several steps, or that their first call did not finish.

pub(super) mod operation;
pub(super) mod recovering;
mod recovery;
pub(super) mod step_errors;

pub use self::operation::Operation;
pub use self::recovery::Recovery;
