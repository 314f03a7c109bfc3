//! Finds the user's own body inside a returned future, and inside what `#[async_trait]` and `#[instrument]` have made of it.
//!
//! All move the arguments into a block of their own, which could then run only once.

use proc_macro2::{Group, TokenTree};
use quote::ToTokens;
use syn::parse::Parser;
use syn::{Attribute, Block, Expr, FnArg, Local, Pat, ReturnType, Signature, Stmt, parse_quote};

use crate::expr::word;
use crate::function::{MOVED_SELF, Passing};
use crate::returned::{future_output, name, stream_item};
use crate::tail::Tail;
use crate::tokens::route::{Route, follow, search};
use crate::tokens::scan::find_word;
use crate::tokens::{is_braced, is_punct, is_word, trees};

/// The signature of the user's body, and the way to it. `None` if the function returns neither a future nor a stream.
///
/// The signature is async, unless the body has to make the future or the stream first.
pub(crate) fn locate(signature: &Signature, body: &Group) -> Option<(Signature, Route)> {
    let mut located = signature.clone();
    let (mut route, mut tail) = (Route::new(), None);
    if signature.asyncness.is_none() {
        let ReturnType::Type(_, returned) = &signature.output else { return None };
        let Some(output) = future_output(returned) else {
            let is_stream = stream_item(returned).is_some() || name(returned)?.ends_with("Stream");
            return is_stream.then_some((located, route));
        };
        let Some(found) = Tail::of(body) else { return Some((located, route)) };
        (located.asyncness, located.output) = (Some(parse_quote!(async)), parse_quote!(-> #output));
        route.extend(&tail.insert(found).route);
    }
    while let Some(inner) = instrumented(&follow(body, &route)?) {
        route.extend(inner);
    }
    if let Some(tail) = tail {
        let block = follow(body, &route)?;
        let from_async_trait = find_word(signature.output.to_token_stream(), "async_trait").is_some();
        match from_async_trait.then(|| async_trait_body(&block, &mut located)).flatten() {
            Some(inner) => route.extend(inner),
            None => tail.adopt_variables(&block, &mut located),
        }
    }
    Some((located, route))
}

/// Whether `#[instrument]` is yet to run on the function, or has run.
pub(crate) fn is_instrumented(attributes: &[Attribute], body: &Group) -> bool {
    attributes.iter().any(|attribute| attribute.path().segments.last().is_some_and(|last| last.ident == "instrument"))
        || instrumented(body).is_some()
}

/// The index of the block in `async move { .. }`.
fn async_block(tokens: &[TokenTree]) -> Option<usize> {
    let is_block =
        |at: &[TokenTree]| is_word(at.first(), "async") && is_word(at.get(1), "move") && is_braced(at.get(2));
    tokens.windows(3).position(is_block).map(|start| start + 2)
}

fn instrumented(group: &Group) -> Option<Route> {
    let mut route = search(group, &|tokens| {
        let binding = tokens.iter().position(|token| is_word(Some(token), "__tracing_instrument_future"))?;
        Some(binding + async_block(&tokens[binding..])?)
    })?;
    // `err` and `ret` add one more block, which they await.
    route.extend(async_block(&trees(follow(group, &route)?.stream())));
    Some(route)
}

/// The way to the block in `let __ret: R = { .. };`. The `let`s before it give `signature` its
/// patterns back.
fn async_trait_body(block: &Group, signature: &mut Signature) -> Option<Route> {
    find_word(block.stream(), "__ret")?;
    let statements = Block::parse_within.parse2(block.stream()).ok()?;
    for statement in statements {
        if let Stmt::Local(local) = statement {
            restore_pattern(&local, signature);
        }
    }
    let tokens = trees(block.stream());
    let is_value = |at: &[TokenTree]| is_punct(at.first(), '=') && is_braced(at.get(1)) && is_punct(at.get(2), ';');
    tokens.windows(3).rposition(is_value).map(|start| vec![start + 1])
}

fn restore_pattern(local: &Local, signature: &mut Signature) -> Option<()> {
    let pattern = &local.pat;
    let source = match &*local.init.as_ref().filter(|_| !matches!(pattern, Pat::Type(_)))?.expr {
        Expr::Block(block) => match block.block.stmts.last()? {
            Stmt::Expr(last, None) => word(last)?,
            _ => return None,
        },
        expr => word(expr)?,
    };
    for input in &mut signature.inputs {
        match input {
            FnArg::Receiver(receiver) if matches!(pattern, Pat::Ident(moved) if moved.ident == MOVED_SELF) => {
                let reference = (Passing::of(receiver) == Passing::Shared).then(|| quote::quote!(&));
                *input = parse_quote!(#pattern: #reference Self);
            }
            FnArg::Typed(typed) if matches!(&*typed.pat, Pat::Ident(name) if name.ident == *source) => {
                *typed.pat = pattern.clone();
            }
            _ => {}
        }
    }
    Some(())
}
