//! The keys that a `RedisStore` uses, and the scripts that read and write them.
//!
//! There are two layouts. The first store to connect chooses one and stamps it in `PREFIX:layout`. From then on
//! the stamp decides, whatever kind of server the records are moved to, so all processes look for a record
//! under the same key. The stamp's own name never changes: another release would take our records for absent.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::cluster_routing::Slot;
use redis::{Script, ScriptInvocation};

use crate::backend::key_store::{Entry, RecordId, StoreError, Swap, Version, Write};

pub(super) const CLEAN_BATCH: u64 = 1000;

/// Lua's numbers hold a time plus this many milliseconds exactly.
const LONGEST_KEEP: u128 = 1 << 52;

static SWAP: LazyLock<Script> = LazyLock::new(|| script(include_str!("../../../../lua/swap.lua")));
static CLEAN: LazyLock<Script> = LazyLock::new(|| script("return unlist_expired(ARGV[1])"));
static READ: LazyLock<Script> =
    LazyLock::new(|| script("local rows = {} for i = 1, #KEYS do rows[i] = entry(KEYS[i]) end return rows"));
/// It has one key, so that it also runs while its slot migrates.
static PAGE: LazyLock<Script> =
    LazyLock::new(|| Script::new("return redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], '+', 'LIMIT', 0, ARGV[2])"));
/// The removal does nothing, but lets the write after it pass on a full server. That write fails on a replica.
static STAMP: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "redis.pcall('ZREM', KEYS[1], '') redis.call('SETNX', KEYS[1], ARGV[1]) return redis.call('GET', KEYS[1])",
    )
});

fn script(body: &str) -> Script {
    Script::new(&[include_str!("../../../../lua/common.lua"), body].concat())
}

/// `version`, `value`, `written_at`, the time of the read, and `listed`.
pub(super) type Row = (Vec<u8>, Vec<u8>, u64, u64, bool);

/// Records that share an index, and so a slot. Shards are in the order of their ids.
pub(super) type Shard = u8;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    prefix: Arc<str>,
    /// Version 1 has one shard. Version 2 has one for each first byte of an id, which is a digest.
    is_sharded: bool,
}

impl Layout {
    /// The layout for a server that has no stamp yet. Outside a cluster it is the one that every release reads.
    pub(super) fn preferred(prefix: Arc<str>, is_cluster: bool) -> Self {
        Self { prefix, is_sharded: is_cluster }
    }

    /// The layout that a stamp names.
    pub(super) fn stamped(prefix: Arc<str>, stamp: &str, is_cluster: bool) -> Result<Self, String> {
        let layout = Self { prefix, is_sharded: stamp == "2" };
        if stamp != layout.version() {
            let stamp = stamp.escape_debug();
            return Err(format!(
                "the records in Redis are at version {stamp}, and this release of resilience knows versions 1 and 2"
            ));
        }
        let slots = ["listed", "expiry", "record:"].map(|name| Slot::for_key(layout.key(0, name)));
        if is_cluster && slots.iter().any(|slot| *slot != slots[0]) {
            let prefix = layout.prefix.escape_debug();
            return Err(format!(
                "the records under `{prefix}` were written outside a cluster, and can be used in one only if their \
                 prefix has a hash tag: rename their keys to start with a prefix such as `{{shop}}`, and use that"
            ));
        }
        Ok(layout)
    }

    /// Whether the stamp on a server that is reached later is still this layout's.
    pub(super) fn confirm(&self, stamp: &str) -> Result<(), String> {
        let (version, found) = (self.version(), stamp.escape_debug());
        if stamp == version {
            return Ok(());
        }
        Err(format!("the records in Redis are now at version {found}, and this store was opened on version {version}"))
    }

    fn version(&self) -> &'static str {
        if self.is_sharded { "2" } else { "1" }
    }

    /// Records this layout's version if none is there, and returns the one that is.
    pub(super) fn stamp(&self) -> ScriptInvocation<'static> {
        let mut call = STAMP.key(format!("{}:layout", self.prefix));
        call.arg(self.version());
        call
    }

    pub(super) fn shard(&self, id: RecordId) -> Shard {
        if self.is_sharded { id.0[0] } else { 0 }
    }

    /// The shards that can have ids above `after`.
    pub(super) fn shards(&self, after: Option<RecordId>) -> RangeInclusive<Shard> {
        after.map_or(0, |id| self.shard(id))..=self.shard(RecordId([u8::MAX; 32]))
    }

    pub(super) fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> ScriptInvocation<'static> {
        let keep = write.keep.as_nanos().div_ceil(1_000_000).min(LONGEST_KEEP);
        let expected = expected.as_ref().map_or(&[][..], |version| &version.0);
        let mut call = self.on_index(&SWAP, self.shard(id));
        call.key(self.record(id)).arg(hex::encode(id.0)).arg(expected).arg(&write.version.0[..]);
        call.arg(write.value).arg(keep.to_string()).arg(write.listed);
        call
    }

    /// For ids of one shard.
    pub(super) fn read(&self, ids: &[RecordId]) -> ScriptInvocation<'static> {
        let mut call = READ.prepare_invoke();
        for id in ids {
            call.key(self.record(*id));
        }
        call
    }

    pub(super) fn page(&self, shard: Shard, after: Option<RecordId>, limit: usize) -> ScriptInvocation<'static> {
        let start = after.map_or_else(|| "-".to_owned(), |id| format!("({}", hex::encode(id.0)));
        let mut call = PAGE.key(self.key(shard, "listed"));
        call.arg(start).arg(limit);
        call
    }

    pub(super) fn clean(&self, shard: Shard) -> ScriptInvocation<'static> {
        let mut call = self.on_index(&CLEAN, shard);
        call.arg(CLEAN_BATCH);
        call
    }

    fn on_index(&self, script: &'static Script, shard: Shard) -> ScriptInvocation<'static> {
        let mut call = script.key(self.key(shard, "listed"));
        call.key(self.key(shard, "expiry"));
        call
    }

    pub(super) fn record(&self, id: RecordId) -> String {
        self.key(self.shard(id), "record:") + &hex::encode(id.0)
    }

    /// Redis takes the first braces for the hash tag, so the shard goes before any that the prefix has.
    fn key(&self, shard: Shard, name: &str) -> String {
        let prefix = &self.prefix;
        if self.is_sharded { format!("{{{shard:02x}}}{prefix}:{name}") } else { format!("{prefix}:{name}") }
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
