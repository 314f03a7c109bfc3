//! Encodes a value as MessagePack, and decodes it only as what it was.
//!
//! A derived `Deserialize` takes a number for a variant and a list for a struct, so an outcome from before
//! a deploy could come back with another meaning. [`Strict`] stands around each of serde's traits in turn,
//! and refuses those.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde::{Deserialize, Serialize};

use crate::error::Reason;

pub(super) const UNREADABLE: Reason = &"the recorded outcome does not decode as the type that the function now returns";

/// `serde_json`'s `RawValue` writes a struct of this name, and asks to read a newtype.
const RAW_JSON: &str = "$serde_json::private::RawValue";

/// Of a struct's fields, or of an enum's variants.
type Names = &'static [&'static str];

pub(super) fn encode(value: &(impl Serialize + ?Sized)) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(128);
    // Human-readable, because serde's buffering of flattened fields assumes so when it reads.
    value.serialize(&mut rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable()).ok()?;
    Some(bytes)
}

/// The decoder's message is dropped, because it may quote the value.
pub(crate) fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, Reason> {
    let decoding = Decoding::default();
    let value = decoding.read(bytes)?;
    if decoding.buffered_a_list.get() && encode(&value).is_some_and(|again| list_became_fields(bytes, &again)) {
        return Err(UNREADABLE);
    }
    Ok(value)
}

pub(crate) fn decode_input<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Reason> {
    Decoding::default().read(bytes)
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Shape {
    Fields(BTreeMap<String, Shape>),
    List(Vec<Shape>),
    Other(IgnoredAny),
}

/// Whether `recorded` has a list in a place where its decoded value, encoded `again`, has fields. This finds a list
/// that was read as a struct, where serde's buffering hid that from [`Strict`].
fn list_became_fields(recorded: &[u8], again: &[u8]) -> bool {
    let shape = |bytes| rmp_serde::from_slice(bytes).unwrap_or(Shape::Other(IgnoredAny));
    recorded != again && differs(&shape(recorded), &shape(again))
}

fn differs(then: &Shape, now: &Shape) -> bool {
    match (then, now) {
        (Shape::List(_), Shape::Fields(_)) => true,
        (Shape::List(then), Shape::List(now)) => then.iter().zip(now).any(|(then, now)| differs(then, now)),
        (Shape::Fields(then), Shape::Fields(now)) => {
            then.iter().any(|(name, then)| now.get(name).is_some_and(|now| differs(then, now)))
        }
        _ => false,
    }
}

/// What the wrappers of one decoding share.
#[derive(Default)]
struct Decoding {
    buffered_a_list: Cell<bool>,
}

impl Decoding {
    fn read<'de, T: Deserialize<'de>>(&self, bytes: &'de [u8]) -> Result<T, Reason> {
        let inner = &mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
        T::deserialize(self.wrap(inner, Wants::Declared)).map_err(|_| UNREADABLE)
    }

    fn wrap<T>(&self, inner: T, wants: Wants) -> Strict<'_, T> {
        Strict { inner, wants, decoding: self }
    }
}

struct Strict<'a, T> {
    inner: T,
    wants: Wants,
    decoding: &'a Decoding,
}

#[derive(Clone, Copy, PartialEq)]
enum Wants {
    /// Whatever the visitor takes.
    Declared,
    /// The type has not said, as an enum with an inner tag does not.
    Anything,
    /// Of a field or a variant.
    Name,
    /// The key of a map, which may be a flattened one.
    Key,
    Struct,
    F32,
}

fn refuse_if<E: Error>(is_other: bool) -> Result<(), E> {
    if is_other { Err(E::custom("the value was recorded as another type")) } else { Ok(()) }
}

macro_rules! deserialize {
    ($($wants:ident: $($method:ident($($argument:ident: $ty:ty),*))*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, $($argument: $ty,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* self.decoding.wrap(visitor, Wants::$wants))
        }
    )*)*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Strict<'_, D> {
    type Error = D::Error;

    deserialize! {
        Anything: deserialize_any();
        Struct: deserialize_struct(name: &'static str, fields: Names);
        F32: deserialize_f32();
        Declared: deserialize_bool() deserialize_char() deserialize_f64()
            deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
            deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
            deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
            deserialize_option() deserialize_unit() deserialize_seq() deserialize_map() deserialize_ignored_any()
            deserialize_unit_struct(name: &'static str) deserialize_tuple(length: usize)
            deserialize_tuple_struct(name: &'static str, length: usize)
            deserialize_enum(name: &'static str, variants: Names);
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let visitor = self.decoding.wrap(visitor, if self.wants == Wants::Key { Wants::Declared } else { Wants::Name });
        self.inner.deserialize_identifier(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, D::Error> {
        let visitor = self.decoding.wrap(visitor, Wants::Declared);
        if name == RAW_JSON {
            self.inner.deserialize_map(visitor)
        } else {
            self.inner.deserialize_newtype_struct(name, visitor)
        }
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! visit {
    ($($method:ident($ty:ty))*; unless $refused:pat) => {$(
        fn $method<E: Error>(self, value: $ty) -> Result<V::Value, E> {
            refuse_if(matches!(self.wants, $refused))?;
            self.inner.$method(value)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Strict<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    visit! {
        visit_i8(i8) visit_i16(i16) visit_i32(i32) visit_i64(i64) visit_i128(i128)
        visit_u8(u8) visit_u16(u16) visit_u32(u32) visit_u64(u64) visit_u128(u128)
        visit_bool(bool) visit_f32(f32) visit_bytes(&[u8]) visit_borrowed_bytes(&'de [u8]);
        unless Wants::Name
    }
    visit!(visit_str(&str) visit_borrowed_str(&'de str); unless Wants::Struct);

    #[expect(clippy::cast_possible_truncation, clippy::float_cmp, reason = "it asks whether the cast rounds")]
    fn visit_f64<E: Error>(self, value: f64) -> Result<V::Value, E> {
        refuse_if(self.wants == Wants::F32 && !value.is_nan() && f64::from(value as f32) != value)?;
        self.inner.visit_f64(value)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.decoding.wrap(from, Wants::Declared))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.decoding.wrap(from, Wants::Declared))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<V::Value, A::Error> {
        refuse_if(self.wants == Wants::Struct)?;
        self.decoding.buffered_a_list.update(|earlier| earlier || self.wants == Wants::Anything);
        self.inner.visit_seq(self.decoding.wrap(elements, Wants::Declared))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        let entries =
            self.decoding.wrap(entries, if self.wants == Wants::Struct { Wants::Declared } else { Wants::Key });
        self.inner.visit_map(entries)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.decoding.wrap(variant, Wants::Declared))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Strict<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.decoding.wrap(from, self.wants))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Strict<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(self.decoding.wrap(seed, Wants::Declared))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Strict<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(self.decoding.wrap(seed, self.wants))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.decoding.wrap(seed, Wants::Declared))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, 'a, A: EnumAccess<'de>> EnumAccess<'de> for Strict<'a, A> {
    type Error = A::Error;
    type Variant = Strict<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(self.decoding.wrap(seed, Wants::Declared))?;
        Ok((name, self.decoding.wrap(variant, self.wants)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Strict<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.decoding.wrap(seed, Wants::Declared))
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.inner.tuple_variant(length, self.decoding.wrap(visitor, Wants::Declared))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, A::Error> {
        self.inner.struct_variant(fields, self.decoding.wrap(visitor, Wants::Struct))
    }
}
