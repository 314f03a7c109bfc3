//! Changes to unparsed code.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::quote;

use super::fragments::rejoin;
use super::scan::{STEPS, STEPS_AND_SAGA, closure_in, find_method, find_word};
use super::{is_any_word, is_punct, is_word, regroup, trees};

/// Replaces the variable `self`, but not in paths, imports or nested functions.
pub(crate) fn rename_self(tokens: TokenStream, name: &Ident) -> TokenStream {
    let tokens = trees(tokens);
    let mut in_item = false;
    let renamed = tokens.iter().enumerate().map(|(index, token)| {
        let next = tokens.get(index + 1);
        let starts_function = is_word(Some(token), "fn") && matches!(next, Some(TokenTree::Ident(_)));
        let was_in_item = in_item;
        in_item |= starts_function || (is_word(Some(token), "use") && !is_punct(next, '<'));
        match token {
            TokenTree::Group(group) if was_in_item => in_item = group.delimiter() != Delimiter::Brace,
            TokenTree::Punct(punct) if punct.as_char() == ';' => in_item = false,
            TokenTree::Group(group) if find_word(group.stream(), "self").is_some() => {
                return regroup(group, rename_self(group.stream(), name)).into();
            }
            TokenTree::Ident(ident) if ident == "self" && !was_in_item && !is_punct(next, ':') => {
                let mut name = name.clone();
                name.set_span(name.span().located_at(ident.span()));
                return name.into();
            }
            _ => {}
        }
        token.clone()
    });
    rejoin(&renamed.collect::<Vec<_>>())
}

/// Turns `op.step(..)` into `op.step_with(codec, None, ..)`, which can compare its value by `Debug` too. The same goes
/// for the steps in `op.saga(|saga| ..)`.
pub(crate) fn redirect_steps(
    tokens: TokenStream,
    operation: &Ident,
    codec: &impl Fn(Span) -> TokenStream,
) -> TokenStream {
    if find_method(tokens.clone(), operation, &STEPS_AND_SAGA).is_none() {
        return tokens;
    }
    let redirect = |token| match token {
        TokenTree::Group(group) => regroup(&group, redirect_steps(group.stream(), operation, codec)).into(),
        other => other,
    };
    let mut tokens: Vec<_> = tokens.into_iter().map(redirect).collect();
    for at in (2..tokens.len()).rev() {
        if is_word(tokens.get(at), "saga")
            && is_method_of(&tokens, at, operation)
            && let Some(TokenTree::Group(arguments)) = tokens.get(at + 1)
            && let Some((saga, _)) = closure_in(&trees(arguments.stream()))
        {
            tokens[at + 1] = regroup(arguments, redirect_steps(arguments.stream(), saga, codec)).into();
        }
        let is_step = is_any_word(&tokens[at], &STEPS) && is_method_of(&tokens, at, operation);
        let Some((end, arguments)) = arguments_after(&tokens, at).filter(|_| is_step) else { continue };
        let (span, rest) = (tokens[at].span(), arguments.stream());
        let codec = codec(span);
        tokens[end] = regroup(&arguments, quote!(#codec, ::core::option::Option::None, #rest)).into();
        tokens[at] = Ident::new(&format!("{}_with", tokens[at]), span).into();
    }
    rejoin(&tokens)
}

fn is_method_of(tokens: &[TokenTree], at: usize, variable: &Ident) -> bool {
    let [before @ .., receiver, dot] = &tokens[..at] else { return false };
    is_punct(Some(dot), '.') && is_word(Some(receiver), &variable.to_string()) && !is_punct(before.last(), '.')
}

/// The place and the arguments of the method at `at`, past any `::<..>`, if there are several as a step has.
fn arguments_after(tokens: &[TokenTree], at: usize) -> Option<(usize, Group)> {
    let mut open = 0_usize;
    for (index, token) in tokens.iter().enumerate().skip(at + 1) {
        match token {
            TokenTree::Group(group) if open == 0 => {
                let has_several = trees(group.stream()).iter().rev().skip(1).any(|token| is_punct(Some(token), ','));
                return (group.delimiter() == Delimiter::Parenthesis && has_several).then(|| (index, group.clone()));
            }
            _ if is_punct(Some(token), '<') => open += 1,
            _ if open > 0 => open -= usize::from(is_punct(Some(token), '>') && !is_punct(tokens.get(index - 1), '-')),
            _ if !is_punct(Some(token), ':') => break,
            _ => {}
        }
    }
    None
}
