//! A function that returns a stream, which keeps the permits of the attempt that opened it.

use proc_macro2::TokenStream;
use syn::Type;

use super::{Expansion, Lookup, hygienic};
use crate::attr::Attributes;
use crate::function::{Function, inferring_impl_trait};
use crate::returned::{first_argument, name, stream_item, ungrouped};
use crate::tokens::scan::find_word;

/// Common types that are no alias of a stream. They spare the compiler the question.
const NO_STREAMS: &str = "bool char f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize Option String Vec";

/// What the return type's spelling says of streams.
pub(crate) struct Streams {
    kind: Kind,
    /// The items' type, if it is written out.
    item: Option<Type>,
    /// Whether the stream has to carry a refusal, for want of a `Result` or a fallback.
    pub(crate) is_bare: bool,
    item_errors: Lookup,
}

#[derive(PartialEq, Eq)]
enum Kind {
    /// `impl Stream`.
    Opaque,
    Boxed,
    /// It may be an alias of a boxed stream, which only the compiler can tell.
    Unknown,
}

impl Streams {
    /// `None` if the function surely returns no stream.
    pub(crate) fn of(function: &Function, attributes: &Attributes) -> Option<Self> {
        let (output, takes_all) = (&function.written_output, attributes.fallback_takes_all());
        let is_named = |suffix| name(output).is_some_and(|name| name.ends_with(suffix));
        let stands_alone = stream_item(output).is_some() || is_named("Stream");
        let is_result = !stands_alone && (!takes_all || is_named("Result"));
        let value = ungrouped(first_argument(output).filter(|_| is_result).unwrap_or(output));
        let item = stream_item(value).as_ref().map(inferring_impl_trait);
        let is_bare = stands_alone && !takes_all;
        let kind = match value {
            _ if attributes.idempotent().is_some() => return None,
            Type::ImplTrait(_) if item.is_some() => Kind::Opaque,
            _ if is_bare || attributes.timeout().is_some_and(|timeout| timeout.idle.is_some()) => Kind::Boxed,
            // A type that is still to be inferred would be taken for a box.
            _ if find_word(quote::quote!(#value), "impl").is_some() => return None,
            Type::Path(_) if name(value).is_some_and(|name| NO_STREAMS.split(' ').any(|it| it == name)) => return None,
            Type::Path(_) | Type::Macro(_) => Kind::Unknown,
            _ => return None,
        };
        let item_errors = item.as_ref().map_or_else(|| Lookup::for_type(value), |item| Lookup::for_result(item).1);
        Some(Self { kind, item, is_bare, item_errors })
    }
}

impl Expansion<'_> {
    /// `rest`, whose value is what the function would return, with a guard around the stream in that.
    pub(super) fn guard_stream(&self, streams: &Streams, rest: &TokenStream) -> TokenStream {
        let (private, span, lookup) = (self.private(), self.function.output_span(), streams.item_errors);
        let opened = match (&streams.kind, &streams.item) {
            (Kind::Opaque, Some(item)) => hygienic!(shape.opaque_stream::<#item>()),
            (Kind::Unknown, _) => self.with_trait("NoStream", &hygienic!(shape.value_type().stream())),
            _ => {
                let stream = self.method(span, "BoxedStream::unopened");
                hygienic!(at span => #stream(shape.value_type()))
            }
        };
        let must_carry = streams.is_bare || self.attributes.timeout().is_some_and(|timeout| timeout.idle.is_some());
        let carry = match self.map_err().filter(|_| must_carry) {
            Some(map_err) => hygienic!(::core::option::Option::Some(|error| #private::failed_item(error, #map_err))),
            None if must_carry => {
                let carry = self.method(span, "CarriesInItem::carry");
                hygienic!(at span => ::core::option::Option::Some(#carry))
            }
            None => self.with_trait("CarriesNothing", &hygienic!(opened.item_type().carrier())),
        };
        let rules = hygienic!(|item| #private::class_of_item!(#lookup item), #carry);
        let guarded = if streams.is_bare {
            hygienic!(opened.guard_or_refuse(returned, #rules))
        } else {
            hygienic!(shape.map(returned, |value| opened.guard(value, #rules)))
        };
        hygienic! {
            let mut opened = #opened;
            #[allow(unused_labels)]
            let returned = 'returned: { #rest };
            #guarded
        }
    }
}
