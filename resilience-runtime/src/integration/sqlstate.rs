//! The classes of PostgreSQL's errors, for every driver.

use crate::error::Class;

/// By PostgreSQL's list of error codes.
pub(super) fn class_of_sqlstate(code: &str) -> Class {
    let Some(class) = code.get(..2).filter(|_| code.len() == 5) else { return Class::TRANSIENT };
    match (class, code) {
        // A deferred constraint, which rolls its transaction back.
        (_, "40002") => Class::PERMANENT,
        // "Completion unknown", a replica after a failover, a transaction's timeouts, and a pooler that lost or kept a
        // prepared statement.
        (_, "40003" | "25006" | "25P03" | "25P04" | "26000" | "42P05") => Class::TRANSIENT,
        // A rollback for a serialization failure or a deadlock, an old snapshot, and an object that is in use or locked.
        ("40" | "72", _) | (_, "55006" | "55P03") => Class::CONFLICT,
        // The connection, the server's resources, a shutdown or a statement's timeout, the system, the configuration file, a
        // foreign server, and the server's own workings. The last two are MySQL's: an interruption, and any other error.
        ("08" | "53" | "57" | "58" | "F0" | "HV" | "XX" | "70" | "HY", _) => Class::TRANSIENT,
        // The rest are about the statement, its data or its rights, or are raised by the application's own routines.
        _ => Class::PERMANENT,
    }
}
