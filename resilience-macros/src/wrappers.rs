//! Finds the user's own body inside what `#[async_trait]` and `#[instrument]` have made of it.
//!
//! Both move the arguments into a block of their own, which could then run only once.

use proc_macro2::{Delimiter, Group, TokenTree};
use quote::ToTokens;
use syn::parse::Parser;
use syn::visit::{self, Visit};
use syn::{AssocType, Block, Expr, FnArg, Local, Pat, ReturnType, Signature, Stmt, Type, parse_quote};

use crate::expr::word;
use crate::function::{MOVED_SELF, Passing};
use crate::tokens::route::{Route, follow, search};
use crate::tokens::scan::find_word;
use crate::tokens::{is_punct, is_word, trees};

/// The signature as the user wrote it, and the way to their body. `None` if it is not async.
pub(crate) fn locate(signature: &Signature, body: &Group) -> Option<(Signature, Route)> {
    let mut signature = signature.clone();
    let mut route = Route::new();
    let boxed = signature.asyncness.is_none();
    if boxed {
        signature.output = boxed_output(&signature.output)?;
        let call = trees(body.stream()).len().checked_sub(1)?;
        route = vec![call, async_block(&trees(follow(body, &[call])?.stream()))?];
    }
    while let Some(inner) = instrumented(&follow(body, &route)?) {
        route.extend(inner);
    }
    if boxed {
        route.extend(async_trait_body(&follow(body, &route)?, &mut signature)?);
    }
    Some((signature, route))
}

fn is_braced(token: Option<&TokenTree>) -> bool {
    matches!(token, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace)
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

/// The `R` of `Pin<Box<dyn Future<Output = R>>>`, if `#[async_trait]` wrote that.
fn boxed_output(output: &ReturnType) -> Option<ReturnType> {
    #[derive(Default)]
    struct FirstOutput(Option<Type>);

    impl Visit<'_> for FirstOutput {
        fn visit_assoc_type(&mut self, binding: &AssocType) {
            if self.0.is_none() && binding.ident == "Output" {
                self.0 = Some(binding.ty.clone());
            }
            visit::visit_assoc_type(self, binding);
        }
    }

    find_word(output.to_token_stream(), "async_trait")?;
    let mut first = FirstOutput::default();
    first.visit_return_type(output);
    first.0.map(|ty| parse_quote!(-> #ty))
}

/// The way to the block in `let __ret: R = { .. };`. The `let`s before it give `signature` its
/// patterns back.
fn async_trait_body(block: &Group, signature: &mut Signature) -> Option<Route> {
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
