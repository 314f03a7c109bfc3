//! Idempotency: one effect for one key.
//!
//! `machine` decides every transition. The rest carries its decisions to a store.

mod backlog;
mod census;
mod claim;
mod identity;
mod lease;
mod machine;
mod operation;
mod outcome_types;
mod payload;
mod policy;
mod record;
pub(crate) mod recovering;
mod request;
mod step_errors;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod step_mark;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod transaction;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod transaction_step;
mod unfinished;
mod unknown;
mod waiting;

pub(crate) use census::count_unknown;
pub(crate) use claim::{Claim, Claimed};
#[cfg(feature = "axum")]
pub(crate) use identity::MAX_KEY_BYTES;
pub(crate) use machine::Ending;
pub use machine::Mode;
pub use operation::Operation;
#[cfg(feature = "axum")]
pub(crate) use payload::decode;
pub use payload::{ByDebug, Comparable, Lossy};
pub(crate) use payload::{Codec, ErrorCodec, Payload, RecordErr, RecordedType, compare, decode_input, round_trips};
pub use policy::Idempotent;
pub(crate) use request::Request;
pub use step_errors::StepErrors;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use transaction::{Begun, Source, Transaction};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use transaction_step::StepConnection;
pub(crate) use unfinished::Unfinished;
pub use unknown::UnknownRecord;
