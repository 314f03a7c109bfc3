//! What `#[idempotent]` expands to. None of this is public API.

mod detach;
pub mod kept_part;
mod shape;

pub use self::detach::{Began, detach};
pub use self::shape::RecordsResponse;
pub use super::attempt::Keyed;
pub use super::encoding::codec::{Recordable, Replays};
pub use super::encoding::compare::{Compared, always};
pub use super::encoding::fingerprint::{Fingerprint, Fingerprinted, Input};
pub use super::protocol::code::{Code, LabelPattern};
pub use super::protocol::machine::Mode;
#[cfg(feature = "sql")]
pub use super::transaction::{on_connection, on_pool};
pub use crate::__resilience_claimed as claimed;
pub use crate::util::key::Key;
