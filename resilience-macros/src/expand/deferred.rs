//! A function that is not async, whose whole body makes a future or a stream. It runs as if it were async,
//! unless what it makes outlives its arguments. Then it runs at once, and the policies stand around what it has made.

use proc_macro2::{Group, TokenStream};
use syn::{Error, Result, Type};

use super::body::{own_scope, typed_return};
use super::{Expansion, hygienic};
use crate::attr::Attributes;
use crate::function::{Function, inferring_impl_trait};
use crate::returned::{future_output, name};
use crate::tokens::regroup;

/// A body that has run before its policies can be neither repeated nor skipped, and its arguments are gone.
pub(crate) fn check_eager(attributes: &Attributes, function: &Function) -> Result<()> {
    let needs_body = attributes.retry().is_some()
        || attributes.hedge().is_some()
        || attributes.cache().is_some()
        || attributes.idempotent().is_some()
        || attributes.fallback().is_some_and(|fallback| fallback.last_good.is_some());
    let message = "this outlives the function's borrowed arguments, so no policy can make it again: let it borrow with \
                   `'_`, or clone what it needs and end the function in `async move { .. }`";
    if needs_body && function.is_eager() { Err(Error::new_spanned(&function.deferred, message)) } else { Ok(()) }
}

/// The body for each attempt. It awaits the future that the function's own makes.
pub(crate) fn awaiting(function: &Function, body: &Group) -> Group {
    let Some(returned) = &function.deferred else { return body.clone() };
    let made = making(returned, body);
    let statements = match (future_output(returned).is_some(), function.is_eager()) {
        (false, false) => return body.clone(),
        (false, true) => hygienic!(made),
        (true, true) => hygienic!(made.await),
        (true, false) => hygienic! {
            #[allow(clippy::async_yields_async)]
            let making = async move #made;
            let made = making.await;
            made.await
        },
    };
    regroup(body, statements)
}

/// `body`, as a block from which `return` gives a `returned`.
fn making(returned: &Type, body: &Group) -> TokenStream {
    let (typed, statements) = (typed_return(&inferring_impl_trait(returned)), own_scope(body, body.stream()));
    hygienic!({ #typed #statements })
}

impl Expansion<'_> {
    /// `call`, as the future or the stream that the function returns. `written` is the function's own body.
    pub(crate) fn defer(&self, call: TokenStream, written: &Group) -> TokenStream {
        let Some(returned) = &self.function.deferred else { return call };
        let (private, future) = (self.private(), hygienic!(async move #call));
        let value = if future_output(returned).is_some() { future } else { hygienic!(#private::Opening::new(#future)) };
        let made = making(returned, written);
        let first = self.function.is_eager().then(|| hygienic!(let made = #private::call_once(|| #made);));
        match returned {
            Type::ImplTrait(_) => hygienic!({ #first #value }),
            _ if name(returned).is_some_and(|name| name == "Box") => {
                hygienic!({ #first ::std::boxed::Box::new(#value) })
            }
            _ => hygienic!({ #first ::std::boxed::Box::pin(#value) }),
        }
    }
}
