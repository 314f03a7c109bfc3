//! Concurrency limits in front of a dependency whose capacity they are not told. Times are in mean body times.

mod limiter;
mod trial;

pub use self::limiter::{Fixed, Limiter, Stack};
pub use self::trial::{CHANGE_AT, Change, Run, Trial};
