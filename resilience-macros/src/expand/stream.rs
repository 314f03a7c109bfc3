//! A function that returns a stream, which keeps the permits of the attempt that opened it.

use proc_macro2::TokenStream;
use syn::Type;

use super::{Expansion, Lookup, hygienic};
use crate::attr::Attributes;
use crate::function::{Function, inferring_impl_trait};
use crate::returned::{
    asks_only_for_a_stream, first_argument, future_output, name, stream_item, tried_item, ungrouped,
};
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

enum Kind {
    /// `impl Stream`.
    Opaque,
    /// `impl TryStream<Ok = .., Error = ..>`.
    OpaqueTry,
    Boxed,
    /// It may be an alias of a boxed stream, which only the compiler can tell.
    Unknown,
}

impl Streams {
    /// `None` if the function surely returns no stream.
    pub(crate) fn of(function: &Function, attributes: &Attributes) -> Option<Self> {
        let (output, takes_all) = (&function.written_output, attributes.fallback_takes_all());
        let stands_alone =
            stream_item(output).is_some() || function.deferred.as_ref().is_some_and(|it| future_output(it).is_none());
        let is_result = !stands_alone && (!takes_all || name(output).is_some_and(|name| name.ends_with("Result")));
        let value = ungrouped(first_argument(output).filter(|_| is_result).unwrap_or(output));
        let item = stream_item(value).as_ref().map(inferring_impl_trait);
        let is_bare = stands_alone && !takes_all;
        // Another alias may put its argument anywhere, even in a stream's items.
        let is_certain =
            !is_result || name(output).is_none_or(|name| name == "Result" || first_argument(output).is_none());
        let is_plain =
            name(value).map_or(!matches!(value, Type::Macro(_)), |name| NO_STREAMS.split(' ').any(|it| it == name));
        let kind = match value {
            _ if attributes.idempotent().is_some() || attributes.cache().is_some() => return None,
            Type::ImplTrait(opaque) if item.is_some() && asks_only_for_a_stream(opaque) => {
                if tried_item(value).is_some() { Kind::OpaqueTry } else { Kind::Opaque }
            }
            _ if is_bare || attributes.timeout().is_some_and(|timeout| timeout.idle.is_some()) => Kind::Boxed,
            // A type that is still to be inferred would be taken for a box.
            _ if find_word(quote::quote!(#value), "impl").is_some() || (is_certain && is_plain) => return None,
            _ => Kind::Unknown,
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
            (Kind::Opaque, Some(item)) => hygienic!(shape.opaque_stream::<#item, #private::Opaque>()),
            (Kind::OpaqueTry, Some(item)) => hygienic!(shape.opaque_stream::<#item, #private::OpaqueTry>()),
            (Kind::Unknown, _) => hygienic!({ use #private::lookup::streams::*; shape.value_type().stream() }),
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
            None => hygienic!({ use #private::lookup::streams::*; opened.item_type().carrier() }),
        };
        let has_answer = self.attributes.fallback().is_some_and(|fallback| fallback.answer.is_some());
        let label = has_answer.then(|| hygienic!('returned:));
        let rules = hygienic!(|item| #private::class_of_item!(#lookup item), #carry);
        hygienic! {
            let mut opened = #opened;
            let returned = #label { #rest };
            shape.map(returned, |value| opened.guard(value, #rules))
        }
    }
}
