//! Keeps one relay's publishes in flight.

use std::collections::HashMap;
use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use sqlx::Pool;
use tokio::task::{self, JoinSet};
use tokio::time::sleep;
use tracing::Instrument;

use super::database::Database;
use super::publish::{Attempt, Failure, Publisher};
use super::queue::Topic;
use super::schedule::{Limits, Scheduler, Signal, Slot};
use super::turn::{self, Outcome};
use crate::util::clock::Timestamp;

/// How many rows a turn sorts from each end of a burst.
const BULK_SORT: usize = 500;

/// What a turn left in the table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Left {
    Nothing,
    /// Messages that wait for room, or for the end of their topic's pause.
    HeldBack,
    /// Work that another turn could do at once.
    Work,
}

/// The messages that one run of a relay holds: no more than its ceiling, running or waiting to be recorded.
pub(super) struct Flight<'a, DB: Database, E> {
    pool: &'a Pool<DB>,
    publisher: &'a Publisher<E>,
    scheduler: Scheduler,
    tasks: JoinSet<Result<(), Failure>>,
    attempts: HashMap<task::Id, (Attempt, Slot)>,
    outcomes: Vec<Outcome>,
    pub(super) published: u64,
    next_bulk_sort: Timestamp,
    /// No turn is taken for this long, whatever ends meanwhile.
    pub(super) rest: Duration,
}

impl<'a, DB: Database, E: fmt::Display + 'static> Flight<'a, DB, E> {
    pub(super) fn new(pool: &'a Pool<DB>, publisher: &'a Publisher<E>, limits: Limits) -> Self {
        let (tasks, attempts, outcomes) = Default::default();
        Self {
            pool,
            publisher,
            scheduler: Scheduler::new(limits),
            tasks,
            attempts,
            outcomes,
            published: 0,
            next_bulk_sort: Timestamp::MIN,
            rest: Duration::ZERO,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.outcomes.is_empty()
    }

    /// Lets the running publishes end, records them, and starts no other.
    pub(super) async fn land(&mut self) -> sqlx::Result<()> {
        while !self.is_empty() {
            let pause = if self.outcomes.is_empty() { Duration::MAX } else { Duration::ZERO };
            self.wait(pause, pin!(pending::<()>())).await;
            self.take_turn(false).await?;
        }
        Ok(())
    }

    /// Records the outcomes, and starts the publishes that there is room for.
    pub(super) async fn advance(&mut self) -> sqlx::Result<Left> {
        self.take_turn(true).await
    }

    async fn take_turn(&mut self, may_start: bool) -> sqlx::Result<Left> {
        let Self { pool, publisher, .. } = *self;
        let plan = self.scheduler.plan(Timestamp::now());
        let mut plan = if may_start { plan } else { plan.without_room() };
        // A stream moves by one message a turn, so sorting a burst gets only half the time of a relay that publishes.
        let is_bulk = self.is_empty() || Timestamp::now() >= self.next_bulk_sort;
        let sort_batch = if is_bulk { BULK_SORT } else { plan.room().clamp(1, BULK_SORT) };
        let turn = turn::take(pool, &mut self.outcomes, &mut plan, sort_batch, publisher.rules.lease()).await?;
        self.scheduler.last_served = plan.last_served();

        let now = Timestamp::now();
        if is_bulk && turn.has_more {
            self.next_bulk_sort = now + turn.rest + turn.sorting + turn.rest;
        }
        for row in turn.leased {
            let slot = self.scheduler.start(Topic::named(&row.topic), now);
            let (attempt, publishing) = publisher.start(row, turn.lease);
            self.attempts.insert(self.tasks.spawn(publishing.in_current_span()).id(), (attempt, slot));
        }
        self.rest = turn.rest;
        Ok(match (turn.has_more, turn.is_held_back) {
            (true, _) => Left::Work,
            (false, true) => Left::HeldBack,
            (false, false) => Left::Nothing,
        })
    }

    /// Until a publish ends, `pause` is over, or `stop` is ready, which gives `true`.
    pub(super) async fn wait(&mut self, pause: Duration, mut stop: Pin<&mut impl Future>) -> bool {
        let rest = std::mem::take(&mut self.rest);
        let (mut rested, mut paused) = (pin!(sleep(rest)), pin!(sleep(pause)));
        let mut has_news = pause.is_zero();
        poll_fn(|context| {
            while let Poll::Ready(Some(ended)) = self.tasks.poll_join_next_with_id(context) {
                self.note(ended);
                has_news = true;
            }
            if stop.as_mut().poll(context).is_ready() {
                return Poll::Ready(true);
            }
            let has_rested = rest.is_zero() || rested.as_mut().poll(context).is_ready();
            if has_rested && (has_news || paused.as_mut().poll(context).is_ready()) {
                return Poll::Ready(false);
            }
            Poll::Pending
        })
        .await
    }

    fn note(&mut self, ended: Result<(task::Id, Result<(), Failure>), task::JoinError>) {
        let task = ended.as_ref().map_or_else(task::JoinError::id, |(task, _)| *task);
        let Some((attempt, slot)) = self.attempts.remove(&task) else { return };
        let result = match ended {
            Ok((_, result)) => result,
            Err(_) => {
                Err(self.publisher.rules.failure(attempt.number, "panic", Signal::Refused, "the publisher panicked"))
            }
        };
        self.published += u64::from(result.is_ok());
        let signal = result.as_ref().map_or_else(|failure| failure.signal, |()| Signal::Accepted);
        self.scheduler.end(slot, signal, Timestamp::now());
        self.outcomes.push((attempt, result));
    }
}
