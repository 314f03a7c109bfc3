//! Writes a value so that equal values give equal bytes, and different ones different bytes.
//!
//! The encoding is tag, length and value, and a compound value ends with an end tag, so none is a prefix of another.
//! Entries whose order means nothing are sorted by their bytes. [`Form`] says which values count as equal.

use std::any::type_name;
use std::fmt;
use std::ops::Range;

use serde::{Serialize, Serializer, ser};
use sha2::{Digest, Sha256};

/// A byte in a `Vec` takes twelve here, so the elements so far give way to their digest once they are this long.
const LONGEST_RUN: usize = 1 << 16;

/// Of a buffer. Allocators keep blocks up to about this size at hand.
pub(super) const FIRST_CAPACITY: usize = 1000;

/// An entry up to this long is copied at this fixed size, which needs no call, and then cut to its own.
const SHORT: usize = 32;

pub(super) mod tag {
    pub(crate) const NONE: u8 = b'n';
    pub(crate) const SOME: u8 = b'?';
    pub(crate) const UNIT: u8 = b'u';
    pub(crate) const BOOL: u8 = b'b';
    pub(crate) const INTEGER: u8 = b'i';
    pub(crate) const FLOAT: u8 = b'f';
    pub(crate) const TEXT: u8 = b's';
    pub(crate) const BYTES: u8 = b'x';
    pub(crate) const VARIANT: u8 = b'v';
    pub(crate) const SEQUENCE: u8 = b'[';
    pub(crate) const TUPLE: u8 = b'(';
    pub(crate) const MAP: u8 = b'{';
    pub(crate) const DIGEST: u8 = b'#';
    pub(crate) const END: u8 = b'.';

    // Only `verbatim` and `draft` write these.
    pub(crate) const WORD: u8 = b'w';
    pub(crate) const SET: u8 = b'<';
    /// A map that leaves out its `None`s.
    pub(crate) const FIELDS: u8 = b':';
    /// Bytes that are in the first form already.
    pub(crate) const FINISHED: u8 = b'!';
}

/// The deepest that a value may nest. A debug build encodes and decodes this well within a 2 MiB stack.
pub(super) const MAX_DEPTH: u32 = 200;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Unencodable {
    /// A value's `Serialize` failed. Its message is dropped, because it may quote the value.
    Failed,
    TooDeep,
}

impl fmt::Display for Unencodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the value cannot be serialized")
    }
}

impl std::error::Error for Unencodable {}

impl ser::Error for Unencodable {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Failed
    }
}

pub(super) type Done = Result<(), Unencodable>;
type Opened<'a> = Result<Compound<'a>, Unencodable>;

/// Of a type, a variant or a field.
pub(super) type Name = &'static str;

/// Whether the order of a sequence's elements is part of its value. A hash set's never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Kept,
    Ignored,
}

/// Which values give the same bytes. In every form, a field that is `None` is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Only equal ones.
    Version1,
    /// Also `Some(x)` and `x`, unless `x` is `None`.
    Exact,
    /// As `Exact`, but a field that is `false`, zero or empty is left out too, and `Some` of those is not.
    Sparse,
    /// As `Version1`, for bytes that are never stored.
    Compared { order: Order, with_type_names: bool },
}

pub(crate) struct Canonical {
    pub(crate) bytes: Vec<u8>,
    form: Form,
    depth: u32,
    /// The `Some`s and newtypes around the value, which take less of the stack than a level does.
    wrappers: u32,
    /// The fields that were left out, for whatever reason.
    pub(crate) omitted: u64,
    /// After `Sparse`: whether `Exact` would have given other bytes.
    pub(crate) differs_from_exact: bool,
    /// The entries that are yet to be sorted, of all compound values that are open.
    unsorted: Vec<Span>,
    /// Where entries are put in order.
    spare: Vec<u8>,
}

/// Where an entry is.
#[derive(Clone, Copy)]
struct Span {
    /// Its first bytes, which nearly always decide its place.
    prefix: u64,
    start: usize,
    end: usize,
}

/// It holds users' values.
impl fmt::Debug for Canonical {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canonical").field("form", &self.form).finish_non_exhaustive()
    }
}

/// The methods that write an inner value within the limits, for a serializer with `depth` and `wrappers`.
macro_rules! nesting {
    () => {
        nesting!(nested: depth, 1);
        nesting!(wrapped: wrappers, 2);
    };
    ($method:ident: $count:ident, $times:literal) => {
        #[cfg_attr(not(debug_assertions), inline(always))]
        pub(super) fn $method(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
            if self.$count == $times * super::serializer::MAX_DEPTH {
                return Err(Unencodable::TooDeep);
            }
            self.$count += 1;
            let done = value.serialize(&mut *self);
            self.$count -= 1;
            done
        }
    };
}
pub(super) use nesting;

/// Serde's data model has no sets, but a set hands itself to `collect_seq`.
pub(super) fn is_hash_set<I>() -> bool {
    type_name::<I>().split('<').next().is_some_and(|outermost| outermost.ends_with("HashSet"))
}

impl Canonical {
    pub(crate) fn new(form: Form) -> Self {
        let (bytes, unsorted, spare) = (Vec::with_capacity(FIRST_CAPACITY), Vec::new(), Vec::new());
        Self { bytes, form, depth: 0, wrappers: 0, omitted: 0, differs_from_exact: false, unsorted, spare }
    }

    pub(crate) fn restart(&mut self, form: Form) -> &mut Self {
        self.bytes.clear();
        (self.form, self.omitted, self.differs_from_exact) = (form, 0, false);
        self
    }

    /// In `Sparse`: whether the value that begins at `start` is `None`, `false`, zero or empty.
    #[inline]
    pub(crate) fn is_empty_from(&self, start: usize) -> bool {
        matches!(
            self.bytes[start..],
            [tag::NONE | tag::UNIT]
                | [tag::BOOL | tag::TEXT | tag::BYTES, 0]
                | [tag::INTEGER, 1, b'0']
                | [tag::FLOAT, 0, 0, 0, 0, 0, 0, 0, 0]
                | [tag::SEQUENCE | tag::MAP, tag::END]
        )
    }

    #[inline]
    fn name_type(&mut self, name: &str) {
        if matches!(self.form, Form::Compared { with_type_names: true, .. }) {
            self.sized(tag::VARIANT, name.as_bytes());
        }
    }

    fn sequence_order(&self) -> Order {
        if let Form::Compared { order, .. } = self.form { order } else { Order::Kept }
    }

    nesting!();

    #[inline]
    pub(super) fn begin(&mut self, tag: u8, order: Order, skip_none: bool) -> Entries {
        self.bytes.push(tag);
        let (first, next, spans) = (self.bytes.len(), self.bytes.len(), self.unsorted.len()..self.unsorted.len());
        Entries { order, skip_none, is_field: false, empty_tail: None, first, next, spans }
    }

    #[inline]
    fn compound(&mut self, tag: u8, order: Order, skip_none: bool) -> Compound<'_> {
        Compound { entries: self.begin(tag, order, skip_none), out: self }
    }

    /// Inlined, so that a field's name is copied as the constant that it is.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn sized(&mut self, tag: u8, content: &[u8]) {
        match (self.form, u8::try_from(content.len())) {
            (Form::Version1, _) | (_, Ok(u8::MAX) | Err(_)) => self.sized_in_full(tag, content),
            (_, Ok(short)) => {
                self.bytes.extend_from_slice(&[tag, short]);
                self.bytes.extend_from_slice(content);
            }
        }
    }

    fn sized_in_full(&mut self, tag: u8, content: &[u8]) {
        self.bytes.push(tag);
        self.bytes.extend((self.form != Form::Version1).then_some(u8::MAX));
        self.bytes.extend((content.len() as u64).to_be_bytes());
        self.bytes.extend(content);
    }

    /// In decimal, so that an integer's width is no part of its value.
    pub(super) fn integer(&mut self, value: impl itoa::Integer) {
        self.sized(tag::INTEGER, itoa::Buffer::new().format(value).as_bytes());
    }

    /// Puts the entries of one compound value, which end the bytes, in their order.
    fn sort(&mut self, spans: Range<usize>) {
        let (bytes, spans) = (&mut self.bytes, &mut self.unsorted[spans]);
        let (start, end) = (spans[0].start, bytes.len());
        let order = |a: &Span, b: &Span| {
            a.prefix.cmp(&b.prefix).then_with(|| bytes[a.start..a.end].cmp(&bytes[b.start..b.end]))
        };
        if !spans.is_sorted_by(|a, b| order(a, b).is_le()) {
            spans.sort_unstable_by(order);
            bytes.resize(end + SHORT, 0);
            self.spare.clear();
            self.spare.reserve(FIRST_CAPACITY);
            for span in spans {
                let next = self.spare.len() + (span.end - span.start);
                if span.end - span.start <= SHORT {
                    self.spare.extend_from_slice(&bytes[span.start..][..SHORT]);
                    self.spare.truncate(next);
                } else {
                    self.spare.extend_from_slice(&bytes[span.start..span.end]);
                }
            }
            bytes.truncate(start);
            bytes.extend_from_slice(&self.spare);
        }
    }
}

/// The first eight bytes, padded with zeros, as a number that sorts as they do.
#[inline]
fn prefix_of(bytes: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or_default());
    u64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}

/// The elements or entries of one compound value, which are sorted if their order means nothing.
#[derive(Debug)]
pub(super) struct Entries {
    order: Order,
    skip_none: bool,
    /// Whether these are a struct's fields. Which ones a flattened value has can be the client's choice.
    is_field: bool,
    /// Of a tuple that stands for a list of arguments: where its empty last members begin, and their number.
    empty_tail: Option<(usize, u64)>,
    first: usize,
    next: usize,
    /// Its part of [`Canonical::unsorted`].
    spans: Range<usize>,
}

impl Entries {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn add(&mut self, out: &mut Canonical, name: &str, value: &(impl Serialize + ?Sized)) -> Done {
        out.sized(tag::TEXT, name.as_bytes());
        self.is_field = true;
        self.complete(out, value)
    }

    /// Writes an element, or the value that follows a key.
    #[inline]
    fn complete(&mut self, out: &mut Canonical, value: &(impl Serialize + ?Sized)) -> Done {
        let start = out.bytes.len();
        out.nested(value)?;
        self.close(out, start);
        Ok(())
    }

    /// Takes in the entry whose value was written from `start` on.
    pub(super) fn close(&mut self, out: &mut Canonical, start: usize) {
        if self.skip_none && matches!(out.bytes[start..], [tag::NONE]) {
            out.bytes.truncate(self.next);
            out.omitted += u64::from(self.is_field);
        } else if self.is_field && matches!(out.form, Form::Sparse) && out.is_empty_from(start) {
            out.bytes.truncate(self.next);
            (out.omitted, out.differs_from_exact) = (out.omitted + 1, true);
        } else if self.empty_tail.is_some() && out.is_empty_from(start) {
            self.empty_tail = self.empty_tail.map(|(at, count)| (if count == 0 { start } else { at }, count + 1));
            self.next = out.bytes.len();
            return;
        } else if self.order == Order::Ignored {
            // An inner value that failed leaves its own behind.
            out.unsorted.truncate(self.spans.end);
            out.unsorted.push(Span {
                prefix: prefix_of(&out.bytes[self.next..]),
                start: self.next,
                end: out.bytes.len(),
            });
            self.spans.end += 1;
        } else if out.bytes.len() - self.first > LONGEST_RUN {
            let digest = Sha256::digest(&out.bytes[self.first..]);
            out.bytes.truncate(self.first);
            out.sized(tag::DIGEST, &digest);
        }
        self.empty_tail = self.empty_tail.and(Some((0, 0)));
        self.next = out.bytes.len();
    }

    #[inline]
    pub(super) fn finish(self, out: &mut Canonical) {
        if let Some((at, count @ 1..)) = self.empty_tail {
            out.bytes.truncate(at);
            (out.omitted, out.differs_from_exact) = (out.omitted + count, true);
        }
        if self.spans.len() > 1 {
            out.sort(self.spans.clone());
        }
        out.unsorted.truncate(self.spans.start);
        out.bytes.push(tag::END);
    }
}

pub(crate) struct Compound<'a> {
    out: &'a mut Canonical,
    entries: Entries,
}

macro_rules! integers {
    ($($method:ident: $ty:ty),*) => {$(
        #[inline]
        fn $method(self, value: $ty) -> Done {
            self.integer(value);
            Ok(())
        }
    )*};
}

impl<'a> Serializer for &'a mut Canonical {
    type Ok = ();
    type Error = Unencodable;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);

    #[inline]
    fn serialize_bool(self, value: bool) -> Done {
        self.bytes.extend([tag::BOOL, value.into()]);
        Ok(())
    }

    fn serialize_f32(self, value: f32) -> Done {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Done {
        // All NaNs are one value, and adding zero turns -0.0 into 0.0.
        let bits = if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
        self.bytes.push(tag::FLOAT);
        self.bytes.extend(bits.to_be_bytes());
        Ok(())
    }

    fn serialize_char(self, value: char) -> Done {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Done {
        self.sized(tag::TEXT, value.as_bytes());
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Done {
        self.sized(tag::BYTES, value);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Done {
        self.bytes.push(tag::NONE);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        if !matches!(self.form, Form::Exact | Form::Sparse) {
            self.bytes.push(tag::SOME);
            return self.wrapped(value);
        }
        let start = self.bytes.len();
        self.wrapped(value)?;
        let is_empty = self.form == Form::Sparse && self.is_empty_from(start);
        if is_empty || matches!(self.bytes.get(start), Some(&(tag::NONE | tag::SOME))) {
            self.differs_from_exact = true;
            self.bytes.insert(start, tag::SOME);
        }
        Ok(())
    }

    fn serialize_unit(self) -> Done {
        self.bytes.push(tag::UNIT);
        Ok(())
    }

    fn serialize_unit_struct(self, name: Name) -> Done {
        self.name_type(name);
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Done {
        self.serialize_newtype_variant("", 0, variant, &())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Done {
        self.name_type(name);
        self.wrapped(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: Name, _: u32, variant: Name, value: &T) -> Done {
        self.sized(tag::VARIANT, variant.as_bytes());
        self.nested(value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Opened<'a> {
        Ok(self.compound(tag::SEQUENCE, self.sequence_order(), false))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        let order = if is_hash_set::<I>() { Order::Ignored } else { self.sequence_order() };
        let mut entries = self.begin(tag::SEQUENCE, order, false);
        items.into_iter().try_for_each(|item| entries.complete(self, &item))?;
        entries.finish(self);
        Ok(())
    }

    fn serialize_tuple(self, _: usize) -> Opened<'a> {
        let is_arguments = self.form == Form::Sparse && self.bytes.is_empty();
        let mut tuple = self.compound(tag::TUPLE, Order::Kept, false);
        tuple.entries.empty_tail = is_arguments.then_some((0, 0));
        Ok(tuple)
    }

    fn serialize_tuple_struct(self, name: Name, length: usize) -> Opened<'a> {
        self.name_type(name);
        self.serialize_tuple(length)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, length: usize) -> Opened<'a> {
        self.sized(tag::VARIANT, variant.as_bytes());
        self.serialize_tuple(length)
    }

    /// A struct with a flattened field arrives as a map of unknown length. Real maps keep their `None`s.
    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Opened<'a> {
        Ok(self.compound(tag::MAP, Order::Ignored, length.is_none()))
    }

    #[inline]
    fn serialize_struct(self, name: Name, _: usize) -> Opened<'a> {
        self.name_type(name);
        self.serialize_map(None)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Opened<'a> {
        self.sized(tag::VARIANT, variant.as_bytes());
        self.serialize_map(None)
    }
}

macro_rules! compound {
    ($($trait:ident { $($method:ident($($name:ident)?) => $write:expr;)+ } $(, $skip:ident)?;)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Unencodable;

            $(#[cfg_attr(not(debug_assertions), inline(always))]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Done {
                $write(&mut self.entries, self.out, $($name,)? value)
            })+

            $(fn $skip(&mut self, _: Name) -> Done {
                self.out.omitted += 1;
                Ok(())
            })?

            #[inline]
            fn end(self) -> Done {
                self.entries.finish(self.out);
                Ok(())
            }
        }
    )*};
}

compound! {
    SerializeSeq { serialize_element() => Entries::complete; };
    SerializeTuple { serialize_element() => Entries::complete; };
    SerializeTupleStruct { serialize_field() => Entries::complete; };
    SerializeTupleVariant { serialize_field() => Entries::complete; };
    SerializeMap { serialize_key() => |_, out: &mut Canonical, key| out.nested(key); serialize_value() => Entries::complete; };
    SerializeStruct { serialize_field(name) => Entries::add; }, skip_field;
    SerializeStructVariant { serialize_field(name) => Entries::add; }, skip_field;
}
