//! Macros that pass an expansion on if its feature is on, and otherwise say which one to turn on.

#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_pass {
    ($missing:literal, $expansion:tt) => {
        $expansion
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_refuse {
    ($missing:literal, $expansion:tt) => {
        ::core::compile_error!($missing)
    };
}

macro_rules! gates {
    ($($name:ident: $is_on:meta;)*) => {$(
        #[cfg($is_on)]
        pub use crate::__resilience_pass as $name;
        #[cfg(not($is_on))]
        pub use crate::__resilience_refuse as $name;
    )*};
}

gates! {
    with_cache: feature = "cache";
    with_idempotent: feature = "idempotent";
    with_keys: any(feature = "idempotent", feature = "fleet");
    with_last_good: feature = "last_good";
    with_sql: feature = "sql";
}
