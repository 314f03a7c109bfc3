//! The attributes of the `resilience` library. Depend on `resilience-runtime`, which re-exports them.

#![forbid(unsafe_code)]

mod attr;
mod collect;
mod derive_classify;
mod derive_key;
mod diagnose;
mod expand;
mod expr;
mod function;
#[cfg(test)]
mod fuzz;
mod hidden_call;
mod returned;
mod tail;
mod tokens;
mod valid;
mod wrappers;

use proc_macro::TokenStream;

macro_rules! attribute_functions {
    ($($name:ident => $Policy:ident $row:tt)*) => {$(
        #[doc = include_str!(concat!("../docs/", stringify!($name), ".md"))]
        #[proc_macro_attribute]
        pub fn $name(options: TokenStream, item: TokenStream) -> TokenStream {
            collect::attribute(attr::Policy::$Policy, &options.into(), &item.into()).into()
        }
    )*};
}
attr::policies!(attribute_functions);

/// Lets a newtype be an idempotency key or a scope. Its parts are those of its field.
///
/// A tuple struct has the parts of all its fields, in order. If the dependency is renamed, add
/// `#[key(crate = path)]`.
#[proc_macro_derive(Key, attributes(key))]
pub fn key(item: TokenStream) -> TokenStream {
    derive_key::expand(item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[doc = include_str!("../docs/classify.md")]
#[proc_macro_derive(Classify, attributes(classify))]
pub fn classify(item: TokenStream) -> TokenStream {
    derive_classify::expand(item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn __resilience_policies(input: TokenStream) -> TokenStream {
    hidden_call::expand(input.into()).into()
}
