//! `#[derive(Classify)]`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Field, Fields, Path, Result, parse_quote};

use crate::expand::{Lookup, hygienic};

const KINDS: [&str; 5] = ["transient", "throttled", "conflict", "permanent", "refused"];

/// What the `#[classify(..)]` attributes of a type or a variant say.
#[derive(Default)]
struct Marks {
    kind: Option<Ident>,
    no_effect: bool,
    runtime: Option<Path>,
}

pub(crate) fn expand(item: TokenStream) -> Result<TokenStream> {
    let item: DeriveInput = syn::parse2(item)?;
    let of_type = Marks::parse(&item.attrs)?;
    let runtime = &of_type.runtime.clone().unwrap_or_else(|| parse_quote!(::resilience));
    let arms = match &item.data {
        Data::Struct(data) => vec![arm(runtime, &quote!(Self), &data.fields, &of_type, &Marks::default())?],
        Data::Enum(data) => {
            let arms = data.variants.iter().map(|variant| {
                let (name, marks) = (&variant.ident, Marks::parse(&variant.attrs)?);
                match &marks.runtime {
                    Some(path) => Err(Error::new(path.span(), "`crate` goes on the enum")),
                    None => arm(runtime, &quote!(Self::#name), &variant.fields, &marks, &of_type),
                }
            });
            arms.collect::<Result<_>>()?
        }
        Data::Union(_) => return Err(Error::new(item.ident.span(), "`Classify` can be derived for structs and enums")),
    };
    let (name, (parameters, arguments, bounds)) = (&item.ident, item.generics.split_for_impl());
    let registration = item.generics.params.is_empty().then(|| quote!(#runtime::register_class!(#name);));
    Ok(hygienic! {
        #[automatically_derived]
        impl #parameters #runtime::Classify for #name #arguments #bounds {
            #[allow(deprecated)]
            fn classify(&self) -> #runtime::Class {
                match *self { #(#arms)* }
            }
        }
        #registration
    })
}

/// The class of a struct or a variant: its own, or else its cause's, or else that of the enum around it.
fn arm(runtime: &Path, path: &TokenStream, fields: &Fields, own: &Marks, around: &Marks) -> Result<TokenStream> {
    let (mut cause, mut hint) = (Vec::new(), Vec::new());
    for (field, member) in fields.iter().zip(fields.members()) {
        match Role::of(field)? {
            Role::RetryAfter => hint.push((member, &field.ty)),
            Role::Source => cause.push((0, member, field)),
            Role::Other if has_source_attribute(field) => cause.push((1, member, field)),
            Role::Other if fields.len() == 1 || field.ident.as_ref().is_some_and(|name| name == "source") => {
                cause.push((2, member, field));
            }
            Role::Other => {}
        }
    }
    if let [_, (second, _), ..] = &hint[..] {
        return Err(Error::new(second.span(), "only one field can be the `retry_after`"));
    }
    let (mut bindings, mut class) = (TokenStream::new(), own.class(runtime));
    if let (None, Some((_, member, field))) = (&own.kind, cause.iter().min_by_key(|(rank, ..)| *rank)) {
        let lookup = Lookup::for_type(&field.ty);
        bindings.extend(hygienic!(#member: ref cause,));
        class = hygienic!(#runtime::__private::class_of!(#lookup cause));
        if own.no_effect {
            class.extend(quote!(.with_no_effect(true)));
        }
    }
    if own.kind.is_none() {
        let around = around.class(runtime);
        class.extend(quote!(.or(#around)));
    }
    if let Some((member, ty)) = hint.first() {
        bindings.extend(hygienic!(#member: ref wait,));
        class.extend(hygienic!(.with_retry_after(<#ty as #runtime::__private::Hint>::wait(wait))));
    }
    Ok(quote!(#path { #bindings .. } => #class,))
}

impl Marks {
    fn parse(attributes: &[Attribute]) -> Result<Self> {
        let mut marks = Self::default();
        for attribute in ours(attributes) {
            attribute.parse_nested_meta(|option| {
                match option.path.get_ident().filter(|word| KINDS.iter().any(|kind| word == kind)) {
                    Some(_) if marks.kind.is_some() => return Err(option.error("give one class only")),
                    Some(kind) => marks.kind = Some(kind.clone()),
                    None if option.path.is_ident("no_effect") => marks.no_effect = true,
                    None if option.path.is_ident("crate") => marks.runtime = Some(option.value()?.parse()?),
                    None if option.path.is_ident("retry_after") => {
                        return Err(option.error("put `#[classify(retry_after)]` on the field that holds the wait"));
                    }
                    None => return Err(option.error(format!("expected `{}` or `no_effect`", KINDS.join("`, `")))),
                }
                Ok(())
            })?;
        }
        Ok(marks)
    }

    fn class(&self, runtime: &Path) -> TokenStream {
        let kind = self.kind.as_ref().map_or_else(|| "NONE".to_owned(), |kind| kind.to_string().to_uppercase());
        let (kind, no_effect) = (Ident::new(&kind, Span::mixed_site()), self.no_effect);
        quote!(#runtime::Class::#kind.with_no_effect(#no_effect))
    }
}

/// What `#[classify(..)]` says of a field.
enum Role {
    RetryAfter,
    Source,
    Other,
}

impl Role {
    fn of(field: &Field) -> Result<Self> {
        let Some(attribute) = ours(&field.attrs).next() else { return Ok(Self::Other) };
        match attribute.meta.require_list()?.tokens.to_string().as_str() {
            "retry_after" => Ok(Self::RetryAfter),
            "source" => Ok(Self::Source),
            _ => Err(Error::new_spanned(attribute.meta.to_token_stream(), "a field takes `retry_after` or `source`")),
        }
    }
}

/// One of thiserror's.
fn has_source_attribute(field: &Field) -> bool {
    field.attrs.iter().any(|attribute| attribute.path().is_ident("source") || attribute.path().is_ident("from"))
}

fn ours(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("classify"))
}
