//! The keys that a `RedisStore` uses, and the scripts that read and write them.
//!
//! No key's name has the layout's version in it: another release would take our records for absent.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{Script, ScriptInvocation};

use crate::backend::key_store::{Entry, RecordId, StoreError, Swap, Version, Write};

pub(super) const VERSION: &str = "1";
pub(super) const CLEAN_BATCH: u64 = 1000;

/// Lua's numbers hold a time plus this many milliseconds exactly.
const LONGEST_KEEP: u128 = 1 << 52;

static SWAP: LazyLock<Script> = LazyLock::new(|| script(include_str!("../../../../lua/swap.lua")));
static CLEAN: LazyLock<Script> = LazyLock::new(|| script("return unlist_expired(ARGV[1])"));
static READ: LazyLock<Script> =
    LazyLock::new(|| script("local rows = {} for i = 3, #KEYS do rows[i - 2] = entry(KEYS[i]) end return rows"));
static PAGE: LazyLock<Script> = LazyLock::new(|| {
    script("unlist_expired(ARGV[1]) return redis.call('ZRANGEBYLEX', KEYS[1], ARGV[2], '+', 'LIMIT', 0, ARGV[3])")
});
/// The empty removal lets this pass on a full server, and makes it fail on a replica.
static STAMP: LazyLock<Script> =
    LazyLock::new(|| script("unlist('') redis.call('SETNX', KEYS[3], ARGV[1]) return redis.call('GET', KEYS[3])"));

fn script(body: &str) -> Script {
    Script::new(&[include_str!("../../../../lua/common.lua"), body].concat())
}

/// `version`, `value`, `written_at`, the time of the read, and `listed`.
pub(super) type Row = (Vec<u8>, Vec<u8>, u64, u64, bool);

#[derive(Clone, Debug)]
pub(super) struct Layout {
    prefix: Arc<str>,
}

impl Layout {
    pub(super) fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into() }
    }

    /// Records [`VERSION`] if none is there, and returns the one that is.
    pub(super) fn stamp(&self) -> ScriptInvocation<'static> {
        let mut call = self.call(&STAMP);
        call.key(format!("{}:layout", self.prefix)).arg(VERSION);
        call
    }

    pub(super) fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> ScriptInvocation<'static> {
        let keep = write.keep.as_nanos().div_ceil(1_000_000).min(LONGEST_KEEP);
        let expected = expected.as_ref().map_or(&[][..], |version| &version.0);
        let mut call = self.call(&SWAP);
        call.key(self.record(id)).arg(hex::encode(id.0)).arg(expected).arg(&write.version.0[..]);
        call.arg(write.value).arg(keep.to_string()).arg(write.listed);
        call
    }

    pub(super) fn read(&self, ids: &[RecordId]) -> ScriptInvocation<'static> {
        let mut call = self.call(&READ);
        for id in ids {
            call.key(self.record(*id));
        }
        call
    }

    pub(super) fn page(&self, after: Option<RecordId>, limit: usize) -> ScriptInvocation<'static> {
        let start = after.map_or_else(|| "-".to_owned(), |id| format!("({}", hex::encode(id.0)));
        let mut call = self.call(&PAGE);
        call.arg(CLEAN_BATCH).arg(start).arg(limit);
        call
    }

    pub(super) fn clean(&self) -> ScriptInvocation<'static> {
        let mut call = self.call(&CLEAN);
        call.arg(CLEAN_BATCH);
        call
    }

    fn call(&self, script: &'static Script) -> ScriptInvocation<'static> {
        let mut call = script.key(format!("{}:listed", self.prefix));
        call.key(format!("{}:expiry", self.prefix));
        call
    }

    fn record(&self, id: RecordId) -> String {
        format!("{}:record:{}", self.prefix, hex::encode(id.0))
    }
}

pub(super) fn entry((version, value, written_at, read_at, _): Row) -> Result<Entry, StoreError> {
    let version = Version(version.try_into().map_err(|_| StoreError::new("a stored version is not 16 bytes long"))?);
    Ok(Entry { version, value, written_at: Duration::from_millis(written_at), read_at: Duration::from_millis(read_at) })
}

pub(super) fn swapped((outcome, now, current): (String, u64, Option<Row>)) -> Result<Swap, StoreError> {
    match outcome.as_str() {
        "written" => Ok(Swap::Written { at: Duration::from_millis(now) }),
        "full" => Err(StoreError::full()),
        _ => Ok(Swap::Conflict(current.map(entry).transpose()?)),
    }
}

pub(super) fn ids(members: &[String]) -> Result<Vec<RecordId>, StoreError> {
    let id = |member| hex::FromHex::from_hex(member).map(RecordId);
    members.iter().map(id).collect::<Result<_, _>>().map_err(|_| StoreError::new("the index of records is damaged"))
}
