//! Whether a call has the input of an earlier one, which another release of the program may have taken.
//!
//! Each argument has two digests. In the exact one `Some(x)` is `x`, so a field can become an `Option`.
//! The sparse one also leaves out empty fields, so such a field can be added. "Equal" is not transitive:
//! a missing field is like `0`, which is like `Some(0)`, which is not like a missing field. So no single
//! digest would do.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};

use super::payload::Payload;
use crate::util::canonical::Hash;
use crate::util::canonical::draft::{Draft, LazyDigest};
use crate::util::canonical::serializer::{Canonical, Form, Unencodable};

/// A call's arguments, on their way to an [`InputDigest`].
#[derive(Debug)]
pub struct Fingerprint {
    version_1: Draft,
    scratch: Canonical,
    arguments: Result<Vec<Argument>, Unencodable>,
}

/// One call's input. Equal values agree, in every process.
#[derive(Clone, Debug)]
pub(crate) struct InputDigest {
    /// Equal only for input that matches the same records of the current format.
    pub(crate) stored: StoredDigest,
    /// Records of format 1 hold this, which has no allowance for a deploy.
    version_1: LazyDigest,
}

/// What a record holds of its first call's input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub(crate) enum StoredDigest {
    Version2(Arc<[Argument]>),
    Version1(#[serde(with = "serde_bytes")] Hash),
}

/// As `untagged` would, but that copies the value first, and formats an error for each variant that it is not.
impl<'de> Deserialize<'de> for StoredDigest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherVersion)
    }
}

struct EitherVersion;

impl<'de> Visitor<'de> for EitherVersion {
    type Value = StoredDigest;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a digest, or a list of arguments")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<StoredDigest, E> {
        bytes.try_into().map(StoredDigest::Version1).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, arguments: A) -> Result<StoredDigest, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(arguments)).map(StoredDigest::Version2)
    }
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Argument {
    name: Cow<'static, str>,
    #[serde(with = "serde_bytes")]
    exact: [u8; 16],
    #[serde(with = "serde_bytes")]
    sparse: [u8; 16],
    /// How many fields the sparse digest left out.
    omitted: u64,
    /// `None`, `false`, zero or empty.
    is_empty: bool,
}

/// `Serialize`, for an argument.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Serialize`, because this argument is part of the call's fingerprint",
    label = "tells one call's input from another's",
    note = "derive `serde::Serialize`, or take a wrapper apart, as in `Json(body): Json<T>`",
    note = "name the argument in `skip(..)` only if the result does not depend on it"
)]
pub trait Fingerprinted {
    /// Adds the argument.
    fn add_to(&self, fingerprint: Fingerprint, name: &'static str) -> Fingerprint;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Fingerprinted for T {
    fn add_to(&self, mut fingerprint: Fingerprint, name: &'static str) -> Fingerprint {
        if let Fingerprint { version_1, scratch, arguments: Ok(arguments) } = &mut fingerprint {
            match version_1.add(name, self).and_then(|()| Argument::new(name, self, scratch)) {
                Ok(argument) => arguments.push(argument),
                Err(failure) => fingerprint.arguments = Err(failure),
            }
        }
        fingerprint
    }
}

/// `Serialize`, for an option's value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Serialize`, because it stands for the call's input",
    label = "the value of `fingerprint` or `keep_input`",
    note = "derive `serde::Serialize`, or give a tuple of the fields that matter"
)]
pub trait Input {
    /// `fingerprint = expr`.
    fn fingerprint(&self) -> Fingerprint;
    /// `keep_input = expr`.
    fn kept(&self) -> Payload;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Input for T {
    fn fingerprint(&self) -> Fingerprint {
        self.add_to(Fingerprint::empty(), "")
    }

    fn kept(&self) -> Payload {
        Payload::unchecked(self)
    }
}

impl Fingerprint {
    /// Of no arguments.
    #[must_use]
    pub fn empty() -> Self {
        Self { version_1: Draft::new(), scratch: Canonical::new(Form::Sparse), arguments: Ok(Vec::new()) }
    }

    pub(crate) fn finish(self) -> Result<InputDigest, Unencodable> {
        Ok(InputDigest { stored: StoredDigest::Version2(self.arguments?.into()), version_1: self.version_1.finish() })
    }
}

impl InputDigest {
    /// Of input that has no fields to add or rename, and whose caller has hashed it.
    #[cfg(feature = "http-server")]
    pub(crate) fn hashed(hash: Hash) -> Self {
        Self { stored: StoredDigest::Version1(hash), version_1: LazyDigest::Done(Some(hash)) }
    }

    pub(crate) fn matches(&self, first: &StoredDigest) -> bool {
        let (StoredDigest::Version2(now), StoredDigest::Version2(then)) = (&self.stored, first) else {
            return self.version_1.get().is_some_and(|whole| *first == StoredDigest::Version1(whole));
        };
        // Names go first, so that swapped values never pass for reordered parameters.
        now.iter().all(|argument| argument.namesake_in(then).is_none_or(|namesake| argument.matches(namesake)))
            && renamed_or_empty(&without_namesake(now, then), &without_namesake(then, now))
    }
}

fn without_namesake<'a>(arguments: &'a [Argument], others: &[Argument]) -> Vec<&'a Argument> {
    arguments.iter().filter(|argument| argument.namesake_in(others).is_none()).collect()
}

/// Whether the shorter list occurs in order in the longer one, whose other arguments are empty.
fn renamed_or_empty(a: &[&Argument], b: &[&Argument]) -> bool {
    let (shorter, longer) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    let mut unmatched = shorter.iter().peekable();
    longer.iter().all(|argument| {
        unmatched.next_if(|next| next.matches(argument) || (next.is_empty && argument.is_empty)).is_some()
            || argument.is_empty
    }) && unmatched.peek().is_none()
}

impl Argument {
    fn new(name: &'static str, value: &(impl Serialize + ?Sized), out: &mut Canonical) -> Result<Self, Unencodable> {
        let digest = |out: &Canonical| {
            let hash = Sha256::digest(&out.bytes);
            std::array::from_fn(|index| hash[index])
        };
        value.serialize(out.restart(Form::Sparse))?;
        let (sparse, omitted, is_empty) = (digest(out), out.omitted, out.is_empty_from(0));
        let mut exact = sparse;
        if out.differs_from_exact {
            value.serialize(out.restart(Form::Exact))?;
            exact = digest(out);
        }
        Ok(Self { name: name.into(), exact, sparse, omitted, is_empty })
    }

    fn namesake_in<'a>(&self, others: &'a [Self]) -> Option<&'a Self> {
        others.iter().find(|other| other.name == self.name)
    }

    /// With as many fields left out on both sides none was added, and `0` must not pass for `false`.
    fn matches(&self, other: &Self) -> bool {
        self.exact == other.exact || (self.sparse == other.sparse && self.omitted != other.omitted)
    }
}
