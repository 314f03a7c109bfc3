//! Compiled once for each database, whose module supplies these names.

use super::{
    AFTER_SWALLOWED_FATAL, DROP_SPARES_CALLER, Db, ENDS_TRANSACTION, FATAL_STATEMENT, Keep, Store, empty_database,
    impatient,
};

/// An idempotent name belongs to one function, so each database's copy needs its own.
macro_rules! named {
    ($name:literal) => {
        concat!(module_path!(), "::", $name)
    };
}

mod borrowed;
pub(super) mod dropped;
mod duplicates;
pub(super) mod fixture;
mod lost;
mod overload;
mod pooled;
mod sagas;
mod stacked;
mod steps;
