//! What a call reads its policies from. Besides [`Policies`], these are views that borrow, so that no call clones the
//! handles that all threads share, and the code for a policy that a view cannot have is left out.

#![expect(private_interfaces, reason = "the trait is public only as a bound of what expansions call")]

use std::sync::Arc;

use super::injection::Injector;
use super::policies::{Misconfiguration, Policies};
use crate::error::Error;
use crate::policy::fallback::Fallback;
use crate::policy::{Limiter, Policy};
use crate::table::{PolicyKind, policies};
use crate::telemetry::Reporter;
use crate::util::digest::Digest;

macro_rules! policy_set {
    ($($(#[$cfg:meta])* $Kind:ident = $place:literal, $name:ident, $($module:ident)::+ $(, $rest:ident)*;)*) => {
        /// At most one instance of each policy: those of [`base`](Self::base), unless a method says otherwise.
        pub trait PolicySet {
            fn base(&self) -> Option<&Policies>;

            fn function(&self) -> &Reporter;

            $($(#[$cfg])* #[inline] fn $name(&self) -> Option<&crate::$($module)::+::$Kind> {
                self.base()?.$name.as_ref()
            })*

            #[inline]
            fn misconfiguration(&self) -> Option<&Misconfiguration> {
                self.base()?.fault.as_ref()
            }

            #[inline]
            fn waits_for_detached(&self) -> bool {
                self.base().is_some_and(|base| base.waits_for_detached)
            }

            #[inline]
            fn injector(&self) -> Option<&Arc<Injector>> {
                self.base()?.injector.as_ref()
            }

            /// For what outlives the call.
            fn to_policies(&self) -> Policies {
                Policies {
                    function: self.function().clone(),
                    $($(#[$cfg])* $name: self.$name().cloned(),)*
                    fault: self.misconfiguration().cloned(),
                    waits_for_detached: self.waits_for_detached(),
                    injector: self.injector().cloned(),
                }
            }
        }

        // A plain type is the set of itself alone.
        $($(#[$cfg])* impl PolicySet for crate::$($module)::+::$Kind {
            #[inline]
            fn base(&self) -> Option<&Policies> {
                None
            }

            #[inline]
            fn function(&self) -> &Reporter {
                self.reporter()
            }

            #[inline]
            fn $name(&self) -> Option<&Self> {
                Some(self)
            }
        })*
    };
}

policies!(all, policy_set);

/// The methods of a set whose base is `$base`.
macro_rules! based_on {
    (|$set:ident| $base:expr) => {
        #[inline]
        fn base(&self) -> Option<&Policies> {
            let $set = self;
            Some($base)
        }

        #[inline]
        fn function(&self) -> &Reporter {
            let $set = self;
            &$base.function
        }
    };
}

impl PolicySet for Policies {
    based_on!(|set| set);
}

/// A pipeline, with the fallback that one call gave.
pub(super) struct WithFallback<'a>(pub(super) &'a Policies, pub(super) &'a Fallback);

impl PolicySet for WithFallback<'_> {
    based_on!(|set| set.0);

    #[inline]
    fn fallback(&self) -> Option<&Fallback> {
        Some(self.1)
    }
}

macro_rules! narrowed {
    ($($Kind:ident $name:ident)*) => {
        /// Policies, with the instances for one call's `per` values.
        pub struct Narrowed<'a> {
            base: &'a Policies,
            $($name: Option<crate::policy::$name::$Kind>,)*
            fault: Option<Box<Misconfiguration>>,
        }

        impl PolicySet for Narrowed<'_> {
            based_on!(|set| set.base);

            $(#[inline] fn $name(&self) -> Option<&crate::policy::$name::$Kind> {
                self.$name.as_ref().or(self.base.$name.as_ref())
            })*

            /// `per` has copied the base's misconfiguration, unless that had ended. So the base is not asked again.
            #[inline]
            fn misconfiguration(&self) -> Option<&Misconfiguration> {
                self.fault.as_deref()
            }
        }

        impl Policies {
            /// These policies, with the instances for one call's `per` values.
            #[cfg_attr(not(debug_assertions), inline(always))]
            #[must_use]
            pub fn per(&self, values: &[(PolicyKind, Digest)]) -> Narrowed<'_> {
                let mut narrowed = Narrowed { base: self, $($name: None,)* fault: None };
                if let Some(fault) = self.fault() {
                    // For this call it lasts, since its instances are not looked up.
                    narrowed.fail(fault.clone());
                }
                $(if let (Some(limiter), None) = (&self.$name, &narrowed.fault)
                    && let Some((_, value)) = values.iter().find(|(kind, _)| *kind == PolicyKind::$Kind)
                {
                    match limiter.instance_for(*value) {
                        Ok(instance) => narrowed.$name = Some(instance),
                        Err(error) => narrowed.fail(error),
                    }
                })*
                narrowed
            }

            /// As [`per`](Self::per), with one value for all limiters, if there is one.
            #[cfg(feature = "tower")]
            pub(crate) fn all_per(&self, value: Option<Digest>) -> Narrowed<'_> {
                value.map_or_else(|| self.per(&[]), |value| self.per(&[$((PolicyKind::$Kind, value)),*]))
            }
        }
    };
}

policies!(limiters, narrowed);

impl Narrowed<'_> {
    /// These policies, with the `per` value and the cost that one call has in each of its rate limits.
    #[must_use]
    pub fn rate_limits(mut self, given: &[(Option<Digest>, Option<u64>)]) -> Self {
        match self.rate_limit().filter(|_| self.fault.is_none()).map(|limits| limits.for_call(given)) {
            Some(Ok(limits)) => self.rate_limit = Some(limits),
            Some(Err(error)) => self.fail(error),
            None => {}
        }
        self
    }

    /// For a call that takes only [`Policies`].
    #[must_use]
    pub fn into_policies(self) -> Policies {
        self.to_policies()
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.fault = Some(Box::new(Misconfiguration { error, lasts: None }));
    }
}
