//! One key of a fleet as this process sees it: whether it is in contact, whether its task runs, and who waits for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::MAX_ASKING;
use super::connection::Connection;
use crate::util::clock::Timestamp;
use crate::util::digest::Digest;

/// After an outage a key stays on its own for as long again, within these bounds. The other members come back at about the
/// same time, and what they did meanwhile must be recorded before any of them takes what seems to be free.
const REJOIN: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(1500)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contact {
    Connected,
    /// The fleet answers again. Calls go on alone, and requests only record.
    Rejoining,
    /// Calls go on alone. A request may be lost or run late, so it must be one that is harmless then.
    Lost,
}

#[derive(Debug)]
pub(crate) struct SharedKey {
    pub(super) connection: Arc<Connection>,
    pub(super) name: String,
    is_alone: AtomicBool,
    /// Each [`Asked`] has a clone.
    asking: Arc<()>,
    pub(super) state: Mutex<State>,
    pub(super) woken: Notify,
}

#[derive(Debug, Default)]
pub(super) struct State {
    is_running: bool,
    /// Whether there may be work that the task has not looked at.
    is_woken: bool,
    lost_at: Option<Timestamp>,
    rejoin_at: Option<Timestamp>,
    /// Dropping these ends the waits for an answer, and for a flush.
    pub(super) askers: VecDeque<oneshot::Sender<()>>,
    pub(super) flushers: Vec<oneshot::Sender<()>>,
}

/// A call's wait for the next answer about a key. It also ends if the key goes on alone.
pub(crate) struct Asked {
    pub(crate) answer: oneshot::Receiver<()>,
    pub(crate) gives_up_at: Timestamp,
    _counted: Arc<()>,
}

impl SharedKey {
    pub(super) fn new(connection: &Arc<Connection>, name: String) -> Arc<Self> {
        let (connection, state) = (Arc::clone(connection), Mutex::default());
        Arc::new(Self { connection, name, is_alone: false.into(), asking: Arc::new(()), state, woken: Notify::new() })
    }

    /// A policy's key is `KIND:all:NAME`. The name comes last, so that none can pass for another's value.
    pub(crate) fn for_value(&self, value: Digest) -> Arc<Self> {
        let (kind, rest) = self.name.split_once(':').unwrap_or_default();
        let (above, name) = rest.split_once(':').unwrap_or_default();
        let above = if above == "all" { String::new() } else { format!("{above}.") };
        Self::new(&self.connection, format!("{kind}:{above}{:032x}:{name}", value.bits()))
    }

    /// A second key for the same instance: `PURPOSE.KIND:VALUE:NAME`.
    pub(crate) fn beside(&self, purpose: &str) -> Arc<Self> {
        Self::new(&self.connection, format!("{purpose}.{}", self.name))
    }

    /// Whether calls must decide without the fleet.
    #[inline]
    pub(crate) fn is_alone(&self) -> bool {
        self.is_alone.load(Relaxed)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.state.lock().is_running
    }

    /// `None` if the call must decide without the fleet. Otherwise the caller must wake the task.
    pub(crate) fn ask(&self, gives_up_at: Timestamp) -> Option<Asked> {
        let (mut state, (sender, answer)) = (self.state.lock(), oneshot::channel());
        (!self.is_alone() && state.askers.len() < MAX_ASKING).then(|| state.askers.push_back(sender))?;
        Some(Asked { answer, gives_up_at, _counted: Arc::clone(&self.asking) })
    }

    /// Ends the wait of the call that has waited longest, since what it asked for has come free in this process.
    pub(crate) fn release_one(&self) {
        let mut state = self.state.lock();
        let first = std::iter::from_fn(|| state.askers.pop_front()).find(|asker| !asker.is_closed());
        drop((state, first));
    }

    /// The calls that wait for an answer.
    pub(crate) fn unanswered(&self) -> usize {
        self.state.lock().askers.len()
    }

    /// Those, and the calls that have yet to act on theirs.
    pub(crate) fn asking(&self) -> usize {
        Arc::strong_count(&self.asking) - 1
    }

    /// Has the task report all that it can. The receiver is closed when it has, or has lost the fleet.
    pub(super) fn flush(&self) -> Option<oneshot::Receiver<()>> {
        let (mut state, (sender, flushed)) = (self.state.lock(), oneshot::channel());
        (state.is_running && state.contact() != Contact::Lost).then(|| state.flushers.push(sender))?;
        self.woken.notify_one();
        Some(flushed)
    }

    /// True if the caller must start the task.
    pub(super) fn wake(&self) -> bool {
        let mut state = self.state.lock();
        state.is_woken = true;
        let was_running = std::mem::replace(&mut state.is_running, true);
        drop(state);
        if was_running {
            self.woken.notify_one();
        }
        !was_running
    }

    /// The task is about to look for work. Also tells whether a flush waits.
    pub(super) fn begin_round(&self) -> (Contact, bool) {
        let mut state = self.state.lock();
        state.is_woken = false;
        (state.contact(), !state.flushers.is_empty())
    }

    /// False if the task must go on, as work has come since its round began.
    pub(super) fn try_stop(&self) -> bool {
        // With no task to find the fleet again, the next call must ask.
        self.rejoin(Timestamp::now());
        let mut state = self.state.lock();
        state.is_running = state.is_woken || !state.flushers.is_empty();
        !state.is_running
    }

    pub(super) fn stop(&self) {
        self.state.lock().is_running = false;
    }

    pub(super) fn note_answer(&self, now: Timestamp) {
        let mut state = self.state.lock();
        let Some(lost_at) = state.lost_at else { return };
        let rejoin_at = *state.rejoin_at.get_or_insert(now + now.since(lost_at).clamp(REJOIN[0], REJOIN[1]));
        drop(state);
        if now >= rejoin_at {
            self.rejoin(now);
        }
    }

    pub(super) fn lose(&self, now: Timestamp) {
        let mut state = self.state.lock();
        (state.lost_at, state.rejoin_at) = (state.lost_at.or(Some(now)), None);
        if !self.is_alone.swap(true, Relaxed) {
            drop(state);
            self.connection.key_lost(now);
        }
    }

    fn rejoin(&self, now: Timestamp) {
        let mut state = self.state.lock();
        (state.lost_at, state.rejoin_at) = (None, None);
        if self.is_alone.swap(false, Relaxed) {
            drop(state);
            self.connection.key_rejoined(now);
        }
    }
}

impl State {
    fn contact(&self) -> Contact {
        self.lost_at.map_or(Contact::Connected, |_| self.rejoin_at.map_or(Contact::Lost, |_| Contact::Rejoining))
    }
}

impl Drop for SharedKey {
    fn drop(&mut self) {
        self.rejoin(Timestamp::now());
    }
}
