//! The classes of sqlx's errors.

use sqlx::error::DatabaseError;

use super::sqlstate::class_of_sqlstate;
use crate::error::{Class, Classify};

impl Classify for sqlx::Error {
    fn classify(&self) -> Class {
        match self {
            Self::Database(error) => class_of_answer(&**error),
            Self::Io(error) => error.classify().or(Class::TRANSIENT),
            Self::PoolTimedOut => Class::TRANSIENT.with_no_effect(true),
            Self::RowNotFound
            | Self::InvalidArgument(_)
            | Self::Encode(_)
            | Self::Decode(_)
            | Self::ColumnDecode { .. }
            | Self::ColumnNotFound(_)
            | Self::ColumnIndexOutOfBounds { .. }
            | Self::TypeNotFound { .. } => Class::PERMANENT,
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
            // ERROR, which is a wrong statement, and TOOBIG, CONSTRAINT, MISMATCH, AUTH and RANGE.
            Ok(1 | 18..=20 | 23 | 25) => Class::PERMANENT,
            _ => Class::TRANSIENT,
        };
    }
    class_of_sqlstate(&code)
}

crate::register_class!(sqlx::Error);
