//! Changes to unparsed code.

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;

use super::scan::{STEPS, find_method_call, find_word};
use super::{generated_at, is_punct, is_word, regroup, trees};

/// Joins tokens that were taken apart. rustc then ignores the invisible group around a
/// `macro_rules!` fragment, so one that stands beside an operator gets parentheses.
pub(crate) fn rejoin(tokens: &[TokenTree]) -> TokenStream {
    let is_any = |token: Option<&TokenTree>, chars: &str| chars.chars().any(|char| is_punct(token, char));
    let joined = tokens.iter().enumerate().map(|(index, token)| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
            let (before, after) = (tokens[..index].last(), tokens.get(index + 1));
            let is_indexed = matches!(after, Some(TokenTree::Group(next)) if next.delimiter() == Delimiter::Bracket);
            let has_suffix = is_indexed || is_any(after, ".?");
            let has_operator = is_any(before, "+-*/%^&|!<") || is_any(after, "+-*/%^&|<>") || is_word(after, "as");
            let is_split = match syn::parse2(group.stream()) {
                Ok(Expr::Binary(_) | Expr::Cast(_)) => has_suffix || has_operator,
                Ok(Expr::Unary(_) | Expr::Reference(_) | Expr::Range(_)) => has_suffix,
                _ => false,
            };
            if is_split { quote_spanned!(generated_at(group.span())=> (#group)) } else { token.to_token_stream() }
        }
        _ => token.to_token_stream(),
    });
    joined.collect()
}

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

/// Turns `op.step(..)` into `op.__step(choice, ..)`, which can compare its value by `Debug` too.
pub(crate) fn redirect_steps(
    tokens: TokenStream,
    operation: &Ident,
    choice: &impl Fn(Span) -> TokenStream,
) -> TokenStream {
    if find_method_call(tokens.clone(), operation, &STEPS).is_none() {
        return tokens;
    }
    let mut tokens = trees(tokens);
    for index in 0..tokens.len() {
        let (before, [TokenTree::Group(group), ..]) = tokens.split_at_mut(index) else { continue };
        let mut content = redirect_steps(group.stream(), operation, choice);
        if let [earlier @ .., TokenTree::Ident(receiver), dot, TokenTree::Ident(method)] = before
            && (receiver == operation && is_punct(Some(dot), '.') && !is_punct(earlier.last(), '.'))
            && (STEPS.iter().any(|step| method == step) && group.delimiter() == Delimiter::Parenthesis)
        {
            let choice = choice(method.span());
            content = quote!(#choice, #content);
            *method = Ident::new(&format!("__{method}"), method.span());
        } else if find_method_call(group.stream(), operation, &STEPS).is_none() {
            continue;
        }
        *group = regroup(group, content);
    }
    rejoin(&tokens)
}
