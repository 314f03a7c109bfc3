//! What the attributes expand to. None of this is public API.
//!
//! The traits here exist to turn a missing bound into a message that says what to write. An expansion
//! calls their methods directly: a bound on a function would add its source to that message.

mod arguments;
mod detach;
pub mod kept_part;
mod last_good;
mod outcomes;
mod recorded;
mod reuse;
mod shape;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod transaction;
mod window;

pub use inventory;

pub use self::arguments::{Fingerprinted, Input, Keys, PerValue, fingerprint};
pub use self::detach::{Began, detach};
pub use self::last_good::{Content, Keepable, NoContent, Remembered, View, ViewWhole, last_good};
pub use self::outcomes::{CarriesPolicyError, Replays};
pub use self::recorded::{Compared, Comparison, Recordable, Serde, Unchecked};
pub use self::reuse::{Argument, CloneForAttempt, Reusable};
pub use self::shape::{Fallible, IsResult, Plain, RecordsResponse, Returns, ReturnsPlain, no_conversion};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use self::transaction::{on_connection, on_pool};
pub use self::window::WindowArgument;
pub use crate::__resilience_with_sql as with_sql;
pub use crate::call::{Call, Keyed, has};
pub use crate::failure::On;
pub use crate::idempotent::{Mode, StepErrors};
pub use crate::registry::{Declaration, Registered, Site, StoreChoice};
pub use resilience_macros::__resilience_policies;
pub use typeid::of as type_id;

/// The identity of a closure's type, which has every type parameter of the function around it.
#[inline]
#[must_use]
pub fn type_id_of<F>(_: &F) -> std::any::TypeId {
    typeid::of::<F>()
}

/// Passes on an expression that needs a SQL feature.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_with_sql {
    ($($tokens:tt)*) => { $($tokens)* };
}

/// Says that an expression needs a SQL feature.
#[cfg(not(any(feature = "sqlite", feature = "postgres")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_with_sql {
    ($($tokens:tt)*) => {
        ::core::compile_error!(
            "`transaction` needs a database: turn on the `sqlite` or `postgres` feature of `resilience`"
        )
    };
}
