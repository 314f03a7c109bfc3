//! Operations that take several steps, or that their first call did not finish.

pub(super) mod census;
pub(super) mod operation;
pub(super) mod recovering;
pub(super) mod recovery;
pub(super) mod step_errors;
pub(super) mod unfinished;
pub(super) mod unknown;
