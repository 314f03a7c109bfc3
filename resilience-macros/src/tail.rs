//! A function that is not async, and ends in `async move { .. }`. That block is its body.

use proc_macro2::{Group, Ident};
use syn::parse::Parser;
use syn::visit::{self, Visit};
use syn::{Block, FnArg, Pat, PatIdent, Signature, Stmt, parse_quote};

use crate::tokens::route::{Route, follow};
use crate::tokens::scan::{find_word, mentions};
use crate::tokens::{is_braced, is_punct, is_word, trees};

/// The methods that wrap a future and leave its output as it is.
const WRAPPERS: [&str; 4] = ["boxed", "boxed_local", "instrument", "in_current_span"];

pub(crate) struct Tail {
    pub(crate) route: Route,
    /// The statements before the block. They run when the function is called.
    pub(crate) before: Vec<Stmt>,
}

impl Tail {
    /// `None` also if the function can `return` another future, which would then pass no policy.
    pub(crate) fn of(body: &Group) -> Option<Self> {
        let route = route_to_block(body)?;
        let mut before = Block::parse_within.parse2(body.stream()).ok()?;
        before.pop();
        before.retain(|statement| !matches!(statement, Stmt::Item(_)));
        find_word(quote::quote!(#(#before)*), "return").is_none().then_some(Self { route, before })
    }

    /// Makes the variables that `block` uses the parameters of `signature`. The others may be moved or borrowed by then.
    pub(crate) fn adopt_variables(&self, block: &Group, signature: &mut Signature) {
        if self.before.is_empty() {
            return;
        }
        let mut locals = Variables::default();
        for statement in &self.before {
            if let Stmt::Local(local) = statement {
                locals.visit_pat(&local.pat);
            }
        }
        let is_used = |variable: &PatIdent| mentions(block.stream(), &variable.ident);
        let mut moved = Variables::default();
        for input in &mut signature.inputs {
            match input {
                FnArg::Receiver(this) if !mentions(block.stream(), &Ident::new("self", this.self_token.span)) => {
                    *input = parse_quote!(_: Self);
                }
                FnArg::Typed(typed) => match &*typed.pat {
                    Pat::Ident(plain) if is_used(plain) && !locals.has(&plain.ident) => {}
                    _ => moved.visit_pat(&std::mem::replace(&mut *typed.pat, parse_quote!(_))),
                },
                FnArg::Receiver(_) => {}
            }
        }
        locals.0.iter().for_each(|local| moved.visit_pat_ident(local));
        signature.inputs.extend(moved.0.iter().filter(|it| is_used(it)).map(|it| -> FnArg { parse_quote!(#it: _) }));
    }
}

fn route_to_block(group: &Group) -> Option<Route> {
    let tokens = trees(group.stream());
    let mut rest = tokens.as_slice();
    loop {
        rest = match rest {
            [start @ .., comma] if is_punct(Some(comma), ',') => start,
            [start @ .., dot, method, _] if is_punct(Some(dot), '.') && WRAPPERS.contains(&&*method.to_string()) => {
                start
            }
            [.., first, second, block] if is_word(Some(first), "async") && is_word(Some(second), "move") => {
                return is_braced(Some(block)).then(|| vec![rest.len() - 1]);
            }
            [.., owner, _, _, function, _] if is_word(Some(owner), "Box") && is_word(Some(function), "pin") => {
                let call = rest.len() - 1;
                return Some([vec![call], route_to_block(&follow(group, &[call])?)?].concat());
            }
            _ => return None,
        };
    }
}

/// The variables that patterns bind, each by its last binding.
#[derive(Default)]
struct Variables(Vec<PatIdent>);

impl Variables {
    fn has(&self, name: &Ident) -> bool {
        self.0.iter().any(|variable| variable.ident == *name)
    }
}

impl Visit<'_> for Variables {
    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        self.0.retain(|earlier| earlier.ident != pattern.ident);
        // Not `None`, or a unit struct.
        if !pattern.ident.to_string().starts_with(char::is_uppercase) {
            let mutability = pattern.mutability.filter(|_| pattern.by_ref.is_none());
            self.0.push(PatIdent { by_ref: None, mutability, subpat: None, ..pattern.clone() });
        }
        visit::visit_pat_ident(self, pattern);
    }
}
