//! How an expansion tells calls apart by their arguments.

use serde::Serialize;

use crate::error::{Error, ErrorKind};
use crate::idempotency::attempt::Keyed;
use crate::idempotency::encoding::Codec;
use crate::idempotency::encoding::fingerprint::Fingerprint;
use crate::idempotency::protocol::machine::Mode;
use crate::idempotency::protocol::request::Request;
use crate::pipeline::Policies;
use crate::policy::Policy;
use crate::util::key::Key;

/// `Serialize`, for an argument.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Serialize`, because this argument is part of the call's fingerprint",
    label = "tells one call's input from another's",
    note = "derive `serde::Serialize`, or take a wrapper apart, as in `Json(body): Json<T>`",
    note = "name the argument in `skip(..)` only if the result does not depend on it"
)]
pub trait Fingerprinted {
    /// Adds the argument.
    fn add_to(&self, fingerprint: Fingerprint, name: &'static str) -> Fingerprint;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Fingerprinted for T {
    fn add_to(&self, mut fingerprint: Fingerprint, name: &'static str) -> Fingerprint {
        fingerprint.add(name, self);
        fingerprint
    }
}

/// An empty fingerprint.
#[must_use]
pub fn fingerprint() -> Fingerprint {
    Fingerprint::new()
}

/// `Serialize`, for an option's value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Serialize`, because it stands for the call's input",
    label = "the value of `fingerprint` or `keep_input`",
    note = "derive `serde::Serialize`, or give a tuple of the fields that matter"
)]
pub trait Input {
    /// `fingerprint = expr`.
    fn fingerprint(&self) -> Fingerprint;
    /// `keep_input = expr`.
    fn keep<'a, T>(&self, keyed: Keyed<'a, T>, comes_back_whole: bool) -> Keyed<'a, T>;
}

#[diagnostic::do_not_recommend]
impl<I: Serialize + ?Sized> Input for I {
    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self)
    }

    fn keep<'a, T>(&self, keyed: Keyed<'a, T>, comes_back_whole: bool) -> Keyed<'a, T> {
        let request = keyed
            .request
            .and_then(|(policy, request)| Ok((policy, request.keeping(policy.reporter(), self, comes_back_whole)?)));
        Keyed { request, ..keyed }
    }
}

/// A method's missing bound is reported at its argument, where a function's is at the whole attribute.
pub struct Keys;

impl Keys {
    /// The key of a call of the function that has `policies`.
    pub fn keyed<'a, T, S: Key + ?Sized, K: Key + ?Sized>(
        self,
        policies: &'a Policies,
        values: Codec<T>,
        mode: Mode,
        scope: &S,
        key: &K,
        input: Fingerprint,
    ) -> Keyed<'a, T> {
        let request = match (&policies.idempotent, policies.fault()) {
            (_, Some(fault)) if fault.kind() == ErrorKind::Config => {
                Err(policies.function.refused(Error::clone(fault)))
            }
            (Some(policy), _) => Request::new(policy.reporter(), scope, key, input).map(|request| (policy, request)),
            (None, _) => Err(policies.function.refuse(ErrorKind::Config, &"the function has no idempotent policy")),
        };
        Keyed { request, mode, values }
    }
}
