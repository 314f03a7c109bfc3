//! Keeps each `macro_rules!` fragment whole.
//!
//! A fragment comes in an invisible group. rustc ignores that group once a macro has taken the tokens around it apart,
//! which would turn `$sum * 2` into `1 + 1 * 2`. So a fragment that its neighbours could split gets parentheses. Others
//! get none, because a fragment may also be a type, a pattern, a statement or another macro's literal.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::parse::ParseStream;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, parse_quote};

use super::{generated_at, is_any_punct, is_punct, is_word};
use crate::expr::ungrouped;

/// The neighbours that would take a part of an expression for their own.
enum SplitBy {
    Any,
    AnyThatFollows,
    /// At the start of a statement, the expression's last brace would end that statement.
    Operator,
    /// `.`, `?`, an index or arguments.
    Suffix,
}

impl SplitBy {
    fn of(expr: &Expr) -> Option<Self> {
        match ungrouped(expr) {
            Expr::Binary(_) | Expr::Cast(_) | Expr::Range(_) | Expr::Assign(_) | Expr::Struct(_) => Some(Self::Any),
            Expr::Closure(_) | Expr::Return(_) | Expr::Break(_) => Some(Self::AnyThatFollows),
            Expr::If(_) | Expr::Match(_) | Expr::Unsafe(_) | Expr::Loop(_) => Some(Self::Operator),
            // A field before arguments would be a method.
            Expr::Unary(_) | Expr::Reference(_) | Expr::RawAddr(_) | Expr::Field(_) => Some(Self::Suffix),
            _ => None,
        }
    }
}

/// Joins tokens that were taken apart.
pub(crate) fn rejoin(tokens: &[TokenTree]) -> TokenStream {
    let joined = tokens.iter().enumerate().map(|(index, token)| match token {
        TokenTree::Group(group)
            if group.delimiter() == Delimiter::None
                && is_split(tokens[..index].last(), group, &tokens[index + 1..]) =>
        {
            quote_spanned!(generated_at(group.span())=> (#group))
        }
        _ => token.to_token_stream(),
    });
    joined.collect()
}

fn is_split(before: Option<&TokenTree>, fragment: &Group, after: &[TokenTree]) -> bool {
    let (is_neighbour, next) = (|token: Option<_>| token.is_some() && !is_any_punct(token, ",;"), after.first());
    match (syn::parse2(fragment.stream()).ok().as_ref().and_then(SplitBy::of), next) {
        (None, _) => false,
        (Some(SplitBy::Any), _) => is_neighbour(before) || is_neighbour(next),
        (Some(SplitBy::AnyThatFollows), _) => is_neighbour(next),
        (Some(_), Some(TokenTree::Group(next))) => {
            matches!(next.delimiter(), Delimiter::Parenthesis | Delimiter::Bracket)
        }
        (Some(SplitBy::Operator), _) => is_any_punct(next, "+-*/%^&|<>=!.") || is_word(next, "as"),
        // Two dots are a range, and a pattern allows no parentheses around its bounds.
        (Some(SplitBy::Suffix), _) => is_punct(next, '?') || (is_punct(next, '.') && !is_punct(after.get(1), '.')),
    }
}

/// An option's value. If that is one fragment, it stays as it is, because the expansion gives it no neighbours.
pub(crate) fn parse_expr(input: ParseStream<'_>) -> syn::Result<Expr> {
    let mut expr = input.parse()?;
    visit_mut::visit_expr_mut(&mut KeepWhole, &mut expr);
    Ok(expr)
}

/// For code that syn has parsed, and will print again. It does not look at a fragment's neighbours.
pub(crate) struct KeepWhole;

impl VisitMut for KeepWhole {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Group(group) = expr
            && SplitBy::of(&group.expr).is_some()
        {
            let inner = &group.expr;
            *expr = parse_quote!((#inner));
        }
    }
}
