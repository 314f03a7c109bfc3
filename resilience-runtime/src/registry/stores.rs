//! What a registry tells a policy of its stores.

use std::any::Any;
use std::sync::Arc;

/// Only the policy that uses a store knows its type.
pub(crate) type AnyStore = Arc<dyn Any + Send + Sync>;

/// The argument of `Policy::attach`.
#[cfg_attr(not(feature = "idempotent"), expect(dead_code, reason = "no other policy has a store"))]
pub(crate) struct StoreOffer {
    /// The store that the function asks for, if the registry has it.
    pub(crate) chosen: Option<AnyStore>,
    /// All the registry's stores, for a function that asks for none.
    pub(crate) all: Option<Vec<AnyStore>>,
    /// Whether this is the process's registry.
    pub(crate) is_global: bool,
}
