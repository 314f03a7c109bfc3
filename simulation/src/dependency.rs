//! A healthy server: a number of workers behind an unbounded first-come queue.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

pub(crate) const WORKERS: usize = 20;
const MEAN_WORK_MILLIS: f64 = 400.0;

/// Calls a second.
#[expect(clippy::cast_precision_loss, reason = "a small constant")]
pub(crate) const CAPACITY: f64 = WORKERS as f64 * 1000.0 / MEAN_WORK_MILLIS;

/// How long a worker needs for a call. The mean is the same for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bodies {
    /// Always the mean.
    Constant,
    /// Log-normal, with the 99th percentile at four times the median.
    LongTailed,
    /// One in five takes 160 times as long as the others, as a cache's miss may.
    Mixed,
}

impl Bodies {
    pub(crate) fn draw(self, rng: &mut fastrand::Rng) -> Duration {
        self.draw_around(MEAN_WORK_MILLIS, rng)
    }

    pub(crate) fn draw_around(self, mean_millis: f64, rng: &mut fastrand::Rng) -> Duration {
        const SIGMA: f64 = 0.6;
        let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
        let factor = match self {
            Self::Constant => 1.0,
            Self::LongTailed => (SIGMA * normal - SIGMA * SIGMA / 2.0).exp(),
            Self::Mixed => (if rng.f64() < 0.2 { 160.0 } else { 1.0 }) / 32.8,
        };
        Duration::from_secs_f64((mean_millis * factor).round() / 1000.0)
    }
}

/// What the server does with a call whose client has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HangUps {
    /// It does the work all the same.
    Ignored,
    /// It frees the worker, or the place in its queue, at once.
    Honoured,
}

#[derive(Debug)]
pub(crate) struct Dependency {
    workers: Arc<Workers>,
    hang_ups: HangUps,
}

#[derive(Debug)]
struct Workers {
    idle: Semaphore,
    /// So many leave when they have finished their call.
    leaving: AtomicUsize,
}

struct Busy<'a>(&'a Workers, Option<SemaphorePermit<'a>>);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let leaves = self.0.leaving.fetch_update(Relaxed, Relaxed, |leaving| leaving.checked_sub(1)).is_ok();
        if let Some(permit) = self.1.take_if(|_| leaves) {
            permit.forget();
        }
    }
}

impl Dependency {
    pub(crate) fn new(workers: usize, hang_ups: HangUps) -> Self {
        Self { workers: Arc::new(Workers { idle: Semaphore::new(workers), leaving: 0.into() }), hang_ups }
    }

    pub(crate) fn resize(&self, from: usize, to: usize) {
        let (Workers { idle, leaving }, fewer) = (&*self.workers, from.saturating_sub(to));
        idle.add_permits(to.saturating_sub(from));
        leaving.fetch_add(fewer - idle.forget_permits(fewer), Relaxed);
    }

    pub(crate) async fn serve(&self, work: Duration) {
        let workers = Arc::clone(&self.workers);
        let job = async move {
            let _worker = Busy(&workers, workers.idle.acquire().await.ok());
            sleep(work).await;
        };
        match self.hang_ups {
            HangUps::Ignored => tokio::spawn(job).await.expect("jobs do not panic"),
            HangUps::Honoured => job.await,
        }
    }
}
