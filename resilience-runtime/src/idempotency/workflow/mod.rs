//! Operations that take several steps, or that their first call did not finish.

pub(super) mod count;
pub(super) mod operation;
pub(super) mod recovering;
pub(super) mod recovery;
pub(super) mod step_errors;
mod unfinished;
pub(super) mod unknown;
