//! A `RedisStore`'s one connection, which is replaced when it closes, goes silent or leads to a replica.
//!
//! One dial runs at a time, and all who wait share its result. It is a task of its own, so that a caller
//! who leaves does not make the next one dial again.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{FromRedisValue, ScriptInvocation};
use tokio::sync::watch;
use tokio::time::{sleep_until, timeout};

use super::dialer::{Connection, Dialer};
use super::failure::{is_worth_resending, needs_new_connection, store_error};
use crate::backend::key_store::{STORE_WAIT, StoreError};
use crate::util::backoff::Backoff;
use crate::util::clock::Timestamp;

/// From the start of one dial to the start of the next.
const PAUSES: Backoff = Backoff { first: Duration::from_millis(25), longest: Duration::from_secs(1) };

/// Less than our caller waits, so that it learns that nothing was sent.
const DIAL_WAIT: Duration = STORE_WAIT.saturating_sub(Duration::from_secs(1));

type Dialed = Result<Arc<Connection>, Arc<dyn StdError + Send + Sync>>;

#[derive(Debug)]
pub(super) struct Link {
    dialer: Arc<Dialer>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The latest dial, which holds `None` while it runs. There is none after its connection has failed.
    dial: Option<watch::Receiver<Option<Dialed>>>,
    schedule: Schedule,
}

impl Link {
    pub(super) async fn open(dialer: Dialer) -> Result<Self, StoreError> {
        let connection = Arc::new(dialer.dial().await.map_err(StoreError::unwritten)?);
        let dial = Some(watch::channel(Some(Ok(connection))).1);
        let schedule = Schedule { latest: Timestamp::MIN, in_a_row: 0 };
        Ok(Self { dialer: Arc::new(dialer), state: Mutex::new(State { dial, schedule }) })
    }

    /// For a script that changes no record.
    pub(super) async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, StoreError> {
        self.send(script, &mut false).await
    }

    /// Sends up to two copies. The result is the last one's, and `may_have_written` tells of the other.
    pub(super) async fn send<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
        may_have_written: &mut bool,
    ) -> Result<T, StoreError> {
        let mut resent = false;
        loop {
            let connection = self.connection().await?;
            let error = match connection.invoke(script).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if needs_new_connection(&error) {
                self.retire(&connection);
            }
            if resent || !is_worth_resending(&error) {
                return Err(store_error(error));
            }
            *may_have_written = store_error(error).may_have_written();
            resent = true;
        }
    }

    async fn connection(&self) -> Result<Arc<Connection>, StoreError> {
        let mut dial = self.usable_dial();
        let ended = timeout(DIAL_WAIT, dial.wait_for(Option::is_some)).await;
        let dialed = ended.ok().and_then(|dialed| dialed.ok()?.clone());
        dialed
            .ok_or_else(|| StoreError::unwritten("there is no connection to Redis yet"))?
            .map_err(StoreError::unwritten)
    }

    /// The dial that runs or has given a live connection, or else a new one.
    fn usable_dial(&self) -> watch::Receiver<Option<Dialed>> {
        let (mut state, now) = (self.state.lock(), Timestamp::now());
        let usable = state.dial.as_ref().filter(|dial| match &*dial.borrow() {
            Some(dialed) => dialed.as_ref().is_ok_and(|connection| !connection.is_silent(now)),
            // Its task is gone if its runtime has ended.
            None => dial.has_changed().is_ok(),
        });
        if let Some(dial) = usable {
            return dial.clone();
        }
        let (result, dial) = watch::channel(None);
        let (dialer, start) = (Arc::clone(&self.dialer), state.schedule.next(now));
        tokio::spawn(async move {
            sleep_until(start.instant()).await;
            result.send_replace(Some(dialer.redial().await.map(Arc::new).map_err(Arc::from)));
        });
        state.dial.insert(dial).clone()
    }

    fn retire(&self, failed: &Arc<Connection>) {
        let mut state = self.state.lock();
        state.dial.take_if(|dial| matches!(&*dial.borrow(), Some(Ok(current)) if Arc::ptr_eq(current, failed)));
    }
}

/// Spaces all dials and not only failed ones, as a server may accept each connection and then drop it.
#[derive(Debug)]
struct Schedule {
    latest: Timestamp,
    in_a_row: u32,
}

impl Schedule {
    /// When a dial that is wanted `now` starts.
    fn next(&mut self, now: Timestamp) -> Timestamp {
        let was_quiet = now.since(self.latest) > 2 * PAUSES.longest;
        self.in_a_row = if was_quiet { 0 } else { self.in_a_row.saturating_add(1) };
        self.latest = now.max(self.latest + PAUSES.jittered(self.in_a_row));
        self.latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dials_back_off_to_about_one_a_second_and_start_afresh_after_a_quiet_time() {
        let (mut schedule, start) = (Schedule { latest: Timestamp::MIN, in_a_row: 0 }, Timestamp(1 << 40));
        assert_eq!(schedule.next(start), start);
        let (mut now, mut dials) = (start, 0);
        while now.since(start) < Duration::from_secs(100) {
            let next = schedule.next(now);
            assert!(next.since(now) <= Duration::from_secs(1));
            (now, dials) = (next, dials + 1);
        }
        assert!((100..=206).contains(&dials), "{dials}");

        now = now + Duration::from_secs(3);
        assert_eq!(schedule.next(now), now);
        assert!(schedule.next(now).since(now) <= PAUSES.first);
    }
}
