//! What names a record, and the keys that derive from it. Stored data depends on these hashes.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::backend::key_store::RecordId;
use crate::error::Reason;
use crate::util::canonical::hash_lists;
use crate::util::key::Key;

pub(crate) const MAX_KEY_BYTES: usize = 255;
const MAX_SCOPE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) scope: Vec<String>,
    pub(crate) key: Vec<String>,
}

impl Identity {
    pub(crate) fn new(name: &str, scope: &(impl Key + ?Sized), key: &(impl Key + ?Sized)) -> Result<Self, Reason> {
        Self::of_parts(name, parts_of(scope), parts_of(key))
    }

    pub(crate) fn of_parts(name: &str, scope: Vec<String>, key: Vec<String>) -> Result<Self, Reason> {
        let bytes = |parts: &[String]| parts.iter().map(String::len).sum::<usize>();
        if !(1..=MAX_KEY_BYTES).contains(&bytes(&key)) {
            return Err(&"an idempotency key must be 1 to 255 bytes long");
        }
        if bytes(&scope) > MAX_SCOPE_BYTES {
            return Err(&"a scope must be at most 1024 bytes long");
        }
        Ok(Self { name: name.to_owned(), scope, key })
    }

    pub(crate) fn id(&self) -> RecordId {
        let name = std::slice::from_ref(&self.name);
        RecordId(hash_lists([name, &self.scope, &self.key].map(|parts| parts.iter().map(String::as_bytes))))
    }
}

fn parts_of(key: &(impl Key + ?Sized)) -> Vec<String> {
    let mut parts = Vec::new();
    key.add_parts(&mut parts);
    parts
}

pub(crate) fn derived_key(id: RecordId, label: &str) -> Uuid {
    let hash = hash_lists([[&b"derived key"[..], &id.0, label.as_bytes()]]);
    Uuid::new_v8(std::array::from_fn(|index| hash[index]))
}
