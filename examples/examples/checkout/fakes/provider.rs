//! The workers of the one provider that runs the gateway, recommendations and menus. Each serves one call.
//! The other calls queue.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{Fakes, Fault};

const WORKERS: u32 = 10;
pub(crate) const WORKERS_LEFT: u32 = 3;
/// The workers divide these among them, so the number of workers can change between any two calls.
const PERMITS: u32 = WORKERS * WORKERS_LEFT;

pub(super) struct Provider {
    permits: Semaphore,
    /// Each call holds a clone, while it queues and while it is served.
    calls: Arc<()>,
}

impl Provider {
    pub(super) fn new() -> Self {
        Self { permits: Semaphore::new(PERMITS as usize), calls: Arc::default() }
    }
}

impl Fakes {
    /// Waits for a worker, which is busy until the result is dropped.
    pub(super) async fn provider_worker(&self) -> impl Sized {
        let workers = if self.has(Fault::FewWorkers) { WORKERS_LEFT } else { WORKERS };
        let call = Arc::clone(&self.provider.calls);
        let calls = Arc::strong_count(&call) - 1;
        {
            let mut seen = self.seen.lock();
            seen.provider_calls += 1;
            seen.calls_in_long_queue += usize::from(calls > 2 * workers as usize);
            seen.most_calls_at_once = seen.most_calls_at_once.max(calls);
        }
        (call, self.provider.permits.acquire_many(PERMITS / workers).await)
    }
}
