//! A call's arguments, kept so that their digest in the first form can be worked out later.
//!
//! Only a record of format 1 asks for that digest, and it takes several times as long as writing the values down.

use std::fmt;

use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::Hash;
use super::serializer::{Canonical, FIRST_CAPACITY, Form, Order, Unencodable, tag};
use super::verbatim::{Sink, Verbatim};

/// Each argument's name and value.
#[derive(Clone)]
pub(crate) struct Draft(Vec<u8>);

/// What a call keeps until it ends.
#[derive(Clone, Debug)]
pub(crate) enum LazyDigest {
    Draft(Draft),
    Done(Option<Hash>),
}

impl LazyDigest {
    pub(crate) fn get(&self) -> Option<Hash> {
        match self {
            Self::Draft(draft) => draft.digest(),
            Self::Done(digest) => *digest,
        }
    }
}

impl Draft {
    pub(crate) fn new() -> Self {
        Self(Vec::with_capacity(FIRST_CAPACITY))
    }

    pub(crate) fn add(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Unencodable> {
        let mut writer = Verbatim::new(std::mem::take(&mut self.0), false);
        writer.sized(tag::TEXT, name.as_bytes());
        let start = writer.out.len();
        if writer.nested(value).is_err() || writer.out.is_too_long() {
            // The first form is short however long a list is.
            let mut finished = Canonical::new(Form::Version1);
            finished.nested(value)?;
            writer.out.truncate(start);
            writer.sized(tag::FINISHED, &finished.bytes);
            writer.out.shrink_to_fit();
        }
        self.0 = writer.out;
        Ok(())
    }

    /// A long text, map or set is as long in the first form, so its digest is worked out at once.
    pub(crate) fn finish(self) -> LazyDigest {
        if self.0.is_too_long() { LazyDigest::Done(self.digest()) } else { LazyDigest::Draft(self) }
    }

    /// Of all arguments by name, in [`Form::Version1`]. `None` if a `Serialize` wrote a key with no value, or the like.
    fn digest(&self) -> Option<Hash> {
        let (mut draft, mut out) = (&self.0[..], Canonical::new(Form::Version1));
        let mut arguments = out.begin(tag::MAP, Order::Ignored, true);
        while !draft.is_empty() {
            rewrite(&mut draft, &mut out)?;
            let start = out.bytes.len();
            rewrite(&mut draft, &mut out)?;
            arguments.close(&mut out, start);
        }
        arguments.finish(&mut out);
        Some(Sha256::digest(&out.bytes).into())
    }
}

/// It holds users' values.
impl fmt::Debug for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft").finish_non_exhaustive()
    }
}

/// Moves one value from the front of `draft` to `out`.
fn rewrite(draft: &mut &[u8], out: &mut Canonical) -> Option<()> {
    let kind = *draft.split_off_first()?;
    match kind {
        tag::NONE | tag::UNIT | tag::SOME => out.bytes.push(kind),
        tag::BOOL => out.serialize_bool(*draft.split_off_first()? == 1).ok()?,
        tag::FLOAT => out.serialize_f64(f64::from_bits(word(draft)?)).ok()?,
        tag::WORD => out.integer(word(draft)?),
        tag::FINISHED => out.bytes.extend_from_slice(sized(draft)?),
        tag::SEQUENCE | tag::TUPLE | tag::SET | tag::MAP | tag::FIELDS => {
            let mut entries = match kind {
                tag::SET => out.begin(tag::SEQUENCE, Order::Ignored, false),
                tag::MAP | tag::FIELDS => out.begin(tag::MAP, Order::Ignored, kind == tag::FIELDS),
                _ => out.begin(kind, Order::Kept, false),
            };
            while *draft.first()? != tag::END {
                if matches!(kind, tag::MAP | tag::FIELDS) {
                    rewrite(draft, out)?;
                }
                let start = out.bytes.len();
                rewrite(draft, out)?;
                entries.close(out, start);
            }
            draft.split_off_first();
            entries.finish(out);
        }
        _ => out.sized(kind, sized(draft)?),
    }
    if matches!(kind, tag::SOME | tag::VARIANT) { rewrite(draft, out) } else { Some(()) }
}

fn word(draft: &mut &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(draft.split_off(..8)?.try_into().ok()?))
}

fn sized<'a>(draft: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *draft.split_off_first()? {
        u8::MAX => word(draft)?.try_into().ok()?,
        short => usize::from(short),
    };
    draft.split_off(..length)
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use serde_bytes::ByteBuf;

    use super::*;

    #[derive(Serialize)]
    enum Value {
        Unit,
        Flag(bool),
        Numbers(u8, u64, i64, u128, f32),
        Text(String, char),
        Bytes(ByteBuf),
        Maybe(Option<Box<Value>>),
        List(Vec<Value>),
        Set(HashSet<(u16, String)>),
        Map(HashMap<u16, Option<Value>>),
        Fields { zone: Option<Box<Value>>, address_line_2: (), address_line_1: u8, a: [u8; 2] },
        Flattened(Flattened),
    }

    #[derive(Serialize)]
    struct Flattened {
        id: u8,
        #[serde(flatten)]
        rest: HashMap<String, Option<u8>>,
    }

    fn value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |rng: &mut fastrand::Rng| "é".repeat([0, 1, 127, 128, 300][rng.usize(..5)]);
        let maybe = |rng: &mut fastrand::Rng| rng.bool().then(|| value(rng, depth - 1));
        let some = 0..rng.usize(..5);
        match rng.u8(..if depth == 0 { 5 } else { 11 }) {
            0 => Value::Unit,
            1 => Value::Flag(rng.bool()),
            2 => Value::Numbers(rng.u8(..), rng.u64(..), rng.i64(..), rng.u128(..), rng.f32()),
            3 => Value::Text(text(rng), rng.char(..)),
            4 => Value::Bytes(vec![tag::END; rng.usize(253..257)].into()),
            5 => Value::Maybe(maybe(rng).map(Box::new)),
            6 => Value::List(some.map(|_| value(rng, depth - 1)).collect()),
            7 => Value::Set(some.map(|_| (rng.u16(..), text(rng))).collect()),
            8 => Value::Map(some.map(|_| (rng.u16(..), maybe(rng))).collect()),
            9 => Value::Fields { zone: maybe(rng).map(Box::new), address_line_2: (), address_line_1: 0, a: [1, 2] },
            _ => Value::Flattened(Flattened {
                id: 1,
                rest: some.map(|_| (text(rng), rng.bool().then_some(1))).collect(),
            }),
        }
    }

    fn assert_digests_as_the_first_form(first: &impl Serialize, second: &impl Serialize) {
        let (mut draft, mut out) = (Draft::new(), Canonical::new(Form::Version1));
        let mut arguments = out.begin(tag::MAP, Order::Ignored, true);
        draft.add("order", first).and(arguments.add(&mut out, "order", first)).unwrap();
        draft.add("id", second).and(arguments.add(&mut out, "id", second)).unwrap();
        arguments.finish(&mut out);
        let kept = draft.finish();
        assert_eq!(kept.get(), Some(Sha256::digest(&out.bytes).into()));
        assert!(!matches!(kept, LazyDigest::Draft(draft) if draft.0.is_too_long()));
    }

    #[test]
    fn a_draft_of_any_value_digests_as_the_first_form() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            assert_digests_as_the_first_form(&value(rng, 4), &rng.bool().then(|| value(rng, 2)));
        }
    }

    #[test]
    fn so_does_one_of_a_list_that_is_hashed_in_runs_or_is_too_long_to_keep() {
        for length in [20_000, 130_000] {
            assert_digests_as_the_first_form(&vec![7_u8; length], &[Some(1), None]);
        }
    }

    #[test]
    fn a_long_text_is_not_kept() {
        assert_digests_as_the_first_form(&"x".repeat(1 << 20), &None::<u8>);
    }
}
