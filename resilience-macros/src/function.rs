//! What an expansion needs to know of the function's signature.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::{
    FnArg, GenericParam, Ident, Pat, PatIdent, PatType, Receiver, ReceiverKind, ReturnType, Signature, Token, Type,
    parse_quote_spanned,
};

use crate::returned::{count_borrows, first_argument, future_output, is_borrow, name, outlives_arguments, ungrouped};
use crate::tokens::is_punct;
use crate::tokens::scan::find_word;

/// The name under which `#[async_trait]` hands `self` to the body.
pub(crate) const MOVED_SELF: &str = "__self";

pub(crate) struct Function {
    pub(crate) arguments: Vec<Argument>,
    /// What a function that is not async returns, as written: a future of `output`, or the stream that `output` is.
    pub(crate) deferred: Option<Type>,
    /// `output` as written.
    pub(crate) written_output: Type,
    /// With `_` for each `impl Trait`.
    pub(crate) output: Type,
    /// The return type as written, or the function's name if it has none.
    pub(crate) output_tokens: TokenStream,
    /// Whether it has type or const parameters of its own.
    pub(crate) is_generic: bool,
    pub(crate) mentions_self_type: bool,
}

/// The receiver, or one variable that a parameter's pattern binds.
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub(crate) struct Argument {
    pub(crate) ident: Ident,
    pub(crate) mutability: Option<Token![mut]>,
    pub(crate) passing: Passing,
    /// Whether its type is a reference that is not `'static`.
    pub(crate) borrows: bool,
    /// Whether an owned copy of it would still borrow, as one of a `&[&str]` does.
    pub(crate) holds_borrow: bool,
    /// Whether it is a `&mut`, also in an `Option`, a `Pin` or a tuple.
    pub(crate) is_unique: bool,
    /// Whether it is a `ref mut` into a value that the function owns.
    pub(crate) lends_itself: bool,
    /// The parameter's `#[cfg]` and `#[allow]` attributes, for each statement that names it.
    pub(crate) cfg: TokenStream,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Passing {
    /// A shared reference, which every attempt can use as it is.
    Shared,
    /// Any other variable.
    Variable,
    /// `self` cannot be bound again, so each way of passing it needs its own treatment.
    SelfByUniqueRef,
    SelfByPin,
    SelfByValue,
}

impl Passing {
    pub(crate) fn of(receiver: &Receiver) -> Self {
        let is_pinned_ref = |ty: &Type| ty.to_token_stream().to_string().replace(' ', "").contains("Pin<&");
        match &receiver.kind {
            ReceiverKind::Reference(_, _, None) => Self::Shared,
            ReceiverKind::Reference(..) => Self::SelfByUniqueRef,
            ReceiverKind::Typed(_, ty) => match ungrouped(ty) {
                Type::Reference(reference) if reference.mutability.is_some() => Self::SelfByUniqueRef,
                Type::Reference(_) => Self::Shared,
                ty if is_pinned_ref(ty) => Self::SelfByPin,
                _ => Self::SelfByValue,
            },
            _ => Self::SelfByValue,
        }
    }
}

impl Function {
    pub(crate) fn new(signature: &Signature) -> Self {
        let (name, mut arguments) = (&signature.ident, Vec::new());
        for input in &signature.inputs {
            match input {
                FnArg::Receiver(receiver) => arguments.push(Argument {
                    ident: Ident::new("self", receiver.self_token.span),
                    mutability: receiver.mutability,
                    passing: Passing::of(receiver),
                    borrows: matches!(&receiver.kind, ReceiverKind::Reference(_, lifetime, _) if is_borrow(lifetime.as_ref())),
                    holds_borrow: false,
                    is_unique: matches!(Passing::of(receiver), Passing::SelfByUniqueRef | Passing::SelfByPin),
                    lends_itself: false,
                    cfg: TokenStream::new(),
                }),
                FnArg::Typed(parameter) => {
                    let is_shared = matches!(ungrouped(&parameter.ty), Type::Reference(r) if r.mutability.is_none())
                        && matches!(*parameter.pat, Pat::Ident(PatIdent { mutability: None, .. }));
                    let passing = if is_shared { Passing::Shared } else { Passing::Variable };
                    let borrows = matches!(ungrouped(&parameter.ty), Type::Reference(r) if is_borrow(r.lifetime.as_ref()));
                    Bindings { arguments: &mut arguments, passing, borrows, parameter }.visit_pat(&parameter.pat);
                }
            }
        }
        let mut deferred = None;
        let (written_output, output_tokens) = match &signature.output {
            ReturnType::Type(_, ty) => {
                deferred = signature.asyncness.is_none().then(|| ungrouped(ty).clone());
                let ty = deferred.as_ref().and_then(future_output).unwrap_or(ty);
                (ungrouped(ty).clone(), ty.to_token_stream())
            }
            ReturnType::Default => (parse_quote_spanned!(name.span()=> ()), name.to_token_stream()),
        };
        let output = inferring_impl_trait(&written_output);
        let is_generic = signature.generics.params.iter().any(|param| !matches!(param, GenericParam::Lifetime(_)))
            || find_word(signature.inputs.to_token_stream(), "impl").is_some();
        let mentions_self_type = find_word(signature.to_token_stream(), "Self").is_some();
        Self { arguments, deferred, written_output, output, output_tokens, is_generic, mentions_self_type }
    }

    pub(crate) fn receiver(&self) -> Option<&Argument> {
        self.arguments.first().filter(|argument| argument.name() == "self")
    }

    /// Whether the body must run when the function is called, because what it makes outlives a borrowed argument.
    pub(crate) fn is_eager(&self) -> bool {
        self.deferred.as_ref().is_some_and(outlives_arguments) && self.arguments.iter().any(|argument| argument.borrows)
    }

    pub(crate) fn returns_impl_trait(&self) -> bool {
        matches!(self.output, Type::Infer(_))
    }

    pub(crate) fn output_span(&self) -> Span {
        self.output_tokens.span()
    }
}

impl Argument {
    /// As the user wrote it.
    pub(crate) fn name(&self) -> String {
        written_name(&self.ident)
    }
}

pub(crate) fn written_name(ident: &Ident) -> String {
    if ident == MOVED_SELF { "self".to_owned() } else { ident.unraw().to_string() }
}

/// `ty` with `_` for each `impl Trait`, so that it can be written in an expression.
pub(crate) fn inferring_impl_trait(ty: &Type) -> Type {
    let mut ty = ty.clone();
    InferImplTrait.visit_type_mut(&mut ty);
    ty
}

/// One borrow is let pass where the runtime copies through it: in `&T`, `Option<&T>` and `Cow<T>`.
fn holds_borrow(ty: &Type) -> bool {
    let copies_through = match ungrouped(ty) {
        Type::Reference(reference) => is_borrow(reference.lifetime.as_ref()),
        Type::Path(path) => path.path.segments.last().is_some_and(|outer| {
            let inside = outer.arguments.to_token_stream().into_iter().nth(1);
            outer.ident == "Cow" || (outer.ident == "Option" && is_punct(inside.as_ref(), '&'))
        }),
        _ => false,
    };
    count_borrows(ty) > usize::from(copies_through)
}

fn has_unique_reference(ty: &Type) -> bool {
    match ungrouped(ty) {
        Type::Reference(reference) => reference.mutability.is_some(),
        Type::Tuple(tuple) => tuple.elems.iter().any(has_unique_reference),
        ty => {
            matches!(name(ty).as_deref(), Some("Option" | "Pin"))
                && first_argument(ty).is_some_and(has_unique_reference)
        }
    }
}

struct Bindings<'a> {
    arguments: &'a mut Vec<Argument>,
    passing: Passing,
    borrows: bool,
    parameter: &'a PatType,
}

impl Visit<'_> for Bindings<'_> {
    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        let name = pattern.ident.to_string();
        // What `#[async_trait]` makes of `_`.
        let stands_for_underscore = name.strip_prefix("__arg").is_some_and(|index| index.parse::<usize>().is_ok());
        // A unit struct cannot be bound again. It is still input, in case it is a variable after all.
        let may_be_unit_struct =
            name.starts_with(char::is_uppercase) && find_word(self.parameter.ty.to_token_stream(), &name).is_some();
        if !stands_for_underscore {
            let cfg = self
                .parameter
                .attrs
                .iter()
                .filter(|attribute| ["cfg", "allow"].iter().any(|name| attribute.path().is_ident(name)));
            self.arguments.push(Argument {
                ident: pattern.ident.clone(),
                mutability: pattern.mutability.filter(|_| pattern.by_ref.is_none()),
                passing: if may_be_unit_struct { Passing::Shared } else { self.passing },
                lends_itself: pattern.by_ref.and(pattern.mutability).is_some()
                    && !matches!(ungrouped(&self.parameter.ty), Type::Reference(_)),
                is_unique: has_unique_reference(&self.parameter.ty),
                borrows: self.borrows,
                holds_borrow: matches!(*self.parameter.pat, Pat::Ident(_)) && holds_borrow(&self.parameter.ty),
                cfg: quote!(#(#cfg)*),
            });
        }
        syn::visit::visit_pat_ident(self, pattern);
    }
}

struct InferImplTrait;

impl VisitMut for InferImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        let inner = if let Type::Paren(paren) = ty { &*paren.elem } else { &*ty };
        if matches!(inner, Type::ImplTrait(_)) {
            *ty = parse_quote_spanned!(ty.span()=> _);
        } else {
            visit_mut::visit_type_mut(self, ty);
        }
    }
}
