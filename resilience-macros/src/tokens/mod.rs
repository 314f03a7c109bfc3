//! Code that is left unparsed.

pub(crate) mod fragments;
pub(crate) mod rewrite;
pub(crate) mod route;
pub(crate) mod scan;
pub(crate) mod steps;

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};

pub(crate) fn is_punct(token: Option<&TokenTree>, char: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == char)
}

pub(crate) fn is_word(token: Option<&TokenTree>, word: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(ident)) if ident == word)
}

pub(crate) fn is_braced(token: Option<&TokenTree>) -> bool {
    matches!(token, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace)
}

fn is_any_punct(token: Option<&TokenTree>, chars: &str) -> bool {
    chars.chars().any(|char| is_punct(token, char))
}

fn is_any_word(token: &TokenTree, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(Some(token), word))
}

pub(crate) fn trees(tokens: TokenStream) -> Vec<TokenTree> {
    tokens.into_iter().collect()
}

/// A group like `model`, with other content.
pub(crate) fn regroup(model: &Group, content: TokenStream) -> Group {
    let mut group = Group::new(model.delimiter(), content);
    group.set_span(model.span());
    group
}

/// Reports at `span`, but as generated code, which lints leave alone and users' names cannot reach.
pub(crate) fn generated_at(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}
