//! The classes of diesel's and diesel-async's errors.

use diesel::result::{ConnectionError, DatabaseErrorKind, Error};
use diesel_async::pooled_connection::{self, PoolError, bb8::RunError};

use super::sqlstate::class_of_sqlstate;
use crate::error::{Class, Classify};

impl Classify for Error {
    fn classify(&self) -> Class {
        match self {
            Self::DatabaseError(kind, details) => match (details.sqlstate(), kind) {
                (Some(code), _) => class_of_sqlstate(code.as_str()),
                // Another of diesel's backends may tell only the kind.
                (None, DatabaseErrorKind::SerializationFailure) => Class::CONFLICT,
                (
                    None,
                    DatabaseErrorKind::UniqueViolation
                    | DatabaseErrorKind::ForeignKeyViolation
                    | DatabaseErrorKind::RestrictViolation
                    | DatabaseErrorKind::NotNullViolation
                    | DatabaseErrorKind::CheckViolation
                    | DatabaseErrorKind::ExclusionViolation,
                ) => Class::PERMANENT,
                (None, _) => Class::TRANSIENT,
            },
            Self::RollbackErrorOnCommit { commit_error, .. } => commit_error.classify(),
            Self::BrokenTransactionManager | Self::TransactionRolledBackByDatabase => Class::TRANSIENT,
            _ => Class::PERMANENT,
        }
    }
}

impl Classify for ConnectionError {
    fn classify(&self) -> Class {
        match self {
            Self::InvalidCString(_) | Self::InvalidConnectionUrl(_) => Class::PERMANENT,
            Self::CouldntSetupConfiguration(error) => error.classify(),
            _ => Class::TRANSIENT,
        }
    }
}

impl Classify for PoolError {
    fn classify(&self) -> Class {
        match self {
            Self::ConnectionError(error) => error.classify(),
            Self::QueryError(error) => error.classify(),
        }
    }
}

impl Classify for RunError {
    fn classify(&self) -> Class {
        match self {
            Self::User(error) => error.classify(),
            Self::TimedOut => Class::TRANSIENT.with_no_effect(true),
        }
    }
}

crate::register_class!(Error);
crate::register_class!(ConnectionError);
crate::register_class!(PoolError);
crate::register_class!(RunError);
crate::register_class!(pooled_connection::deadpool::PoolError);
