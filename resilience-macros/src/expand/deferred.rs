//! A function that is not async, whose whole body makes a future or a stream. It runs as if it were async.

use proc_macro2::{Group, TokenStream};
use syn::Type;

use super::body::{own_scope, typed_return};
use super::{Expansion, hygienic};
use crate::function::{Function, inferring_impl_trait};
use crate::returned::{future_output, name};
use crate::tokens::regroup;

/// A body that awaits the future which `body` makes, or else `body` itself.
pub(crate) fn awaiting(function: &Function, body: &Group) -> Group {
    let Some(future) = function.deferred.as_ref().filter(|ty| future_output(ty).is_some()) else { return body.clone() };
    let (typed, statements) = (typed_return(&inferring_impl_trait(future)), own_scope(body, body.stream()));
    let awaited = hygienic! {
        #[allow(clippy::async_yields_async)]
        let making = async move { #typed #statements };
        let made = making.await;
        made.await
    };
    regroup(body, awaited)
}

impl Expansion<'_> {
    /// `call`, as the future or the stream that the function returns.
    pub(super) fn defer(&self, call: TokenStream) -> TokenStream {
        let Some(returned) = &self.function.deferred else { return call };
        let (private, future) = (self.private(), hygienic!(async move #call));
        let value = if future_output(returned).is_some() { future } else { hygienic!(#private::Opening::new(#future)) };
        match returned {
            Type::ImplTrait(_) => hygienic!({ #value }),
            _ if name(returned).is_some_and(|name| name == "Box") => hygienic!({ ::std::boxed::Box::new(#value) }),
            _ => hygienic!({ ::std::boxed::Box::pin(#value) }),
        }
    }
}
