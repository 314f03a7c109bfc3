//! `#[derive(Key)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DataStruct, DeriveInput, Error, Fields, Path, Result, WherePredicate, parse_quote};

pub(crate) fn expand(item: TokenStream) -> Result<TokenStream> {
    let mut item: DeriveInput = syn::parse2(item)?;
    let runtime = runtime_path(&item)?;
    // Named fields can be reordered, which would change the key without a word.
    let fields = match &item.data {
        Data::Struct(DataStruct { fields, .. }) if fields.len() == 1 => fields,
        Data::Struct(DataStruct { fields: fields @ Fields::Unnamed(_), .. }) if !fields.is_empty() => fields,
        _ => {
            let message = "`Key` can be derived for a struct with one field, or a tuple struct: for this type, \
                           implement `resilience::Key` by hand";
            return Err(Error::new(item.ident.span(), message));
        }
    };
    let (types, members): (Vec<_>, Vec<_>) = fields.iter().map(|field| &field.ty).zip(fields.members()).unzip();
    if item.generics.type_params().next().is_some() {
        let bounds = types.iter().map(|ty| -> WherePredicate { parse_quote!(#ty: #runtime::Key) });
        item.generics.make_where_clause().predicates.extend(bounds);
    }
    let (name, (parameters, arguments, bounds)) = (&item.ident, item.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #parameters #runtime::Key for #name #arguments #bounds {
            fn add_parts(&self, parts: &mut ::std::vec::Vec<::std::string::String>) {
                #(<#types as #runtime::Key>::add_parts(&self.#members, parts);)*
            }
        }
    })
}

/// From `#[key(crate = path)]`.
fn runtime_path(item: &DeriveInput) -> Result<Path> {
    let mut path = parse_quote!(::resilience);
    for attribute in item.attrs.iter().filter(|attribute| attribute.path().is_ident("key")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("crate") {
                return Err(option.error("`#[key]` takes only `crate = path`"));
            }
            path = option.value()?.parse()?;
            Ok(())
        })?;
    }
    Ok(path)
}
