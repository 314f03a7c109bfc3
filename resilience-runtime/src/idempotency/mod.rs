//! Idempotency: one effect for one key.
//!
//! A module imports only those that are below it here. A test checks that there is no circle.
//!
//! | Module | Job |
//! |---|---|
//! | `macro_support`, `plain` | The two ways in: the attribute's expansion, and `Idempotent::call` |
//! | `setup`, `registry` | Making a policy, and what a registry does for its policies |
//! | `transaction` | A claim that commits with the body's SQL |
//! | `attempt` | Claim, run and settle, in a call's pipeline |
//! | `workflow` | Steps, sagas and recovery |
//! | `inspect` | Listing, counting and resolving records |
//! | `protocol` | Claims, leases and records. Its `machine` decides every transition. |
//! | `policy` | One function's settings, store and work in progress |
//! | `sandbox` | Where a crash sweep puts its own store |
//! | `single_flight` | The duplicates that wait in this process |
//! | `encoding` | Users' values as bytes, and fingerprints |

mod attempt;
pub(crate) mod encoding;
pub(crate) mod inspect;
pub(crate) mod macro_support;
mod options;
mod plain;
mod policy;
pub(crate) mod protocol;
mod registry;
#[cfg(feature = "http-server")]
pub(crate) mod replay_mark;
pub(crate) mod sandbox;
mod setup;
mod single_flight;
mod status;
#[cfg(feature = "sql")]
mod transaction;
pub(crate) mod workflow;

pub use self::encoding::{ByDebug, Comparable, Lossy};
#[cfg(feature = "http-server")]
pub(crate) use self::encoding::{Codec, MAX_BYTES, Payload, RecordedType, decode};
pub use self::options::IdempotentOptions;
pub use self::plain::{IdempotentCall, OnUnknown};
pub use self::policy::Idempotent;
#[cfg(feature = "http-server")]
pub(crate) use self::protocol::request::MAX_KEY_BYTES;
pub use self::status::IdempotentStatus;
#[cfg(feature = "sql")]
pub use self::transaction::StepConnection;
pub use crate::util::key::Key;
