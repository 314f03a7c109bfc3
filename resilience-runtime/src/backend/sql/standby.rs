//! Remembers the pools on which a write got no answer.
//!
//! A PostgreSQL backend whose commit waits for a lost synchronous standby outlives its connection. So after such a
//! silence a pool's next writes first ask whether that is the cause, or each would leave one more backend behind.

use std::collections::HashSet;
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::driver::PoolId;

/// A pool that ends while it is silent stays in the set, which starts afresh at this size.
const MAX_POOLS: usize = 10_000;

static SILENT: LazyLock<Mutex<HashSet<PoolId>>> = LazyLock::new(Mutex::default);

pub(super) fn suspect(pool: PoolId) {
    let mut silent = SILENT.lock();
    if silent.len() >= MAX_POOLS {
        silent.clear();
    }
    silent.insert(pool);
}

pub(super) fn is_suspected(pool: PoolId) -> bool {
    SILENT.lock().contains(&pool)
}

pub(super) fn clear(pool: PoolId) {
    SILENT.lock().remove(&pool);
}
