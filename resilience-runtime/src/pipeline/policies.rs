//! The policy instances that one function's calls pass.

use std::sync::{Arc, Weak};

use super::injection::Injector;
use crate::error::Error;
use crate::policy::Policy;
use crate::table::{PolicyKind, policies};
use crate::telemetry::Reporter;

/// Why no body may run: wrong settings, or no room for a `per` value.
#[derive(Clone, Debug)]
pub(crate) struct Misconfiguration {
    pub(crate) error: Error,
    /// It ends when this is dropped, with the settings that caused it.
    pub(crate) lasts: Option<Weak<()>>,
}

impl Misconfiguration {
    /// `None` once it has ended.
    pub(super) fn current(&self) -> Option<&Error> {
        self.lasts.as_ref().is_none_or(|settings| settings.strong_count() > 0).then_some(&self.error)
    }
}

macro_rules! fields {
    ($($(#[$cfg:meta])* $Kind:ident = $place:literal, $name:ident, $($module:ident)::+ $(, $rest:ident)*;)*) => {
        /// At most one instance of each policy.
        #[derive(Clone, Debug)]
        pub struct Policies {
            /// Speaks for the function where no policy does.
            pub(crate) function: Reporter,
            $($(#[$cfg])* pub(crate) $name: Option<crate::$($module)::+::$Kind>,)*
            pub(crate) fault: Option<Misconfiguration>,
            /// Its body is a detached call, which is timed on its own.
            pub(crate) waits_for_detached: bool,
            /// Only in an isolated registry.
            pub(crate) injector: Option<Arc<Injector>>,
        }

        impl Policies {
            pub(crate) fn new(function: Reporter) -> Self {
                Self { function, $($(#[$cfg])* $name: None,)* fault: None, waits_for_detached: false, injector: None }
            }

            /// Speaks for a call that has no function.
            pub(super) fn outermost(&self) -> &Reporter {
                $($(#[$cfg])* if let Some(policy) = &self.$name {
                    return policy.reporter();
                })*
                &self.function
            }
        }
    };
}

policies!(all, fields);

impl Policies {
    #[inline]
    pub(crate) fn fault(&self) -> Option<&Error> {
        self.fault.as_ref()?.current()
    }

    /// For `detach`: the fallback, which stays with the caller, and the rest.
    #[must_use]
    pub fn split_off_fallback(&self) -> (Self, Self) {
        let fallback =
            Self { fallback: self.fallback.clone(), waits_for_detached: true, ..Self::new(self.function.clone()) };
        (fallback, Self { fallback: None, ..self.clone() })
    }
}

/// `policy`, unless the set `HAS` rules its kind out. Then the code for it is left out too.
#[inline]
pub(super) fn if_in<const HAS: u16, P>(kind: PolicyKind, policy: Option<&P>) -> Option<&P> {
    policy.filter(|_| HAS & kind.bit() != 0)
}
