//! The attributes of the `resilience` library. Depend on `resilience-runtime`, which re-exports them.

#![forbid(unsafe_code)]

mod attr;
mod collect;
mod derive_key;
mod diagnose;
mod expand;
mod function;
#[cfg(test)]
mod fuzz;
mod literal;
mod tokens;
mod valid;
mod wrappers;

use proc_macro::TokenStream;

use crate::attr::Policy;

#[doc = include_str!("../docs/timeout.md")]
#[proc_macro_attribute]
pub fn timeout(options: TokenStream, item: TokenStream) -> TokenStream {
    collect::attribute(Policy::Timeout, &options.into(), &item.into()).into()
}

#[doc = include_str!("../docs/fallback.md")]
#[proc_macro_attribute]
pub fn fallback(options: TokenStream, item: TokenStream) -> TokenStream {
    collect::attribute(Policy::Fallback, &options.into(), &item.into()).into()
}

#[doc = include_str!("../docs/retry.md")]
#[proc_macro_attribute]
pub fn retry(options: TokenStream, item: TokenStream) -> TokenStream {
    collect::attribute(Policy::Retry, &options.into(), &item.into()).into()
}

#[doc = include_str!("../docs/circuit_breaker.md")]
#[proc_macro_attribute]
pub fn circuit_breaker(options: TokenStream, item: TokenStream) -> TokenStream {
    collect::attribute(Policy::CircuitBreaker, &options.into(), &item.into()).into()
}

#[doc = include_str!("../docs/rate_limit.md")]
#[proc_macro_attribute]
pub fn rate_limit(options: TokenStream, item: TokenStream) -> TokenStream {
    collect::attribute(Policy::RateLimit, &options.into(), &item.into()).into()
}

#[doc = include_str!("../docs/bulkhead.md")]
#[proc_macro_attribute]
pub fn bulkhead(options: TokenStream, item: TokenStream) -> TokenStream {
    collect::attribute(Policy::Bulkhead, &options.into(), &item.into()).into()
}

#[doc = include_str!("../docs/idempotent.md")]
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    collect::attribute(Policy::Idempotent, &options.into(), &item.into()).into()
}

/// Lets a newtype be an idempotency key or a scope. Its parts are those of its field.
///
/// A tuple struct has the parts of all its fields, in order. If the dependency is renamed, add
/// `#[key(crate = path)]`.
#[proc_macro_derive(Key, attributes(key))]
pub fn key(item: TokenStream) -> TokenStream {
    derive_key::expand(item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn __resilience_policies(input: TokenStream) -> TokenStream {
    collect::policies(input.into()).into()
}
