//! One member's way to its fleet, and how well that answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::backend::Backend;
use crate::telemetry::{Event, Reporter};
use crate::util::clock::Timestamp;

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) reporter: Reporter,
    /// Whether the latest heartbeat was answered in time. `None` before the first.
    pub(super) is_reached: watch::Sender<Option<bool>>,
    pub(super) requests: AtomicU64,
    /// When a request last got no answer in its whole time.
    pub(super) timed_out_at: AtomicU64,
    pub(super) health: Mutex<Health>,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    /// The keys that go on without the fleet.
    pub(super) alone: usize,
    /// Since when there has been one.
    pub(super) lost_at: Option<Timestamp>,
    pub(super) losses: u64,
    pub(super) last_error: Option<String>,
}

impl Connection {
    pub(super) fn new(backend: Arc<dyn Backend>, reporter: Reporter) -> Self {
        let (is_reached, requests, health) = (watch::Sender::new(None), 0.into(), Mutex::default());
        Self { backend, reporter, is_reached, requests, timed_out_at: 0.into(), health }
    }

    pub(super) fn count_request(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    pub(super) fn note_error(&self, error: String) {
        self.health.lock().last_error = Some(error);
    }

    /// One more key goes on alone. Only the first is an event.
    pub(super) fn key_lost(&self, now: Timestamp) {
        let mut health = self.health.lock();
        health.alone += 1;
        if health.alone == 1 {
            (health.lost_at, health.losses) = (Some(now), health.losses + 1);
            let error = health.last_error.clone();
            drop(health);
            self.reporter.emit_with(Event::FleetLost, error.as_deref());
        }
    }

    pub(super) fn key_rejoined(&self, now: Timestamp) {
        let mut health = self.health.lock();
        health.alone -= 1;
        let is_last = health.alone == 0;
        if let Some(lost_at) = health.lost_at.take_if(|_| is_last) {
            drop(health);
            self.reporter.emit(Event::FleetRejoined { after: now.since(lost_at) });
        }
    }
}
