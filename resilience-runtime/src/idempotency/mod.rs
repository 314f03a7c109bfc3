//! Idempotency: one effect for one key.
//!
//! | Module | Job |
//! |---|---|
//! | `protocol` | Claims, leases and records. Its `machine` decides every transition. |
//! | `encoding` | Users' values as bytes, and fingerprints |
//! | `workflow` | Steps, sagas and recovery |
//! | `inspect` | Listing, counting and resolving records |
//! | `transaction` | A claim that commits with the body's SQL |
//! | `attempt` | Where all that stands in a call's pipeline |

mod attempt;
mod encoding;
pub(crate) mod inspect;
pub(crate) mod macro_support;
mod options;
mod plain;
mod policy;
mod protocol;
mod registry;
#[cfg(feature = "http-server")]
pub(crate) mod replay_mark;
mod status;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod transaction;
pub(crate) mod workflow;

pub use self::encoding::{ByDebug, Comparable, Lossy};
#[cfg(feature = "http-server")]
pub(crate) use self::encoding::{Codec, MAX_BYTES, Payload, RecordedType, decode};
pub use self::options::IdempotentOptions;
pub use self::plain::{IdempotentCall, OnUnknown};
pub use self::policy::Idempotent;
#[cfg(feature = "http-server")]
pub(crate) use self::protocol::identity::MAX_KEY_BYTES;
pub use self::status::IdempotentStatus;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use self::transaction::StepConnection;
pub use crate::util::key::Key;
