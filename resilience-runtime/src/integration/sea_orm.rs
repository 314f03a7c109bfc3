//! The classes of sea-orm's errors.

use sea_orm::{ConnAcquireErr, DbErr, RuntimeErr, TransactionError};

use crate::error::{Class, Classify};

impl Classify for DbErr {
    fn classify(&self) -> Class {
        match self {
            Self::Conn(RuntimeErr::SqlxError(error))
            | Self::Exec(RuntimeErr::SqlxError(error))
            | Self::Query(RuntimeErr::SqlxError(error)) => (**error).classify(),
            Self::ConnectionAcquire(ConnAcquireErr::Timeout) => Class::TRANSIENT.with_no_effect(true),
            Self::ConnectionAcquire(_) | Self::Conn(_) => Class::TRANSIENT,
            // The application's own text, which can mean anything.
            Self::Custom(_) => Class::NONE,
            _ => Class::PERMANENT,
        }
    }
}

impl<E: Classify> Classify for TransactionError<E> {
    fn classify(&self) -> Class {
        match self {
            Self::Connection(error) => error.classify(),
            Self::Transaction(error) => error.classify(),
        }
    }
}

crate::register_class!(DbErr);
