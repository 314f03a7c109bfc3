//! An instance of any policy, and the methods that the registry has for each.

use std::any::Any;
use std::sync::Arc;

use super::{Registry, RegistryBuilder};
use crate::error::ConfigError;
use crate::fleet::Member;
use crate::pipeline::Policies;
use crate::policy::{Policy, StoreOffer};
use crate::settings::{Declared, Layer, Options};
use crate::table::{PolicyKind, policies};
use crate::telemetry::Reporter;

macro_rules! any_policy {
    ($($(#[$cfg:meta])* $Kind:ident = $place:literal, $name:ident, $module:path, $Options:ident $(, $Status:ident)?;)*) => {
        $($(#[$cfg])* use crate::{$Kind, options::$Options $(, status::$Status)?};)*

        #[derive(Clone, Debug)]
        pub(super) enum AnyPolicy {
            $($(#[$cfg])* $Kind($Kind),)*
        }

        impl AnyPolicy {
            pub(super) fn new(reporter: Reporter, layer: &Layer) -> Self {
                match layer.kind() {
                    $($(#[$cfg])* PolicyKind::$Kind => Self::$Kind(Policy::with_settings(reporter, $Options::from_layer(layer).settings())),)*
                }
            }

            pub(super) fn apply(&self, layer: &Layer) {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => policy.apply($Options::from_layer(layer).settings()),)*
                }
            }

            pub(super) fn apply_to_values(&self) {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => policy.apply_to_values(),)*
                }
            }

            pub(super) fn attach(&self, stores: &StoreOffer) {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => policy.attach(stores),)*
                }
            }

            pub(super) fn share(&self, member: &Arc<Member>) {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => Policy::share(policy, member),)*
                }
            }

            pub(super) fn reporter(&self) -> &Reporter {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => policy.reporter(),)*
                }
            }

            pub(super) fn downcast<P: Policy>(&self) -> Option<P> {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => <dyn Any>::downcast_ref(policy).cloned(),)*
                }
            }

            pub(super) fn join(self, policies: &mut Policies) {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => policies.$name = Some(Policy::join(policy, policies.$name.take())),)*
                }
            }
        }

        /// Of this policy's options, with none set.
        pub(super) fn empty_layer(kind: PolicyKind) -> Layer {
            match kind {
                $($(#[$cfg])* PolicyKind::$Kind => $Options::new().layer(),)*
            }
        }

        pub(super) fn shares_name(kind: PolicyKind) -> bool {
            match kind {
                $($(#[$cfg])* PolicyKind::$Kind => $Kind::SHARES_NAME,)*
            }
        }

        impl RegistryBuilder {$(
            #[doc = concat!("Sets options of the `#[", stringify!($name), "]` that has this `name`.")]
            $(#[$cfg])*
            pub fn $name(self, name: &str, configure: impl FnOnce($Options) -> $Options) -> Self {
                self.set(name, &configure($Options::new()))
            }
        )*}

        impl Registry {$(
            #[doc = concat!("The instance that `#[", stringify!($name), "(name = ..)]` uses in this registry.")]
            ///
            /// # Errors
            /// If neither an attribute nor the builder has that name, or its settings are invalid.
            $(#[$cfg])*
            pub fn $name(&self, name: &str) -> Result<$Kind, ConfigError> {
                self.named(PolicyKind::$Kind, name)
            }
        )*}

        with_status! { [] $([$(#[$cfg])* $Kind $($Status)?])* }
    };
}

/// Keeps the rows that have a status.
macro_rules! with_status {
    ([$($kept:tt)*] [$(#[$cfg:meta])* $Kind:ident] $($rest:tt)*) => { with_status! { [$($kept)*] $($rest)* } };
    ([$($kept:tt)*] $row:tt $($rest:tt)*) => { with_status! { [$($kept)* $row] $($rest)* } };
    ([$([$(#[$cfg:meta])* $Kind:ident $Status:ident])*]) => {
        /// A policy's state.
        ///
        /// ```
        /// use resilience::status::{PolicySnapshot, Status};
        ///
        /// fn is_full(policy: &PolicySnapshot) -> bool {
        ///     matches!(&policy.status, Some(Status::Bulkhead(bulkhead)) if bulkhead.full)
        /// }
        /// ```
        #[derive(Clone, Debug, PartialEq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(untagged))]
        #[non_exhaustive]
        pub enum Status {
            $(#[doc = concat!("Of a [`", stringify!($Kind), "`].")] $(#[$cfg])* $Kind($Status),)*
        }

        impl AnyPolicy {
            pub(super) fn status(&self) -> Option<Status> {
                match self {
                    $($(#[$cfg])* Self::$Kind(policy) => Some(Status::$Kind(policy.status())),)*
                    _ => None,
                }
            }
        }
    };
}

policies!(all, any_policy);
