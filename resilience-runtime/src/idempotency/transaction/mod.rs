//! A claim, a body's writes and their outcome, in one SQL transaction.
//!
//! The outcome is written over the claim just before the commit. If the claim is gone by then, the transaction
//! ended under the body, and nothing more is committed.

mod attempt;
mod saga_step;
mod step;
mod step_mark;

use std::sync::Arc;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Connection, Pool};

pub use self::step::StepConnection;
use self::step_mark::StepMark;
use super::encoding::Payload;
use super::options::LeaseSettings;
use super::policy::Idempotent;
use super::protocol::claim::{IN_PROGRESS, KEY_REUSED, MAX_RACES};
use super::protocol::machine::{self, Decision, Ending, Mode};
use super::protocol::record::Record;
use super::protocol::request::Request;
use super::single_flight::GroupMember;
use super::workflow::UnknownCause;
use super::workflow::operation::Operation;
use crate::backend::key_store::{Entry, OwnedWrite, RecordId, STORE_WAIT, Swap, Version, Write};
use crate::backend::sql::{CommitError, Dialect, LockWait, Resource, Session, bounded, is_stale, stayed_busy};
use crate::context::remaining;
use crate::error::{Error, ErrorKind};
use crate::telemetry::Event;
use crate::util::canonical::hash_lists;
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// Where a transaction gets its connection.
pub struct ConnectionSource<'p, H, DB: Dialect>(Origin<'p, H, DB>, Option<StepMark>);

enum Origin<'p, H, DB: Dialect> {
    Pool(&'p Pool<DB>, fn(Session<PoolConnection<DB>, DB>) -> Session<H, DB>),
    Borrowed(H, fn(&mut H) -> &mut DB::Connection),
}

impl<'p, DB: Dialect> ConnectionSource<'p, PoolConnection<DB>, DB> {
    pub(crate) fn pool(pool: &'p Pool<DB>) -> Self {
        Self(Origin::Pool(pool, |session| session), None)
    }

    pub(crate) fn of_step(pool: &'p Pool<DB>, mark: StepMark) -> Self {
        Self(Self::pool(pool).0, Some(mark))
    }
}

impl<H, DB: Dialect> ConnectionSource<'_, H, DB> {
    pub(crate) fn borrowed(handle: H, link: fn(&mut H) -> &mut DB::Connection) -> Self {
        Self(Origin::Borrowed(handle, link), None)
    }
}

#[allow(clippy::large_enum_variant, reason = "it is matched as soon as it is made")]
pub(crate) enum Begun<'a, H, DB: Dialect> {
    Claimed(Transaction<'a, H, DB>),
    Recorded(Payload),
}

/// Holds the claim. Dropping it rolls everything back.
pub(crate) struct Transaction<'a, H, DB: Dialect> {
    pub(crate) session: Session<H, DB>,
    policy: &'a Idempotent,
    id: RecordId,
    request: Request,
    claim: Version,
    settings: LeaseSettings,
    /// Keeps this process's duplicates from taking a connection each, only to wait for our lock.
    turn: Option<Turn<'a, DB>>,
}

/// A call's turn among this process's duplicates on one database.
struct Turn<'a, DB: Dialect> {
    waiter: GroupMember<'a>,
    /// The duplicates know their database by the address of these options. A pool drops them when its password is
    /// rotated, so each waiter keeps them, or another database's options could get that address.
    _options: Arc<<DB::Connection as Connection>::Options>,
}

impl<'a, H, DB: Dialect> Transaction<'a, H, DB> {
    pub(crate) async fn begin(
        policy: &'a Idempotent,
        request: &Request,
        source: ConnectionSource<'_, H, DB>,
        settings: LeaseSettings,
    ) -> Result<Begun<'a, H, DB>, Error> {
        policy.check_backlog()?;
        let until = Timestamp::now() + policy.0.named.settings().max_wait;
        let id = request.id;
        let (session, turn) = match source.0 {
            Origin::Pool(pool, into_session) => {
                let turn = wait_for_turn(policy, pool, request, until).await?;
                if let Some(outcome) = turn.waiter.recorded() {
                    return Ok(Begun::Recorded(outcome));
                }
                wait_for_rollback(policy, id, until).await?;
                let session = Session::for_call(pool, until.since(Timestamp::now()).max(STORE_WAIT)).await;
                let session = session.map_err(|error| failed::<DB>(policy, error))?;
                (into_session(session), Some(turn))
            }
            Origin::Borrowed(handle, link) => {
                wait_for_rollback(policy, id, until).await?;
                (Session::new(handle, link), None)
            }
        };
        let mut transaction =
            Self { session, policy, id, request: request.clone(), claim: Version::fresh(), settings, turn };
        let mut lock_wait = until.since(Timestamp::now());
        if let (None, Some(left)) = (&transaction.turn, remaining()) {
            // A wait that outlived the call would end in an error on the caller's next statement.
            lock_wait = lock_wait.min(left / 2);
        }
        // If the call is dropped, closing the connection would not end the server's wait, and would add another.
        transaction.session.patience = lock_wait + STORE_WAIT;
        let claimed = bounded(lock_wait + STORE_WAIT, transaction.claim(request, lock_wait, source.1)).await;
        transaction.session.patience = STORE_WAIT;
        let Some(found) = claimed.unwrap_or_else(|error| Some(Err(transaction.failed(error)))) else {
            return Ok(Begun::Claimed(transaction));
        };
        if let Ok(outcome) = &found {
            transaction.share(outcome);
        }
        if transaction.roll_back_in_time().await.is_some() && found.is_ok() {
            transaction.session.is_suspect = false;
        }
        found.map(Begun::Recorded)
    }

    /// `None` once the claim is written.
    async fn claim(
        &mut self,
        request: &Request,
        lock_wait: Duration,
        step: Option<StepMark>,
    ) -> sqlx::Result<Option<Result<Payload, Error>>> {
        self.open_session().await?;
        let (policy, wait) = (self.policy, LockWait { limit: lock_wait, is_borrowed: self.turn.is_none() });
        let refuse = |kind, reason| Ok(Some(Err(policy.reporter().refuse(kind, reason))));
        let settings = self.settings;
        let write_of = |version, record: &Record| OwnedWrite {
            version,
            value: record.encode(),
            keep: machine::keep(record, settings),
            listed: record.is_listed(),
        };
        let mut found: Option<Entry> = None;
        for _ in 0..MAX_RACES {
            let standing = found.as_ref().filter(|entry| !step.is_some_and(|mark| mark.supersedes(entry.version)));
            let earlier = match machine::decide(standing, request, Mode::Refuse, self.settings) {
                Ok(Decision::Claim(earlier, _)) => earlier,
                Ok(Decision::Replay(outcome)) => return Ok(Some(Ok(outcome))),
                Ok(Decision::Wait) => break,
                Ok(Decision::KeyReused) => return refuse(ErrorKind::KeyReused, KEY_REUSED),
                Ok(Decision::Unknown(reason)) => return refuse(ErrorKind::OutcomeUnknown, reason),
                Err(reason) => return refuse(ErrorKind::Store, reason),
            };
            // Nobody else sees this, unless the body commits by itself. Then it stops a second run.
            let open = machine::claim(earlier, request, self.claim, self.settings);
            let (expected, claim) =
                (found.map(|entry| entry.version), write_of(self.claim, &Record::Open(open.clone())));
            match DB::swap(self.session.connection(), self.id, expected, claim.borrowed(), wait).await {
                Ok(Swap::Written { .. }) => {
                    let mut if_lost = write_of(
                        Version::fresh(),
                        &machine::end(&open, None, Ending::Unknown(UnknownCause::TransactionInDoubt)),
                    );
                    if let Some(mark) = step {
                        (if_lost.version, if_lost.listed) = (mark.version(), false);
                    }
                    self.session.watch(self.id, expected, if_lost).await?;
                    return Ok(None);
                }
                Ok(Swap::Conflict(current)) => found = current,
                // A duplicate has committed since the snapshot was taken, and only a new one shows its record.
                Err(error) if is_stale(&error) && self.session.is_outermost() => {
                    self.session.roll_back().await;
                    self.open_session().await?;
                    found = None;
                }
                Err(error) => return Err(error),
            }
        }
        refuse(ErrorKind::InProgress, IN_PROGRESS)
    }

    async fn open_session(&mut self) -> sqlx::Result<()> {
        if self.turn.is_none() { self.session.begin_borrowed().await } else { self.session.begin(None).await }
    }

    pub(crate) fn operation<E>(&self, convert: fn(Error) -> E) -> Operation<E> {
        Operation::new(self.policy, self.id, None, convert)
    }

    /// Lets [`record`](Self::record) undo the body's writes and keep the claim.
    pub(crate) async fn mark_body_start(&mut self) -> Result<(), Error> {
        let marked = bounded(STORE_WAIT, DB::run(self.session.connection(), "SAVEPOINT resilience_body")).await;
        marked.map_err(|error| self.failed(error))
    }

    /// Writes the outcome. This also finds out whether an error that the body swallowed has ended the
    /// transaction, whose commit would then raise none. After a failure, the transaction is rolled back.
    pub(crate) async fn record(&mut self, outcome: &Payload, undo_body: bool) -> Result<(), Error> {
        outcome.loss().inspect(|reason| self.policy.reporter().emit(Event::RecordTrouble { reason }));
        let value = self.request.completed(outcome.clone()).encode();
        let write = Write { version: Version::fresh(), value: &value, keep: self.settings.ttl, listed: false };
        let (connection, id, claim) = (self.session.connection(), self.id, self.claim);
        let recording = async move {
            if undo_body {
                DB::run(connection, "ROLLBACK TO SAVEPOINT resilience_body").await?;
            }
            DB::replace_own(connection, id, claim, write).await
        };
        let recorded = bounded(STORE_WAIT, recording).await;
        if matches!(recorded, Ok(true)) {
            self.session.stop_watching();
            return Ok(());
        }
        let reporter = self.policy.reporter();
        Err(match (self.roll_back().await, recorded) {
            (true, _) => {
                let reason = &"the transaction was ended from within, and the body's later writes may have committed";
                reporter.refuse(ErrorKind::OutcomeUnknown, reason)
            }
            // Not `Store`, which a retry takes: the body would only do it again.
            (false, Ok(_)) => {
                let reason = &"the body's transaction was rolled back from within, and its outcome was not recorded";
                reporter.refuse(ErrorKind::Config, reason)
            }
            (false, Err(error)) => {
                let reason = &"the transaction failed before its outcome was recorded, so nothing was committed";
                reporter.refuse(ErrorKind::Store, reason).with_source(error)
            }
        })
    }

    pub(crate) async fn commit(&mut self, outcome: &Payload) -> Result<(), Error> {
        match within(STORE_WAIT, Box::pin(self.session.commit())).await {
            Some(Ok(())) => {
                self.share(outcome);
                Ok(())
            }
            Some(Err(CommitError { cause, may_have_committed: false })) => {
                Err(self.policy.reporter().refuse(ErrorKind::Store, &"the commit was refused").with_source(cause))
            }
            Some(Err(CommitError { cause, .. })) => Err(self.commit_unanswered().with_source(cause)),
            None => Err(self.commit_unanswered()),
        }
    }

    pub(crate) async fn record_and_commit(&mut self, outcome: &Payload) -> Result<(), Error> {
        self.record(outcome, false).await?;
        self.commit(outcome).await
    }

    pub(crate) fn commit_unanswered(&self) -> Error {
        let reason = &"the commit got no answer: call again with the same key to learn whether it happened";
        self.policy.reporter().refuse(ErrorKind::OutcomeUnknown, reason)
    }

    /// True if the body had ended the transaction, and the record is now unknown.
    pub(crate) async fn roll_back(&mut self) -> bool {
        let was_lost = self.roll_back_in_time().await == Some(true);
        if was_lost {
            self.policy.reporter().emit(Event::OutcomeUnknown);
        }
        was_lost
    }

    async fn roll_back_in_time(&mut self) -> Option<bool> {
        within(STORE_WAIT, Box::pin(self.session.roll_back())).await
    }

    fn share(&self, outcome: &Payload) {
        self.turn.iter().for_each(|turn| turn.waiter.share(outcome));
    }

    fn failed(&self, error: sqlx::Error) -> Error {
        failed::<DB>(self.policy, error)
    }
}

fn failed<DB: Dialect>(policy: &Idempotent, error: sqlx::Error) -> Error {
    if stayed_busy(&error) || DB::is_lock_timeout(&error) {
        policy.reporter().refuse(ErrorKind::InProgress, IN_PROGRESS).with_source(error)
    } else {
        policy.store_failed(error.into())
    }
}

/// The rollback of a call that was dropped goes on in the background, and may yet make the record unknown.
async fn wait_for_rollback(policy: &Idempotent, id: RecordId, until: Timestamp) -> Result<(), Error> {
    let rolled_back = Resource::Record(id).wait_until_free(until.since(Timestamp::now())).await;
    rolled_back.then_some(()).ok_or_else(|| policy.reporter().refuse(ErrorKind::InProgress, IN_PROGRESS))
}

async fn wait_for_turn<'a, DB: Dialect>(
    policy: &'a Idempotent,
    pool: &Pool<DB>,
    request: &Request,
    until: Timestamp,
) -> Result<Turn<'a, DB>, Error> {
    // One function can serve several databases, and the same key in two of them is two operations.
    let options = pool.connect_options();
    let database = Arc::as_ptr(&options).addr().to_be_bytes();
    if let Some(mut waiter) = policy.0.single_flight.join(
        RecordId(hash_lists([[&request.id.0[..], &database]])),
        request.stored_digest(),
        until,
    ) && waiter.take_turn().await
    {
        return Ok(Turn { waiter, _options: options });
    }
    Err(policy.reporter().refuse(ErrorKind::InProgress, IN_PROGRESS))
}
