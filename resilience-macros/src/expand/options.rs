//! The options that are code, as arguments for the runtime.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident};
use syn::Expr;

use super::body::allow_underscore;
use super::{Expansion, borrowed, hygienic};
use crate::attr::{Given, PRIORITIES};
use crate::expr::{lowercase_word, ungrouped, word};
use crate::function::{Argument, written_name};

impl Expansion<'_> {
    /// Turns a policy's error into the function's.
    pub(super) fn convert(&self) -> TokenStream {
        let private = self.private();
        match self.map_err() {
            // The stream converts it, for its only item.
            _ if self.is_bare_stream() => hygienic!(::core::convert::identity),
            Some(map_err) => map_err.to_token_stream(),
            None if self.attributes.fallback_takes_all() => hygienic!(#private::no_conversion),
            None => self.default_conversion(),
        }
    }

    pub(super) fn default_conversion(&self) -> TokenStream {
        let span = self.function.output_span();
        let carry = self.method(span, "CarriesPolicyError::carry");
        hygienic!(at span => shape.converting(#carry))
    }

    pub(super) fn map_err(&self) -> Option<&Expr> {
        self.attributes.map_errs().next().map(|given| &given.value)
    }

    /// An `Option` of the hook `name`.
    pub(super) fn hook_or_class(&self, name: &str, hook: Option<&Expr>) -> TokenStream {
        let private = self.private();
        let Some(hook) = hook else { return hygienic!(#private::no_hook()) };
        let (name, hook) = (Ident::new(name, Span::mixed_site()), self.hook(hook));
        hygienic!(shape.#name(#hook))
    }

    pub(super) fn hook(&self, hook: &Expr) -> TokenStream {
        // Each attempt calls it, so one that is kept in an argument or a field must not be moved.
        let is_argument = |word: &Ident| self.function.arguments.iter().any(|argument| argument.ident == *word);
        let is_place =
            matches!(ungrouped(hook), Expr::Field(_) | Expr::Unary(_)) || word(hook).is_some_and(is_argument);
        if is_place { borrowed(hook) } else { hook.to_token_stream() }
    }

    pub(super) fn priority(&self) -> TokenStream {
        let runtime = self.runtime;
        let Some(priority) = self.attributes.bulkhead().and_then(|it| it.priority.as_deref()) else {
            return hygienic!(::core::option::Option::None);
        };
        let priority = match lowercase_word(priority).filter(|word| PRIORITIES.iter().any(|known| word == known)) {
            Some(word) => {
                let variant = variant_of(word);
                hygienic!(#runtime::Priority::#variant)
            }
            None => priority.to_token_stream(),
        };
        hygienic!({
            let priority: #runtime::Priority = #priority;
            ::core::option::Option::Some(priority)
        })
    }

    /// An `on` list, added to `base`.
    pub(super) fn on(&self, kinds: &[Ident], base: &TokenStream) -> TokenStream {
        let (runtime, private) = (self.runtime, self.private());
        let additions = kinds.iter().map(|kind| {
            let variant = variant_of(kind);
            if kind == "error" { hygienic!(.body()) } else { hygienic!(.kind(#runtime::ErrorKind::#variant)) }
        });
        hygienic!(#private::On::#base #(#additions)*)
    }

    /// Adds to `empty` all arguments but those in `skip` and `covered`. `add` makes the next value of `digest`.
    pub(super) fn digest(
        &self,
        skip: Option<&Given<Vec<Ident>>>,
        covered: &[&Ident],
        empty: &TokenStream,
        add: impl Fn(&Argument) -> TokenStream,
    ) -> TokenStream {
        let skipped = skip.into_iter().flat_map(|skip| &skip.value).chain(covered.iter().copied());
        let skipped: Vec<_> = skipped.map(written_name).collect();
        let arguments = self.function.arguments.iter().filter(|argument| !skipped.contains(&argument.name()));
        let additions = arguments.map(|argument @ Argument { ident, cfg, .. }| {
            let (allow, added) = (allow_underscore(ident), add(argument));
            hygienic!(#cfg #allow let digest = #added;)
        });
        hygienic!({
            let digest = #empty;
            #(#additions)*
            digest
        })
    }
}

/// `CircuitOpen` for `circuit_open`.
fn variant_of(word: &Ident) -> Ident {
    let capitalized = |part: &str| part[..1].to_uppercase() + &part[1..];
    format_ident!("{}", word.to_string().split('_').map(capitalized).collect::<String>(), span = Span::mixed_site())
}
