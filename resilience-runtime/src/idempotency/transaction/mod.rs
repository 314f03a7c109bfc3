//! Claims that commit with a body's own SQL, on any [driver](crate::backend::sql).
//!
//! `claim` is the protocol. `attempt` runs it for `transaction(..)`, and `step` and `saga_step` for `transaction_step`.

mod attempt;
mod claim;
mod saga_step;
mod step;
mod step_mark;

pub use self::attempt::{on_connection, on_pool};
pub use self::step::StepConnection;
