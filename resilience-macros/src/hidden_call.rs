//! The macro call that holds all of a function's attributes. Its expansion parses, checks and emits them.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::quote;
use syn::{Error, Result};

use crate::attr::{Attribute, Attributes, Policy};
use crate::diagnose::Errors;
use crate::expand::{Expansion, Streams, awaiting, check_eager};
use crate::function::{Function, MOVED_SELF};
use crate::tokens::rewrite::rename_self;
use crate::tokens::scan::{asks_for_span, find_word};
use crate::tokens::trees;
use crate::valid;

pub(crate) const MARKER: &str = "__resilience_policies";

/// Stands among the policies of a function that has `#[instrument]`.
pub(crate) const INSTRUMENTED: &str = "__instrumented";

/// The hidden call's input: `(runtime) [policy(options) ..] (signature) {body}`.
pub(crate) struct Collected {
    pub(crate) runtime: TokenStream,
    pub(crate) policies: TokenStream,
    pub(crate) signature: TokenStream,
    pub(crate) body: Group,
}

impl Collected {
    pub(crate) fn read(tokens: TokenStream) -> Option<Self> {
        let [
            TokenTree::Group(runtime),
            TokenTree::Group(policies),
            TokenTree::Group(signature),
            TokenTree::Group(body),
        ] = <[TokenTree; 4]>::try_from(trees(tokens)).ok()?
        else {
            return None;
        };
        Some(Self { runtime: runtime.stream(), policies: policies.stream(), signature: signature.stream(), body })
    }

    pub(crate) fn call(&self) -> TokenStream {
        let Self { runtime, policies, signature, body } = self;
        let marker = Ident::new(MARKER, Span::call_site());
        quote!(#runtime::__private::#marker! { (#runtime) [#policies] (#signature) #body })
    }
}

/// On an error the body stays if it can, so that editors keep working.
pub(crate) fn expand(input: TokenStream) -> TokenStream {
    let Some(collected) = Collected::read(input) else {
        return Error::new(Span::call_site(), "this macro is only for the attributes' own use").into_compile_error();
    };
    try_expand(&collected).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        // A body that expects `op` or `tx` would only add errors of its own.
        let stands_alone =
            ["operation", "transaction"].iter().all(|word| find_word(collected.policies.clone(), word).is_none());
        let body = if stands_alone { collected.body.stream() } else { quote!(loop {}) };
        quote!({ #error #body })
    })
}

fn try_expand(collected: &Collected) -> Result<TokenStream> {
    let function = Function::new(&syn::parse2(collected.signature.clone())?);
    let moved_self = function.receiver().map(|receiver| &receiver.ident).filter(|ident| *ident == MOVED_SELF);
    let mut errors = Errors::default();
    let mut attributes = Vec::new();
    for pair in trees(collected.policies.clone()).chunks(2) {
        let [TokenTree::Ident(name), TokenTree::Group(options)] = pair else { continue };
        let options = moved_self.map_or_else(|| options.stream(), |moved| rename_self(options.stream(), moved));
        let policy = Policy::ALL.iter().find(|policy| name == policy.row().name);
        attributes.extend(policy.map(|&policy| Attribute::parse(policy, name.span(), options, &mut errors)));
    }
    errors.finish()?;
    let attributes = Attributes(attributes);
    check_eager(&attributes, &function)?;
    valid::check(&attributes, &function, &collected.body)?;
    let (streams, body) = (Streams::of(&function, &attributes), &awaiting(&function, &collected.body));
    let uses_span = find_word(collected.policies.clone(), INSTRUMENTED).is_some() || asks_for_span(body.stream());
    let expansion = Expansion {
        runtime: &collected.runtime,
        attributes: &attributes,
        function: &function,
        streams,
        uses_span,
        body,
    };
    Ok(expansion.defer(expansion.emit(), &collected.body))
}
