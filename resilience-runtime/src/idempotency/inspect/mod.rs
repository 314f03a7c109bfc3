//! Records as an operator sees them: listed, counted and resolved.

pub(super) mod count;
pub(super) mod unfinished;
mod unknown;

pub use self::unknown::UnknownRecord;
