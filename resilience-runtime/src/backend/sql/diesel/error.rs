//! diesel's errors, to ours and back.

use diesel::result::{DatabaseErrorKind, Error};
use diesel_async::pooled_connection::{bb8, deadpool};

use crate::backend::sql::error::{SqlError, SqlErrorKind};

/// diesel does not tell an error's severity. These SQLSTATEs can end the session, and so can come after a commit: a
/// shutdown, a lack of resources, and a transaction's timeouts.
const MAY_BE_FATAL: [&str; 4] = ["57P", "53", "25P03", "25P04"];

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        let Error::DatabaseError(_, details) = &error else { return Self::new(SqlErrorKind::InDoubt, error) };
        let Some(code) = details.sqlstate() else { return Self::new(SqlErrorKind::InDoubt, error) };
        let is_fatal = MAY_BE_FATAL.iter().any(|prefix| code.as_str().starts_with(prefix));
        Self::of_postgres(code.as_str(), is_fatal, error)
    }
}

/// The error that diesel gave, or else the one that it would give.
pub(super) fn diesel_error(SqlError { kind, cause, .. }: SqlError) -> Error {
    let is_of_pool = cause.is::<deadpool::PoolError>() || cause.is::<bb8::RunError>();
    match (cause.downcast(), kind) {
        (Ok(error), _) => *error,
        (Err(cause), SqlErrorKind::Refused) if !is_of_pool => Error::QueryBuilderError(cause),
        (Err(cause), SqlErrorKind::Unreadable) => Error::DeserializationError(cause),
        (Err(cause), _) => Error::DatabaseError(DatabaseErrorKind::UnableToSendCommand, Box::new(cause.to_string())),
    }
}
