//! Gathers a function's attributes in one hidden macro call around its body.
//!
//! rustc resolves each attribute itself, so aliases and `cfg_attr` work. The first one to run puts
//! the call in place, and the others add their options to it.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::visit_mut::VisitMut;
use syn::{Error, FnArg, Meta, PatType, Receiver, Result, Signature, Token, Visibility, parse_quote};

use crate::attr::{Attribute, Policy};
use crate::diagnose::Errors;
use crate::expr::ungrouped;
use crate::function::{MOVED_SELF, Passing};
use crate::hidden_call::{Collected, INSTRUMENTED, MARKER};
use crate::tail::Tail;
use crate::tokens::fragments::{KeepWhole, rejoin};
use crate::tokens::route::{Route, follow, replace, search};
use crate::tokens::scan::{find_word, mentions};
use crate::tokens::{is_punct, is_word, regroup, trees};
use crate::wrappers;

/// All of a function but its body.
struct Header {
    attributes: Vec<syn::Attribute>,
    visibility: Visibility,
    defaultness: Option<Token![default]>,
    signature: Signature,
}

impl Parse for Header {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let attributes = input.call(syn::Attribute::parse_outer)?;
        Ok(Self { attributes, visibility: input.parse()?, defaultness: input.parse()?, signature: input.parse()? })
    }
}

/// On an error the item stays as it is, so that editors and its callers keep working.
pub(crate) fn attribute(policy: Policy, options: &TokenStream, item: &TokenStream) -> TokenStream {
    add_policy(policy, options, item.clone()).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn add_policy(policy: Policy, options: &TokenStream, item: TokenStream) -> Result<TokenStream> {
    let name = policy.row().name;
    let (mut header, body) = split(item, name)?;
    if policy == Policy::Idempotent {
        check_nothing_runs_first(&header.signature, &body)?;
    }
    allow_what_is_expected(&mut header.signature);
    KeepWhole.visit_signature_mut(&mut header.signature);
    let (prefix, mut collected, route) = if let Some(found) = find_collected(&body) {
        found
    } else {
        let (signature, route) = wrappers::locate(&header.signature, &body).ok_or_else(|| {
            Error::new_spanned(
                header.signature.fn_token,
                format!("`#[{name}]` needs an async function: write `async fn`, or return `impl Future<Output = ..>`"),
            )
        })?;
        let (inner_attributes, own_body) =
            hoist_inner_attributes(follow(&body, &route).unwrap_or_else(|| body.clone()));
        let instrumented =
            wrappers::is_instrumented(&header.attributes, &body).then(|| format_ident!("{INSTRUMENTED}"));
        let (runtime, policies) = (quote!(::resilience), instrumented.map(|word| quote!(#word())).unwrap_or_default());
        let signature = signature.to_token_stream();
        (inner_attributes, Collected { runtime, policies, signature, body: own_body }, route)
    };

    // Errors in the options come out of the hidden call, with those of the other attributes.
    let attribute = Attribute::parse(policy, Span::call_site(), options.clone(), &mut Errors::default());
    if let Some(path) = &attribute.common.crate_ {
        collected.runtime = ungrouped(path).to_token_stream();
    }
    let name = Ident::new(name, Span::call_site());
    collected.policies.extend(quote!(#name(#options)));
    let self_was_moved = find_word(collected.signature.clone(), MOVED_SELF).is_some();
    if !self_was_moved
        && (matches!(policy, Policy::Retry | Policy::Hedge)
            || mentions(options.clone(), &Ident::new("self", name.span())))
    {
        make_self_mutable(&mut header.signature);
    }

    let call = collected.call();
    let body = replace(&body, &route, quote!(#prefix #call));
    let Header { attributes, visibility, defaultness, signature } = header;
    Ok(quote!(#(#attributes)* #visibility #defaultness #signature #body))
}

fn check_nothing_runs_first(signature: &Signature, body: &Group) -> Result<()> {
    let tail = signature.asyncness.is_none().then(|| Tail::of(body)).flatten();
    let Some(first) = tail.as_ref().and_then(|tail| tail.before.first()) else { return Ok(()) };
    let message = "this would run again for each duplicate: move it into the async block, or put `#[idempotent]` on an \
                   `async fn` that the block calls";
    Err(Error::new_spanned(first, message))
}

/// An argument is bound again for each attempt. Its lint may fire at either binding, so neither can expect it.
fn allow_what_is_expected(signature: &mut Signature) {
    for input in &mut signature.inputs {
        let (FnArg::Receiver(Receiver { attrs, .. }) | FnArg::Typed(PatType { attrs, .. })) = input;
        for attribute in attrs.iter_mut().filter(|attribute| attribute.path().is_ident("expect")) {
            if let Meta::List(lints) = &attribute.meta {
                let lints = &lints.tokens;
                *attribute = parse_quote!(#[allow(#lints)]);
            }
        }
    }
}

/// Leaves the body unopened: rustc keeps the precedence of `macro_rules!` fragments only then.
fn split(item: TokenStream, name: &str) -> Result<(Header, Group)> {
    let mut tokens = trees(item);
    let mut last = tokens.pop();
    while let Some(TokenTree::Group(group)) = last.clone().filter(is_invisible_group) {
        tokens.extend(group.stream());
        last = tokens.pop();
    }
    match (syn::parse2::<Header>(tokens.into_iter().collect()), last) {
        (Ok(header), Some(TokenTree::Group(body))) if body.delimiter() == Delimiter::Brace => Ok((header, body)),
        (Ok(header), _) => {
            let message =
                format!("`#[{name}]` wraps a function's body, and this has none: put it on each implementation");
            Err(Error::new(header.signature.ident.span(), message))
        }
        (Err(_), _) => Err(Error::new(Span::call_site(), format!("`#[{name}]` goes on an `async fn`: move it to one"))),
    }
}

fn is_invisible_group(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::None)
}

/// The tokens before the hidden call in its group, its input, and the way to that group.
fn find_collected(body: &Group) -> Option<(TokenStream, Collected, Route)> {
    let mut route = search(body, &|tokens| tokens.iter().rposition(|token| is_word(Some(token), MARKER)))?;
    let marker = route.pop()?;
    let group = follow(body, &route)?;
    let collected = Collected::read(follow(&group, &[marker + 2])?.stream())?;
    let path_length = trees(collected.runtime.clone()).len() + trees(quote!(::__private::)).len();
    let prefix = group.stream().into_iter().take(marker.checked_sub(path_length)?).collect();
    Some((prefix, collected, route))
}

/// `#![..]` must stay first in the function's own block.
fn hoist_inner_attributes(body: Group) -> (TokenStream, Group) {
    let tokens = trees(body.stream());
    let count =
        3 * tokens.chunks_exact(3).take_while(|at| is_punct(at.first(), '#') && is_punct(at.get(1), '!')).count();
    if count == 0 {
        return (TokenStream::new(), body);
    }
    let (attributes, statements) = tokens.split_at(count);
    (attributes.iter().cloned().collect(), regroup(&body, rejoin(statements)))
}

/// An owned `self` is put back after each attempt. Callers cannot tell the difference.
fn make_self_mutable(signature: &mut Signature) {
    if let Some(FnArg::Receiver(receiver)) = signature.inputs.first_mut()
        && matches!(Passing::of(receiver), Passing::SelfByValue | Passing::SelfByPin)
        && receiver.mutability.is_none()
    {
        receiver.mutability = Some(Token![mut](receiver.self_token.span));
        receiver.attrs.push(parse_quote!(#[allow(unused_mut)]));
    }
}
