//! Paces the closing of connections that can no longer write.
//!
//! After a failover only a new connection reaches the new primary. But a database can also stay read-only
//! for hours, and each call must not cost it a connection.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;

use super::driver::PoolId;
use crate::util::clock::Timestamp;

const PERIOD: Duration = Duration::from_secs(2);

/// By pool: when its period ends, and how many more it may close until then.
static ALLOWANCES: LazyLock<Mutex<HashMap<PoolId, (Timestamp, u32)>>> = LazyLock::new(Mutex::default);

/// In each period a pool may replace as many connections as it had at the start, and at least one.
pub(super) fn may_close(pool: PoolId, size: u32) -> bool {
    let (mut allowances, now) = (ALLOWANCES.lock(), Timestamp::now());
    allowances.retain(|_, (ends, _)| now < *ends);
    let (_, left) = allowances.entry(pool).or_insert((now + PERIOD, size.max(1)));
    left.checked_sub(1).inspect(|fewer| *left = *fewer).is_some()
}
