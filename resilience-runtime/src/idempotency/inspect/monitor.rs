//! Counts unfinished operations in the background, so that a crash shows although no call for its key ever comes.
//!
//! The timer is on the library's thread, so it needs no runtime of the application's and moves no test's clock. One
//! count runs at a time, and between counts nothing here keeps a policy or its store alive.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::count::count;
use crate::idempotency::policy::Idempotent;
use crate::registry::Registry;
use crate::util::background;
use crate::util::backoff::Backoff;

/// A crash shows only once its lease has ended, so counts are about a lease apart, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

const LONGEST_AFTER_FAILURE: Duration = Duration::from_secs(120);

/// Counts for all the functions of the process's registry. Only the first call that can start it does anything.
pub(crate) fn start_global() {
    static GLOBAL: OnceLock<Option<JoinSet<()>>> = OnceLock::new();
    if is_real_time() {
        GLOBAL.get_or_init(|| start(SHORTEST_PAUSE, || Registry::global().all_named()));
    }
}

/// Counts for a policy that belongs to no registry, until the task is dropped. `None` in what is plainly a test.
pub(crate) fn start_for(policy: &Idempotent) -> Option<JoinSet<()>> {
    if !is_real_time() || !Registry::current().is_global() {
        return None;
    }
    let weak = Arc::downgrade(&policy.0);
    start(pause(std::slice::from_ref(policy)), move || weak.upgrade().map(Idempotent).into_iter().collect())
}

fn start(first_pause: Duration, policies: impl Fn() -> Vec<Idempotent> + Send + 'static) -> Option<JoinSet<()>> {
    let failed = |error: &std::io::Error| {
        tracing::warn!(target: "resilience", event = "count_failed", %error, "cannot start the thread that counts");
    };
    let runtime = background::runtime().inspect_err(failed).ok()?;
    // A user's store may call `block_in_place`, which our own runtime does not allow.
    let home = Handle::try_current().ok().filter(|home| home.runtime_flavor() == RuntimeFlavor::MultiThread);
    let mut task = JoinSet::new();
    task.spawn_on(keep_counting(first_pause, home, policies), &runtime);
    Some(task)
}

/// Each count is a task on `home` for as long as that runs, and here after that.
async fn keep_counting(first_pause: Duration, mut home: Option<Handle>, policies: impl Fn() -> Vec<Idempotent>) {
    sleep(first_pause).await;
    let mut failures = 0_u32;
    loop {
        let policies = policies();
        let backoff = Backoff { first: pause(&policies), longest: LONGEST_AFTER_FAILURE };
        let has_failed = async move { count(&policies).await.iter().any(|status| status.store_failed) };
        match home.clone().unwrap_or_else(Handle::current).spawn(has_failed).await {
            Err(ended) if ended.is_cancelled() && home.take().is_some() => continue,
            Ok(false) => failures = 0,
            Ok(true) | Err(_) => failures = failures.saturating_add(1),
        }
        sleep(backoff.jittered(failures.saturating_add(1))).await;
    }
}

fn pause(policies: &[Idempotent]) -> Duration {
    let leases = policies.iter().map(|policy| policy.lease_settings().lease);
    leases.fold(LONGEST_PAUSE, Duration::min).max(SHORTEST_PAUSE)
}

/// False where tokio's clock is or was paused. Another thread would read the wrong time from a `MemoryStore`.
fn is_real_time() -> bool {
    let (before, now) = (Instant::now(), tokio::time::Instant::now().into_std());
    (before..=Instant::now()).contains(&now)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;
    use crate::backend::store::{Entry, KeyStore, RecordId, StoreError, Swap, Version, Write};

    /// Fails its first `failing` listings.
    struct Listings {
        failing: u32,
        made: AtomicU32,
    }

    impl KeyStore for Listings {
        async fn get(&self, _: RecordId) -> Result<Option<Entry>, StoreError> {
            unreachable!("a count only lists")
        }

        async fn swap(&self, _: RecordId, _: Option<Version>, _: Write<'_>) -> Result<Swap, StoreError> {
            unreachable!("a count only lists")
        }

        async fn list(&self, _: Option<RecordId>, _: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
            if self.made.fetch_add(1, Relaxed) < self.failing { Err(StoreError::new("down")) } else { Ok(Vec::new()) }
        }
    }

    async fn listings_in_an_hour(failing: u32) -> u32 {
        let store = Arc::new(Listings { failing, made: AtomicU32::new(0) });
        let policy = Idempotent::new("counted", Arc::clone(&store), |options| options).unwrap();
        let counting = keep_counting(SHORTEST_PAUSE, None, || vec![policy.clone()]);
        tokio::time::timeout(Duration::from_secs(3600), counting).await.unwrap_err();
        store.made.load(Relaxed)
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_count_backs_off_until_one_succeeds() {
        assert!((30..=62).contains(&listings_in_an_hour(u32::MAX).await));
        assert!((110..=240).contains(&listings_in_an_hour(3).await));
    }
}
