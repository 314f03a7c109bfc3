//! The policy instances that one function's calls pass.

use std::sync::{Arc, Weak};

use super::injection::Injector;
use crate::error::Error;
use crate::policy::{Limiter, Policy};
use crate::table::{PolicyKind, policies};
use crate::telemetry::Reporter;
use crate::util::digest::Digest;

/// Why no body may run: wrong settings, or no room for a `per` value.
#[derive(Clone, Debug)]
pub(crate) struct Misconfiguration {
    pub(crate) error: Error,
    /// It ends when this is dropped, with the settings that caused it.
    pub(crate) lasts: Option<Weak<()>>,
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

macro_rules! per {
    ($($Kind:ident $name:ident)*) => {
        fn narrow(&mut self, values: &[(PolicyKind, Digest)]) -> Result<(), Error> {
            $(if let (Some(limiter), Some((_, key))) = (&mut self.$name, values.iter().find(|(kind, _)| *kind == PolicyKind::$Kind)) {
                *limiter = limiter.instance_for(*key)?;
            })*
            Ok(())
        }
    };
}

impl Policies {
    policies!(limiters, per);

    /// With `policy` alone, which `field` has the place of.
    pub(crate) fn of<P: Policy>(policy: &P, field: fn(&mut Self) -> &mut Option<P>) -> Self {
        let mut policies = Self::new(policy.reporter().clone());
        *field(&mut policies) = Some(policy.clone());
        policies
    }

    pub(crate) fn fault(&self) -> Option<&Error> {
        let Misconfiguration { error, lasts } = self.fault.as_ref()?;
        lasts.as_ref().is_none_or(|settings| settings.strong_count() > 0).then_some(error)
    }

    /// For `detach`: the fallback, which stays with the caller, and the rest.
    #[must_use]
    pub fn split_off_fallback(&self) -> (Self, Self) {
        let fallback =
            Self { fallback: self.fallback.clone(), waits_for_detached: true, ..Self::new(self.function.clone()) };
        (fallback, Self { fallback: None, ..self.clone() })
    }

    /// These policies, with the instances for one call's `per` values.
    #[must_use]
    pub fn per(&self, values: &[(PolicyKind, Digest)]) -> Self {
        let mut policies = self.clone();
        policies.unless_faulty(|policies| policies.narrow(values));
        policies
    }

    /// These policies, with the `per` value and the cost that one call has in each of its rate limits.
    #[must_use]
    pub fn rate_limits(mut self, given: &[(Option<Digest>, Option<u64>)]) -> Self {
        self.unless_faulty(|policies| {
            policies.rate_limit = policies.rate_limit.as_ref().map(|limits| limits.for_call(given)).transpose()?;
            Ok(())
        });
        self
    }

    fn unless_faulty(&mut self, change: impl FnOnce(&mut Self) -> Result<(), Error>) {
        if self.fault().is_some() {
            // For this call it lasts, since its instances were not looked up.
            self.fault.iter_mut().for_each(|fault| fault.lasts = None);
        } else if let Err(error) = change(self) {
            self.fault = Some(Misconfiguration { error, lasts: None });
        }
    }
}

/// `policy`, unless the set `HAS` rules its kind out. Then the code for it is left out too.
#[inline]
pub(super) fn if_in<const HAS: u16, P>(kind: PolicyKind, policy: Option<&P>) -> Option<&P> {
    policy.filter(|_| HAS & kind.bit() != 0)
}
