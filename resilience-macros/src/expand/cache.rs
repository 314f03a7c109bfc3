//! A function's key, and what stands around its attempts when it has a cache.

use proc_macro2::{Ident, TokenStream};

use super::{Expansion, Lookup, hygienic};
use crate::attr::{Cache, Given};
use crate::function::Argument;

impl Expansion<'_> {
    /// The key for a cache or for `last_good`. It borrows all arguments but those in `skip`.
    pub(super) fn key_of_arguments(&self, skip: Option<&Given<Vec<Ident>>>) -> TokenStream {
        let private = self.private();
        let function = hygienic!(#private::Lookup::new(#private::type_id_of(&|| ())));
        self.digest(skip, &[], &function, |Argument { ident, .. }| {
            let add_to = self.method(ident.span(), "Remembered::add_to");
            let view = self.with_trait("ViewWhole", &hygienic!(#private::View(&#ident).view()));
            let kept = hygienic!(at ident.span() => { let view = #view; #add_to(view, digest) });
            self.with_trait("NoContent", &hygienic!(#private::Content(&#ident).add_to(#kept)))
        })
    }

    /// How the function's values are kept.
    pub(super) fn value_sharing(&self) -> TokenStream {
        let span = self.function.output_span();
        let sharing = self.method(span, "Keepable::sharing");
        hygienic!(at span => shape.values(#sharing()))
    }

    /// The statement that returns a fresh value, or else makes `miss`.
    pub(super) fn look_up(&self, cache: &Cache) -> TokenStream {
        let (private, key, values) = (self.private(), self.key_of_arguments(cache.skip.as_ref()), self.value_sharing());
        // Method lookup ignores lifetimes, and would take an error that borrows for one that is `'static`.
        let errors = match Lookup::for_result(&self.function.output).1 {
            Lookup::Deep => self.with_trait("UnsharedError", &hygienic!(shape.errors().sharing())),
            Lookup::Shallow | Lookup::Hidden => hygienic!(#private::UnsharedError::sharing(shape.errors())),
        };
        let has_last_good = self.attributes.fallback().is_some_and(|fallback| fallback.last_good.is_some());
        hygienic! {
            let miss = match policies.look_up(&#key, #values, #errors, #has_last_good) {
                ::core::result::Result::Ok(value) => {
                    return shape.join(::core::result::Result::Ok(value), #private::no_conversion);
                }
                ::core::result::Result::Err(miss) => miss,
            };
        }
    }

    /// The call's outcome: that of another call's load, or else that of `attempts`.
    pub(super) fn loading(&self, cache: &Cache, attempts: &TokenStream) -> TokenStream {
        let when_ok = self.hook_or_class("when_ok", cache.when_ok.as_deref());
        let weight = self.hook_or_class("weight", cache.weight.as_deref());
        hygienic!('loaded: {
            let leader = match call.begin_load(&miss).await {
                ::core::result::Result::Ok(leader) => leader,
                ::core::result::Result::Err(outcome) => break 'loaded outcome,
            };
            let outcome = #attempts;
            call.finish_load(&miss, leader, &outcome, #when_ok, #weight);
            outcome
        })
    }
}
