//! Writes a value down in the order that it comes, with nothing sorted, left out or hashed, so it is quick.
//!
//! Values with the same bytes here are the same in every canonical form. These bytes are never stored.

use serde::{Serialize, Serializer, ser};

use super::serializer::{Done, Name, Unencodable, is_hash_set, nesting, tag};

/// A byte in a `Vec` takes nine here, so writing fails past this length.
const LONGEST: usize = 1 << 20;

/// Where the bytes go. `()` discards them, which leaves only the check of depth.
pub(super) trait Sink {
    fn put(&mut self, bytes: &[u8]);
    fn is_too_long(&self) -> bool;
}

impl Sink for () {
    #[inline]
    fn put(&mut self, _: &[u8]) {}

    #[inline]
    fn is_too_long(&self) -> bool {
        false
    }
}

impl Sink for Vec<u8> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn is_too_long(&self) -> bool {
        self.len() > LONGEST
    }
}

pub(super) struct Verbatim<S> {
    pub(super) out: S,
    with_type_names: bool,
    depth: u32,
    wrappers: u32,
}

impl<S: Sink> Verbatim<S> {
    pub(super) fn new(out: S, with_type_names: bool) -> Self {
        Self { out, with_type_names, depth: 0, wrappers: 0 }
    }

    nesting!();

    /// Inlined, so that a field's name is copied as the constant that it is.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn sized(&mut self, tag: u8, content: &[u8]) {
        match u8::try_from(content.len()) {
            Ok(short) if short < u8::MAX => self.out.put(&[tag, short]),
            _ => {
                self.out.put(&[tag, u8::MAX]);
                self.out.put(&(content.len() as u64).to_le_bytes());
            }
        }
        self.out.put(content);
    }

    #[inline]
    fn word(&mut self, tag: u8, word: u64) {
        let mut bytes = [tag; 9];
        bytes[1..].copy_from_slice(&word.to_le_bytes());
        self.out.put(&bytes);
    }

    #[inline]
    fn name_type(&mut self, name: Name) -> &mut Self {
        if self.with_type_names {
            self.sized(tag::VARIANT, name.as_bytes());
        }
        self
    }

    #[inline]
    fn variant(&mut self, name: Name) -> &mut Self {
        self.sized(tag::VARIANT, name.as_bytes());
        self
    }

    #[inline]
    fn mark(&mut self, tag: u8) -> &mut Self {
        self.out.put(&[tag]);
        self
    }

    #[inline]
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        if self.out.is_too_long() { Err(Unencodable::Failed) } else { self.nested(value) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn field(&mut self, name: Name, value: &(impl Serialize + ?Sized)) -> Done {
        self.sized(tag::TEXT, name.as_bytes());
        self.nested(value)
    }
}

macro_rules! leaves {
    ($($method:ident($($value:tt: $ty:ty)?) => |$out:ident| $write:expr;)*) => {$(
        #[inline]
        fn $method(self $(, $value: $ty)?) -> Done {
            let $out = self;
            $write;
            Ok(())
        }
    )*};
}

macro_rules! integers {
    ($($method:ident: $ty:ty),*) => {leaves! {$(
        $method(value: $ty) => |out| match u64::try_from(value).ok() {
            Some(word) => out.word(tag::WORD, word),
            None => out.sized(tag::INTEGER, itoa::Buffer::new().format(value).as_bytes()),
        };
    )*}};
}

macro_rules! openings {
    ($($method:ident($($argument:tt: $ty:ty),*) => |$out:ident| $write:expr;)*) => {$(
        #[inline]
        fn $method(self, $($argument: $ty),*) -> Result<Self, Unencodable> {
            let $out = self;
            Ok($write)
        }
    )*};
}

impl<S: Sink> Serializer for &mut Verbatim<S> {
    type Ok = ();
    type Error = Unencodable;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    integers!(serialize_u128: u128);

    leaves! {
        serialize_u8(value: u8) => |out| out.word(tag::WORD, value.into());
        serialize_u16(value: u16) => |out| out.word(tag::WORD, value.into());
        serialize_u32(value: u32) => |out| out.word(tag::WORD, value.into());
        serialize_u64(value: u64) => |out| out.word(tag::WORD, value);
        serialize_bool(value: bool) => |out| out.out.put(&[tag::BOOL, value.into()]);
        serialize_f32(value: f32) => |out| out.word(tag::FLOAT, f64::from(value).to_bits());
        serialize_f64(value: f64) => |out| out.word(tag::FLOAT, value.to_bits());
        serialize_char(value: char) => |out| out.sized(tag::TEXT, value.encode_utf8(&mut [0; 4]).as_bytes());
        serialize_str(value: &str) => |out| out.sized(tag::TEXT, value.as_bytes());
        serialize_bytes(value: &[u8]) => |out| out.sized(tag::BYTES, value);
        serialize_none() => |out| out.mark(tag::NONE);
        serialize_unit() => |out| out.mark(tag::UNIT);
        serialize_unit_struct(name: Name) => |out| out.name_type(name).mark(tag::UNIT);
    }

    openings! {
        serialize_seq(_: Option<usize>) => |out| out.mark(tag::SEQUENCE);
        serialize_tuple(_: usize) => |out| out.mark(tag::TUPLE);
        serialize_tuple_struct(name: Name, _: usize) => |out| out.name_type(name).mark(tag::TUPLE);
        serialize_tuple_variant(_: Name, _: u32, variant: Name, _: usize) => |out| out.variant(variant).mark(tag::TUPLE);
        serialize_map(length: Option<usize>) => |out| out.mark(if length.is_some() { tag::MAP } else { tag::FIELDS });
        serialize_struct(name: Name, _: usize) => |out| out.name_type(name).mark(tag::FIELDS);
        serialize_struct_variant(_: Name, _: u32, variant: Name, _: usize) => |out| out.variant(variant).mark(tag::FIELDS);
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.mark(tag::SOME).wrapped(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Done {
        self.name_type(name).wrapped(value)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Done {
        self.variant(variant).nested(&())
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: Name, _: u32, variant: Name, value: &T) -> Done {
        self.variant(variant).nested(value)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        self.mark(if is_hash_set::<I>() { tag::SET } else { tag::SEQUENCE });
        items.into_iter().try_for_each(|item| self.element(&item))?;
        ser::SerializeSeq::end(self)
    }
}

macro_rules! compound {
    ($($trait:ident { $($method:ident($($name:ident)?) => $write:ident;)+ })*) => {$(
        impl<S: Sink> ser::$trait for &mut Verbatim<S> {
            type Ok = ();
            type Error = Unencodable;

            $(#[cfg_attr(not(debug_assertions), inline(always))]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Done {
                self.$write($($name,)? value)
            })+

            leaves!(end() => |out| out.mark(tag::END););
        }
    )*};
}

compound! {
    SerializeSeq { serialize_element() => element; }
    SerializeTuple { serialize_element() => element; }
    SerializeTupleStruct { serialize_field() => element; }
    SerializeTupleVariant { serialize_field() => element; }
    SerializeMap { serialize_key() => element; serialize_value() => element; }
    SerializeStruct { serialize_field(name) => field; }
    SerializeStructVariant { serialize_field(name) => field; }
}
