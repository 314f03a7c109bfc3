//! Time, hashing, counting and synchronization, which know of no policy.

#[cfg_attr(not(feature = "sql"), allow(dead_code, reason = "features use parts of it"))]
pub(crate) mod background;
pub(crate) mod backoff;
#[cfg(any(feature = "cache", feature = "idempotent"))]
#[cfg_attr(not(feature = "idempotent"), expect(dead_code, reason = "a cache needs only one form"))]
pub(crate) mod canonical;
pub(crate) mod clock;
pub(crate) mod digest;
#[cfg(any(feature = "idempotent", feature = "fleet"))]
pub(crate) mod key;
pub(crate) mod low_water;
pub(crate) mod spelling;
pub(crate) mod stripe;
pub(crate) mod sync;
pub(crate) mod timer;
pub(crate) mod usage;
