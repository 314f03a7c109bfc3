//! Recognizes futures and streams in a return type, by how it is spelled.

use syn::{GenericArgument, PathArguments, PathSegment, Type, TypeParamBound, parse_quote};

pub(crate) fn ungrouped(mut ty: &Type) -> &Type {
    loop {
        ty = match ty {
            Type::Group(group) => &group.elem,
            Type::Paren(paren) => &paren.elem,
            _ => return ty,
        };
    }
}

/// The `T` of `impl Future<Output = T>`, `Pin<Box<dyn Future<Output = T>>>` or `BoxFuture<'_, T>`.
pub(crate) fn future_output(ty: &Type) -> Option<&Type> {
    aliased(ty, "BoxFuture").or_else(|| binding(ty, "Future", "Output"))
}

/// The `T` of the same three forms of a stream.
pub(crate) fn stream_item(ty: &Type) -> Option<Type> {
    aliased(ty, "BoxStream").or_else(|| binding(ty, "Stream", "Item")).cloned().or_else(|| {
        let (value, error) = (binding(ty, "TryStream", "Ok")?, binding(ty, "TryStream", "Error")?);
        Some(parse_quote!(::core::result::Result<#value, #error>))
    })
}

/// The `b` of `a::b<C>`.
pub(crate) fn name(ty: &Type) -> Option<String> {
    Some(last_segment(ty)?.ident.to_string())
}

/// The `T` of `Result<T, E>`, or of any other `Name<T, ..>`.
pub(crate) fn first_argument(ty: &Type) -> Option<&Type> {
    type_arguments(last_segment(ty)?).next()
}

fn last_segment(ty: &Type) -> Option<&PathSegment> {
    if let Type::Path(path) = ungrouped(ty) { path.path.segments.last() } else { None }
}

fn arguments(segment: &PathSegment) -> impl Iterator<Item = &GenericArgument> {
    let list = if let PathArguments::AngleBracketed(list) = &segment.arguments { Some(&list.args) } else { None };
    list.into_iter().flatten()
}

fn type_arguments(segment: &PathSegment) -> impl Iterator<Item = &Type> {
    arguments(segment).filter_map(|argument| if let GenericArgument::Type(ty) = argument { Some(ty) } else { None })
}

/// The only type argument of an alias whose name ends in `suffix`.
fn aliased<'a>(ty: &'a Type, suffix: &str) -> Option<&'a Type> {
    let mut types = type_arguments(last_segment(ty).filter(|segment| segment.ident.to_string().ends_with(suffix))?);
    types.next().filter(|_| types.next().is_none())
}

/// The type that `associated` is bound to, in an `impl` or a boxed `dyn` of the trait `of`, fused or not.
fn binding<'a>(ty: &'a Type, of: &str, associated: &str) -> Option<&'a Type> {
    let bounds = match ungrouped(ty) {
        Type::ImplTrait(opaque) => &opaque.bounds,
        Type::TraitObject(object) => &object.bounds,
        _ if matches!(name(ty)?.as_str(), "Pin" | "Box") => return binding(first_argument(ty)?, of, associated),
        _ => return None,
    };
    let traits = bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last(),
        _ => None,
    });
    let known = ["", "Fused"].map(|prefix| format!("{prefix}{of}"));
    traits.filter(|it| known.iter().any(|known| it.ident == known)).flat_map(arguments).find_map(|it| match it {
        GenericArgument::AssocType(binding) if binding.ident == associated => Some(&binding.ty),
        _ => None,
    })
}
