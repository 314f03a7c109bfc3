//! What an error from Redis says about the request, and about the connection.

use redis::RedisError;

use crate::backend::key_store::StoreError;

/// Codes with which a server refuses a script, or else its first write. A script that fails in any
/// other way may have got past a write, and Redis does not roll back.
const REFUSALS: [&str; 10] =
    ["BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MISCONF", "MOVED", "NOAUTH", "NOREPLICAS", "OOM", "READONLY"];

/// Redis 6 puts the code of a script's error inside the text, as in `@user_script: 12: -READONLY You can't`.
fn has_code(error: &RedisError, code: &str) -> bool {
    let mut words = error.detail().unwrap_or_default().split(' ');
    error.code() == Some(code) || words.any(|word| word.strip_prefix('-') == Some(code))
}

pub(super) fn is_from_replica(error: &RedisError) -> bool {
    has_code(error, "READONLY") || has_code(error, "MASTERDOWN")
}

pub(super) fn needs_new_connection(error: &RedisError) -> bool {
    is_from_replica(error) || error.is_io_error() || error.is_unrecoverable_error()
}

/// An idle connection is found closed or demoted only by using it, and a script sent twice does no harm.
pub(super) fn is_worth_resending(error: &RedisError) -> bool {
    is_from_replica(error) || error.is_connection_dropped()
}

pub(super) fn store_error(error: RedisError) -> StoreError {
    if REFUSALS.iter().any(|code| has_code(&error, code)) { StoreError::unwritten(error) } else { error.into() }
}
