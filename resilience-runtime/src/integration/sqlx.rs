//! The classes of sqlx's errors.

use sqlx::error::DatabaseError;

use crate::error::{Class, Classify};

impl Classify for sqlx::Error {
    fn classify(&self) -> Class {
        match self {
            Self::Database(error) => class_of_answer(&**error),
            Self::Io(error) => error.classify().or(Class::TRANSIENT),
            Self::PoolTimedOut => Class::TRANSIENT.with_no_effect(true),
            Self::RowNotFound | Self::Encode(_) | Self::Decode(_) | Self::ColumnDecode { .. } => Class::PERMANENT,
            _ => Class::TRANSIENT,
        }
    }
}

fn class_of_answer(error: &dyn DatabaseError) -> Class {
    let code = error.code().unwrap_or_default();
    #[cfg(feature = "sqlite")]
    if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
        // The low byte of an extended result code is the primary one.
        return match code.parse::<u32>().map(|extended| extended & 0xff) {
            // BUSY and LOCKED.
            Ok(5 | 6) => Class::CONFLICT,
            // TOOBIG, CONSTRAINT and MISMATCH.
            Ok(18..=20) => Class::PERMANENT,
            _ => Class::TRANSIENT,
        };
    }
    match code.as_bytes() {
        // A serialization failure, and a deadlock.
        b"40001" | b"40P01" => Class::CONFLICT,
        // Data exceptions, and violated constraints.
        [b'2', b'2' | b'3', _, _, _] => Class::PERMANENT,
        _ => Class::TRANSIENT,
    }
}

crate::register_class!(sqlx::Error);
