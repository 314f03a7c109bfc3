//! A transaction, or a savepoint in the caller's, that is safe to drop at any await.
//!
//! `sqlx::Transaction` is not: when its `begin` is dropped midway it rolls back twice, and the second
//! time undoes the caller's transaction, whose `commit` then returns `Ok`. The manager under it
//! cleans up exactly once, so this goes to the manager.

mod claim;
mod guard;
mod pooled;

use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use sqlx::{Connection, SqlStr};
use sqlx_core::transaction::{TransactionManager, commit_ansi_transaction_sql};
use tokio::sync::oneshot;
use tokio::task::coop::unconstrained;

pub(crate) use self::claim::Claim;
use self::pooled::Checkout;
#[cfg(feature = "postgres")]
pub(crate) use self::pooled::connection_permit;
pub(crate) use self::pooled::{Pooled, write_permit};
use super::dialect::{Dialect, Reply};
use super::failure::CommitError;
use crate::backend::key_store::STORE_WAIT;
use crate::backend::scheduler::Permit;

pub(crate) struct Session<H, DB: Dialect> {
    pub(crate) handle: Slot<H>,
    /// Something has failed, or has not been answered yet. A pool's connection is checked before it goes back.
    pub(crate) is_suspect: bool,
    /// How long that check waits for the answers that are due.
    pub(crate) patience: Duration,
    /// A function and not a trait, so that a handle's lifetimes never enter a proof of `Send`.
    link: fn(&mut H) -> &mut DB::Connection,
    checkout: Option<Checkout<H, DB>>,
    state: State,
    /// sqlx's count of open transactions, with this one.
    depth: usize,
    has_spare_savepoint: bool,
    is_guarded: bool,
    claim: Option<Claim>,
    /// Gets a message if a rollback finds that the body had not ended the transaction.
    pub(crate) settled: Option<oneshot::Sender<()>>,
    pub(crate) permit: Option<Permit>,
}

/// Empty only once the session is being dropped.
pub(crate) struct Slot<H>(Option<H>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Open,
    /// A commit failed or was dropped. sqlx then expects exactly one rollback.
    Committing,
}

impl<H, DB: Dialect> Session<H, DB> {
    pub(crate) fn new(handle: H, link: fn(&mut H) -> &mut DB::Connection) -> Self {
        Self {
            handle: Slot(Some(handle)),
            is_suspect: false,
            patience: STORE_WAIT,
            link,
            checkout: None,
            state: State::Closed,
            depth: 0,
            has_spare_savepoint: false,
            is_guarded: false,
            claim: None,
            settled: None,
            permit: None,
        }
    }

    pub(crate) fn connection(&mut self) -> &mut DB::Connection {
        (self.link)(&mut self.handle)
    }

    /// Without a `statement`, on SQLite this takes no lock, so a write must come next: one that follows
    /// a read fails at once, whatever the busy timeout.
    pub(crate) async fn begin(&mut self, statement: Option<&'static str>) -> sqlx::Result<()> {
        self.begin_with(statement.map(SqlStr::from_static)).await
    }

    pub(crate) async fn begin_with(&mut self, statement: Option<SqlStr>) -> sqlx::Result<()> {
        self.is_suspect = true;
        DB::TransactionManager::begin(self.connection(), statement).await?;
        (self.state, self.depth) = (State::Open, self.current_depth());
        Ok(())
    }

    /// Begins on a connection that the caller may have a transaction open on.
    pub(crate) async fn begin_borrowed(&mut self) -> sqlx::Result<()> {
        self.has_spare_savepoint = DB::prepare_borrowed(self.connection()).await?;
        self.begin(None).await
    }

    /// sqlx's count while the work has no transaction of its own open.
    fn top(&self) -> usize {
        self.depth + usize::from(self.is_guarded)
    }

    pub(crate) async fn commit(&mut self) -> Result<(), CommitError> {
        if self.current_depth() != self.top() {
            let problem = "a nested transaction was left open, or this one was ended from within";
            return Err(CommitError { cause: sqlx::Error::InvalidArgument(problem.into()), may_have_committed: false });
        }
        self.remove_guard();
        self.state = State::Committing;
        DB::TransactionManager::commit(self.connection()).await.map_err(CommitError::of::<DB>)?;
        (self.state, self.is_suspect) = (State::Closed, false);
        if !DB::IS_REMOTE {
            // The permit was for the write lock. One for the connection lasts until the pool has that back.
            self.permit = None;
        }
        if self.has_spare_savepoint {
            // If this fails, so will the caller's commit.
            let _ = self.release_savepoints(1).await;
        }
        Ok(())
    }

    /// Dropping only queues the rollback, and locks stay held until the connection is next used.
    /// True if the body had ended the transaction, and the record is now unknown.
    pub(crate) async fn roll_back(&mut self) -> bool {
        let lost = self.mark_if_lost().await;
        let was_ended_by_sqlx = !DB::DEPTH_LAGS && self.current_depth() < self.depth;
        let is_savepoint = self.state == State::Open && self.depth > 1;
        let depth_is_known = !DB::DEPTH_LAGS || self.connection().ping().await.is_ok();
        let was_guarded = self.is_guarded;
        let leaves_savepoint = self.queue_rollback(depth_is_known) && is_savepoint && !was_guarded;
        if !leaves_savepoint || self.release_savepoints(1 + usize::from(self.has_spare_savepoint)).await.is_err() {
            let _ = self.connection().ping().await;
        }
        if is_savepoint && DB::DEPTH_LAGS && self.current_depth() == 0 {
            let _ = self.count_callers_levels_again().await;
        }
        let Some(claim) = lost else { return false };
        // The body may have begun another transaction, which took the first mark with it. In a savepoint,
        // that transaction is still open and the caller's is gone, unless sqlx rolled back only the savepoint.
        if is_savepoint && !was_ended_by_sqlx {
            let _ = DB::run(self.connection(), "ROLLBACK").await;
        }
        let _ = DB::mark_if_lost(self.connection(), &claim).await;
        true
    }

    /// Tells the queue that the caller did not stay for the answer.
    pub(crate) fn abandon_permit(&self) {
        self.permit.iter().for_each(Permit::abandon);
    }

    /// Whether the transaction is its own, and no savepoint in the caller's.
    pub(crate) fn is_outermost(&self) -> bool {
        self.depth == 1
    }

    /// Left in place they would nest ever deeper, and on PostgreSQL each would hold a lock.
    async fn release_savepoints(&mut self, count: usize) -> sqlx::Result<()> {
        for release in std::iter::repeat_n(self.depth, count).map(commit_ansi_transaction_sql) {
            DB::run(self.connection(), release).await?;
        }
        Ok(())
    }

    /// Goes by the depth where it can, because work in the session may have left a nested transaction
    /// open, or have rolled ours back. One more rollback would then undo the caller's.
    fn queue_rollback(&mut self, depth_is_known: bool) -> bool {
        let levels = match std::mem::replace(&mut self.state, State::Closed) {
            State::Closed => 0,
            State::Open if depth_is_known => (self.current_depth() + 1).saturating_sub(self.depth),
            State::Open | State::Committing => 1 + usize::from(self.is_guarded),
        };
        if std::mem::take(&mut self.is_guarded) {
            self.roll_back_guarded(levels);
        } else {
            (0..levels).for_each(|_| DB::TransactionManager::start_rollback(self.connection()));
        }
        levels > 0
    }

    fn current_depth(&mut self) -> usize {
        DB::TransactionManager::get_transaction_depth(self.connection())
    }
}

impl<H, DB: Dialect> Drop for Session<H, DB> {
    fn drop(&mut self) {
        if self.handle.0.is_some() {
            self.body_was_dropped();
        }
        if let Some(checkout) = self.checkout.take() {
            (checkout.end)(self, checkout);
        }
        if self.handle.0.is_some() {
            if let Some(claim) = self.claim.take() {
                DB::send_mark_if_lost(self.connection(), &claim);
            }
            self.queue_rollback(!DB::DEPTH_LAGS);
        }
    }
}

impl<H> Deref for Slot<H> {
    type Target = H;

    fn deref(&self) -> &H {
        self.0.as_ref().expect("a session has its connection")
    }
}

impl<H> DerefMut for Slot<H> {
    fn deref_mut(&mut self) -> &mut H {
        self.0.as_mut().expect("a session has its connection")
    }
}

/// Sends a statement and reads no answer. On SQLite one poll puts it in the queue of the connection's thread,
/// which ignores a failure. On PostgreSQL one poll sends it, unless an earlier statement is still unanswered.
pub(super) fn hand_over<T>(statement: Reply<'_, T>) {
    let _ = pin!(unconstrained(statement)).poll(&mut Context::from_waker(Waker::noop()));
}
