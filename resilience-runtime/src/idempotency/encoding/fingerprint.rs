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
pub(crate) enum InputDigest {
    Arguments {
        arguments: Arc<[Argument]>,
        /// Records of format 1 hold this, which has no allowance for a deploy.
        version_1: LazyDigest,
    },
    /// Of input that has no fields to add or rename, and whose caller has hashed it.
    #[cfg(feature = "http-server")]
    Hashed(Hash),
}

/// What a record holds of its first call's input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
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

impl Fingerprint {
    pub(crate) fn new() -> Self {
        Self { version_1: Draft::new(), scratch: Canonical::new(Form::Sparse), arguments: Ok(Vec::new()) }
    }

    pub(crate) fn of(input: &(impl Serialize + ?Sized)) -> Self {
        let mut fingerprint = Self::new();
        fingerprint.add("", input);
        fingerprint
    }

    pub(crate) fn add(&mut self, name: &'static str, value: &(impl Serialize + ?Sized)) {
        let Self { version_1, scratch, arguments: Ok(arguments) } = self else { return };
        match version_1.add(name, value).and_then(|()| Argument::new(name, value, scratch)) {
            Ok(argument) => arguments.push(argument),
            Err(failure) => self.arguments = Err(failure),
        }
    }

    pub(crate) fn finish(self) -> Result<InputDigest, Unencodable> {
        Ok(InputDigest::Arguments { arguments: self.arguments?.into(), version_1: self.version_1.finish() })
    }
}

impl InputDigest {
    /// Equal only for input that matches the same records of the current format.
    pub(crate) fn summary(&self) -> Hash {
        match self {
            Self::Arguments { arguments, .. } => {
                let mut hasher = Sha256::new();
                for Argument { name, exact, sparse, omitted, is_empty } in &**arguments {
                    // No name holds a byte above 0xf7.
                    for part in
                        [exact, sparse, &omitted.to_le_bytes()[..], name.as_bytes(), &[0xfe | u8::from(*is_empty)]]
                    {
                        hasher.update(part);
                    }
                }
                hasher.finalize().into()
            }
            #[cfg(feature = "http-server")]
            Self::Hashed(hash) => *hash,
        }
    }

    pub(crate) fn stored(&self) -> StoredDigest {
        match self {
            Self::Arguments { arguments, .. } => StoredDigest::Version2(Arc::clone(arguments)),
            #[cfg(feature = "http-server")]
            Self::Hashed(hash) => StoredDigest::Version1(*hash),
        }
    }

    pub(crate) fn matches(&self, stored: &StoredDigest) -> bool {
        let (now, then) = match (self, stored) {
            (Self::Arguments { arguments, .. }, StoredDigest::Version2(then)) => (&**arguments, &**then),
            (Self::Arguments { version_1, .. }, StoredDigest::Version1(whole)) => {
                return version_1.get() == Some(*whole);
            }
            #[cfg(feature = "http-server")]
            (Self::Hashed(hash), stored) => return *stored == StoredDigest::Version1(*hash),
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
