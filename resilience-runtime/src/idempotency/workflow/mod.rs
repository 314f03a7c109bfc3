//! Operations that take several steps, or that their first call did not finish.

pub(super) mod errors;
pub(super) mod operation;
mod recovery;
mod recovery_schedule;
pub(super) mod saga;
mod saga_runner;

pub use self::operation::Operation;
pub use self::recovery::Recovery;
pub use self::saga::Saga;
pub use super::protocol::cause::UnknownCause;
