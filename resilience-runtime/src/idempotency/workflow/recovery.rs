//! Finishes operations whose client never came back.
//!
//! A worker scans the store's unfinished records. It counts each try in the record, by compare-and-swap, before it
//! makes it. So one worker makes each try, and their number is bounded over all workers and crashes.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use super::recovering::only_for;
use crate::error::Error;
use crate::idempotency::encoding::decode_input;
use crate::idempotency::inspect::unfinished::Unfinished;
use crate::idempotency::policy::Idempotent;
use crate::policy::Policy;
use crate::registry::Registry;
use crate::telemetry::Event;
use crate::util::backoff::Backoff;
use crate::util::clock::scale;

/// The operations that one worker finishes at once.
const AT_ONCE: usize = 16;

const LONGEST_AFTER_FAILURE: Duration = Duration::from_secs(2);

const UNDECODABLE: &str = "kept input does not decode as the type that the recovery takes";

type Finishing = Pin<Box<dyn Future<Output = ()> + Send>>;
type Finish = Arc<dyn Fn(&[u8]) -> Option<Finishing> + Send + Sync>;

/// A worker that calls an idempotent function again, with the input that `keep_input` stored, for
/// operations that were left unknown or part done.
///
/// It leaves live leases alone, and any number of processes can run one.
///
/// ```
/// use resilience::{Idempotent, Recovery};
///
/// #[resilience::idempotent(name = "ship", key = order, scope = (), on_unknown = rerun, keep_input = order)]
/// async fn ship(order: u64) -> std::io::Result<()> {
///     Ok(())
/// }
///
/// // `shipments` is the registry's policy named "ship".
/// fn start_recovery(shipments: Idempotent) {
///     tokio::spawn(Recovery::new(shipments, ship).max_attempts(3).run());
/// }
/// ```
#[must_use = "call `run` or `run_once`"]
pub struct Recovery {
    policy: Idempotent,
    finish: Finish,
    after: Duration,
    max_attempts: u32,
}

impl Recovery {
    /// `finish` gets the kept input, as an owned type that serializes alike, and must call the function
    /// with it. Each call runs as a task of its own, in the registry that the worker runs in.
    pub fn new<I, F>(policy: Idempotent, finish: impl Fn(I) -> F + Send + Sync + 'static) -> Self
    where
        I: DeserializeOwned,
        F: Future + Send + 'static,
    {
        let finish: Finish = Arc::new(move |input| {
            let call = finish(decode_input(input).ok()?);
            Some(Box::pin(async move { drop(call.await) }))
        });
        Self { policy, finish, after: Duration::from_secs(60), max_attempts: 5 }
    }

    /// How long an operation is left to its client. It doubles with each recovery. Default: 1 minute.
    pub fn after(mut self, idle: Duration) -> Self {
        self.after = idle;
        self
    }

    /// How often to try one operation, over all workers, before leaving it to a person. Default: 5.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// Looks for abandoned operations for ever, about twice in every [`after`](Self::after).
    ///
    /// # Cancellation
    /// Dropping this drops the calls that it is making, which leaves them unknown.
    pub async fn run(self) {
        let (mut calls, mut failures) = (JoinSet::new(), 0_u32);
        let between_rounds = (self.after / 2).max(Duration::from_millis(100));
        let backoff = Backoff { first: between_rounds, longest: between_rounds.max(LONGEST_AFTER_FAILURE) };
        loop {
            // A failure of the store has been reported. No round waits for a call, which may hang.
            failures = self.start_all(&mut calls).await.map_or(failures.saturating_add(1), |_| 0);
            sleep(scale(backoff.after(failures), 0.5 + fastrand::f64())).await;
        }
    }

    /// Tries each operation that is abandoned now, and tells how many it tried.
    ///
    /// # Errors
    /// `Store` if the store fails, and `Config` if there is none.
    ///
    /// # Cancellation
    /// As [`run`](Self::run).
    pub async fn run_once(&self) -> Result<usize, Error> {
        let mut calls = JoinSet::new();
        let started = self.start_all(&mut calls).await;
        while calls.join_next().await.is_some() {}
        started
    }

    /// Each call takes its own operation up, so that those writes can share a commit. This waits only for them.
    async fn start_all(&self, calls: &mut JoinSet<()>) -> Result<usize, Error> {
        let (mut round, mut after) = (Round::default(), None);
        let (report, mut reports) = unbounded_channel::<Result<bool, Error>>();
        loop {
            let (page, next) = Unfinished::page(&self.policy, after).await?;
            for operation in page {
                if calls.len() >= AT_ONCE {
                    calls.join_next().await;
                }
                while let Ok(has_started) = reports.try_recv() {
                    round.count(has_started)?;
                }
                calls.spawn(Registry::current().scope(self.recover(operation, report.clone())).in_current_span());
            }
            if next.is_none() {
                break;
            }
            after = next;
        }
        drop(report);
        while let Some(has_started) = reports.recv().await {
            round.count(has_started)?;
        }
        round.failure.map_or(Ok(round.started), Err)
    }

    /// Tells `report` whether the operation is tried, before it is.
    fn recover(
        &self,
        operation: Unfinished,
        report: UnboundedSender<Result<bool, Error>>,
    ) -> impl Future<Output = ()> + Send + use<> {
        let (finish, after, max_attempts) = (Arc::clone(&self.finish), self.after, self.max_attempts);
        async move {
            let reporter = operation.policy.reporter();
            let call = operation.take_up(after, max_attempts).await.map(|taken| {
                let (attempt, input) = taken?;
                let call = finish(input);
                reporter.emit(match call {
                    Some(_) => Event::Recovering { attempt },
                    None => Event::RecordTrouble { reason: UNDECODABLE },
                });
                call
            });
            let _ = report.send(call.as_ref().map(Option::is_some).map_err(Error::clone));
            drop(report);
            if let Ok(Some(call)) = call {
                only_for(reporter.name(), operation.id, call).await;
            }
        }
    }
}

#[derive(Default)]
struct Round {
    started: usize,
    failures: usize,
    /// The latest.
    failure: Option<Error>,
}

impl Round {
    /// A few records that cannot be written must not hide those after them. More mean that the store is failing.
    fn count(&mut self, has_started: Result<bool, Error>) -> Result<(), Error> {
        match has_started {
            Ok(has_started) => self.started += usize::from(has_started),
            Err(error) if self.failures + 1 >= AT_ONCE => return Err(error),
            Err(error) => (self.failures, self.failure) = (self.failures + 1, Some(error)),
        }
        Ok(())
    }
}

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recovery")
            .field("name", &self.policy.reporter().name())
            .field("after", &self.after)
            .field("max_attempts", &self.max_attempts)
            .finish_non_exhaustive()
    }
}
