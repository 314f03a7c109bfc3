//! Users' values as bytes: MessagePack, checked to decode to what went in.

pub(crate) mod codec;
pub(crate) mod compare;
pub(crate) mod fingerprint;
pub(crate) mod outcome_types;
mod payload;
mod strict;

pub(crate) use self::codec::{Codec, ErrorCodec, RecordErr, RecordedType};
pub use self::compare::{ByDebug, Comparable, Lossy};
pub(crate) use self::payload::{MAX_BYTES, NO_RECORD_ERR, Payload, saga_timeout};
pub(crate) use self::strict::{decode, decode_input};
