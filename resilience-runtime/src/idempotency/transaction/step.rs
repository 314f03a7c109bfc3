//! A step whose database writes commit together with its checkpoint.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Pool;
use sqlx::pool::PoolConnection;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use super::step_mark::StepMark;
use super::{Begun, ConnectionSource, Transaction};
use crate::backend::key_store::RecordId;
use crate::backend::sql::{Dialect, Session};
use crate::error::{Error, ErrorKind};
use crate::idempotency::encoding::{Codec, Comparable};
use crate::idempotency::protocol::lease::Lease;
use crate::idempotency::protocol::machine::{KEEP_UNFINISHED, LeaseSettings};
use crate::idempotency::protocol::request::Request;
use crate::idempotency::workflow::operation::{Operation, Step};
use crate::policy::Policy;
use crate::util::canonical::hash_lists;

/// The connection of [`Operation::transaction_step`]. Run queries on `&mut *tx`.
///
/// It is owned, and not borrowed, so that the step's future stays `Send`.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// async fn place(mut tx: resilience::StepConnection<sqlx::Sqlite>) -> sqlx::Result<i64> {
///     sqlx::query_scalar("INSERT INTO orders DEFAULT VALUES RETURNING rowid").fetch_one(&mut *tx).await
/// }
/// ```
pub struct StepConnection<DB: Dialect>(OwnedMutexGuard<Session<PoolConnection<DB>, DB>>);

impl<E> Operation<E> {
    /// A [step](Self::step) whose writes on `tx` happen exactly once: they commit together with a record
    /// of the step's value, in the table that a store has made in `pool`'s database.
    ///
    /// The function's own key store can be that one or any other.
    ///
    /// # Errors
    /// Those of [`step`](Self::step), after a rollback. `OutcomeUnknown` if the commit got no answer: the
    /// next attempt then finds out. Also if the transaction ended under `work`: the step then runs again only
    /// once the operation's record is released.
    ///
    /// # Cancellation
    /// Dropping this rolls the writes back, unless the commit was sent.
    pub async fn transaction_step<DB, T, F>(
        &self,
        label: &str,
        pool: &Pool<DB>,
        work: impl FnOnce(StepConnection<DB>) -> F,
    ) -> Result<T, E>
    where
        DB: Dialect,
        T: Serialize + DeserializeOwned + Comparable,
        F: IntoFuture<Output = Result<T, E>>,
    {
        self.run_transaction_step(Codec::comparable(), label, pool, work).await
    }

    pub(crate) async fn run_transaction_step<DB: Dialect, T, F: IntoFuture<Output = Result<T, E>>>(
        &self,
        values: Codec<T>,
        label: &str,
        pool: &Pool<DB>,
        work: impl FnOnce(StepConnection<DB>) -> F,
    ) -> Result<T, E> {
        let fail = |error: Error| (self.convert)(error.after_running(true));
        let lease = match self.begin_step(label).await.map_err(fail)? {
            Step::Recorded(recorded) => return self.replay_step(recorded, values).await,
            Step::Due(lease) => lease,
        };
        // The row must outlive the operation's record, which may not hear of this step.
        let settings = LeaseSettings { ttl: KEEP_UNFINISHED.max(lease.settings.ttl) * 2, ..lease.settings };
        let request = step_request(lease, label);
        let mark = StepMark::new(request.id, lease.state.lock().open.first_claim);
        let begun = Transaction::begin(&self.policy, &request, ConnectionSource::of_step(pool, mark), settings).await;
        let is_unknown = |error: &Error| error.kind() == ErrorKind::OutcomeUnknown;
        lease.state.lock().steps_in_doubt += usize::from(begun.as_ref().is_err_and(is_unknown));
        let value = match begun.map_err(fail)? {
            Begun::Recorded(recorded) => {
                let value = recorded.value(values);
                lease.add_step(label, recorded);
                value.map_err(|reason| fail(self.policy.reporter().refuse(ErrorKind::Store, reason)))?
            }
            Begun::Claimed(mut transaction) => {
                // Until we have seen how the transaction ended. A released operation would forget this step's row.
                let (settled, pending) = oneshot::channel();
                lease.state.lock().step_transactions.push(pending);
                transaction.session.settled = Some(settled);
                let session = Arc::new(Mutex::new(transaction.session));
                let result = work(StepConnection(Arc::clone(&session).lock_owned().await)).await;
                let Some(session) = Arc::into_inner(session) else {
                    let kept = &"a step kept its connection after it returned, so nothing was committed";
                    return Err(result
                        .err()
                        .unwrap_or_else(|| fail(self.policy.reporter().refuse(ErrorKind::Config, kept))));
                };
                transaction.session = session.into_inner();
                let value = match result {
                    Ok(value) => value,
                    Err(error) => {
                        if transaction.roll_back().await {
                            return Err(error);
                        }
                        transaction.session.settle();
                        // On SQLite the checkpoint would wait for this transaction's turn.
                        drop(transaction);
                        return Err(self.fail_step(lease, label, error).await);
                    }
                };
                let recorded = values.encode(&value);
                let committed = async {
                    transaction.record(&recorded, false).await?;
                    transaction.commit(&recorded).await
                };
                let committed = committed.await;
                if committed.is_ok() {
                    lease.add_step(label, recorded);
                }
                if !committed.as_ref().is_err_and(is_unknown) {
                    transaction.session.settle();
                }
                committed.map_err(fail)?;
                value
            }
        };
        lease.checkpoint().await;
        Ok(value)
    }
}

/// A record for this step alone, which a later use of the same key does not share.
fn step_request(lease: &Lease, label: &str) -> Request {
    let open = &lease.state.lock().open;
    let id = RecordId(hash_lists([[&b"step"[..], &lease.id.0, &open.generation, label.as_bytes()]]));
    Request { identity: open.identity.clone(), id, fingerprint: None, input: None, types: None }
}

impl<DB: Dialect> Deref for StepConnection<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0.handle
    }
}

impl<DB: Dialect> DerefMut for StepConnection<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0.handle
    }
}

impl<DB: Dialect> fmt::Debug for StepConnection<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepConnection").finish_non_exhaustive()
    }
}
