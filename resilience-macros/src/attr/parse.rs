//! Splits an attribute's tokens into options.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Result, Token, token};

use super::{Attribute, Common, Given, Options, Policy, Syntax, Value};
use crate::diagnose::{Errors, suggest};
use crate::tokens::fragments::parse_expr;

impl Attribute {
    /// Holds the options that could be read, and leaves errors for the others.
    pub(crate) fn parse(policy: Policy, span: Span, tokens: TokenStream, errors: &mut Errors) -> Self {
        let mut given: Vec<Given> = Vec::new();
        let parse_all = |input: ParseStream<'_>| {
            let mut first = true;
            while !input.is_empty() {
                let option = parse_option(policy, input, std::mem::take(&mut first))?;
                match errors.keep(option) {
                    Some(option) if given.iter().any(|earlier| earlier.name == option.name) => {
                        errors.at(option.span, format!("`{}` is given twice: remove one", option.name));
                    }
                    option => given.extend(option),
                }
                if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                    return Err(input.error("options are separated by commas: put a `,` before this"));
                }
            }
            Ok(())
        };
        let parsed = parse_all.parse2(tokens);
        errors.keep(parsed);
        Self { policy, span, options: Options::new(policy, span, &given), common: Common::new(span, &given), given }
    }
}

/// After the outer error nothing more can be read. After the inner one, the next option can.
fn parse_option(policy: Policy, input: ParseStream<'_>, first: bool) -> Result<Result<Given>> {
    let ahead = input.fork();
    let leading = ahead.call(Ident::parse_any).ok();
    let assigns = ahead.peek(Token![=]) && !ahead.peek(Token![==]);
    let is_list = |word: &Ident| policy.options().any(|row| word == row.0 && row.1 == Syntax::Arguments);
    let named = leading.as_ref().is_some_and(|word| assigns || (ahead.peek(token::Paren) && is_list(word)));

    if let (Some((name, syntax)), true, false) = (policy.unnamed(), first, named) {
        let (span, expr) = (input.span(), parse_expr(input)?);
        let tokens = expr.to_token_stream();
        return Ok(Value::read(name, syntax, &expr).map(|value| Given { name, syntax, span, tokens, value }));
    }
    let is_bare = ahead.peek(token::Paren) || ahead.peek(Token![,]) || ahead.is_empty();
    let written = match leading {
        // A capital starts a misplaced value, such as `Ok(0)` or `LIMIT`.
        Some(written) if named || (is_bare && !written.to_string().starts_with(char::is_uppercase)) => written,
        _ => return Err(input.error(format!("expected `option = value`: {}", policy.row().usage))),
    };
    input.call(Ident::parse_any)?;
    let row = policy.options().find(|(name, _)| written == name).ok_or_else(|| unknown(policy, &written));
    if assigns {
        input.parse::<Token![=]>()?;
    }
    let (tokens, value) = if assigns && !input.is_empty() && !input.peek(Token![,]) {
        let expr = parse_expr(input)?;
        (expr.to_token_stream(), row.clone().and_then(|(name, syntax)| Value::read(name, syntax, &expr)))
    } else {
        let list = if input.peek(token::Paren) { parenthesized(input)? } else { None };
        let value = row.clone().and_then(|(_, syntax)| Value::read_bare(&written, syntax, list.clone()));
        (list.unwrap_or_default(), value)
    };
    Ok(row.and_then(|(name, syntax)| Ok(Given { name, syntax, span: written.span(), tokens, value: value? })))
}

fn unknown(policy: Policy, written: &Ident) -> Error {
    let names: Vec<_> = policy.options().map(|(name, _)| name).collect();
    let remedy = suggest(&written.to_string(), &names);
    Error::new(written.span(), format!("`#[{}]` has no option `{written}`: {remedy}", policy.row().name))
}

fn parenthesized(input: ParseStream<'_>) -> Result<Option<TokenStream>> {
    Ok(match input.parse()? {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Parenthesis => Some(group.stream()),
        _ => None,
    })
}
