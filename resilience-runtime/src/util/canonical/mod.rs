//! One canonical encoding of serde's data model, and the digests that are read from it.
//!
//! Stored records depend on this encoding: any change to it needs a new record format.

pub(crate) mod draft;
pub(crate) mod serializer;
mod verbatim;

use serde::Serialize;
use sha2::{Digest, Sha256};

pub(crate) use self::serializer::Unencodable;
use self::serializer::{Canonical, FIRST_CAPACITY, Form, Order, tag};
use self::verbatim::{Sink, Verbatim};

pub(crate) type Hash = [u8; 32];

/// Fails on a value that another serializer, with no limit of its own, could overflow the stack on.
pub(crate) fn check_depth(value: &(impl Serialize + ?Sized)) -> Result<(), Unencodable> {
    value.serialize(&mut Verbatim::new((), false))
}

/// The same for values that serialize alike. `None` if the value cannot be serialized.
#[cfg(feature = "last_good")]
pub(crate) fn whole_digest(value: &(impl Serialize + ?Sized)) -> Option<Hash> {
    let mut out = Canonical::new(Form::Exact);
    value.serialize(&mut out).ok().map(|()| Sha256::digest(out.bytes).into())
}

/// Whether two values serialize alike, but for the order within sequences.
///
/// Order is ignored because a decoded set or heap may iterate in another one. The names of their types
/// tell some variants of an untagged enum apart.
pub(crate) fn same_content<T: Serialize>(a: &T, b: &T, with_type_names: bool) -> bool {
    let verbatim = |value: &T, capacity| {
        let mut writer = Verbatim::new(Vec::with_capacity(capacity), with_type_names);
        (value.serialize(&mut writer).is_ok() && !writer.out.is_too_long()).then_some(writer.out)
    };
    let canonical = |value: &T, order| {
        let mut out = Canonical::new(Form::Compared { order, with_type_names });
        value.serialize(&mut out).ok().map(|()| out.bytes)
    };
    let is_alike = |order| canonical(a, order).is_some_and(|a| canonical(b, order) == Some(a));
    // From the quickest, which nearly always decides.
    verbatim(a, FIRST_CAPACITY).is_some_and(|a| verbatim(b, a.len()) == Some(a))
        || is_alike(Order::Kept)
        || is_alike(Order::Ignored)
}

/// Hashes lists of text so that no two different lists of lists run together.
pub(crate) fn hash_lists<'a, L>(lists: impl IntoIterator<Item = L>) -> Hash
where
    L: IntoIterator<Item = &'a [u8]>,
{
    let mut hasher = Sha256::new();
    for list in lists {
        for part in list {
            hasher.update([tag::TEXT]);
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        hasher.update([tag::END]);
    }
    hasher.finalize().into()
}
