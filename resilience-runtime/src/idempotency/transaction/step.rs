//! A step whose database writes commit together with its checkpoint.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use super::claim::{Begun, Source, Transaction};
use super::step_mark::StepMark;
use crate::backend::key_store::RecordId;
use crate::backend::sql::{Checkout, Driver, PoolOf, Session};
use crate::error::{Error, ErrorKind};
use crate::idempotency::encoding::{Codec, Comparable, Payload};
use crate::idempotency::options::LeaseSettings;
use crate::idempotency::protocol::code::StepSite;
use crate::idempotency::protocol::lease::Lease;
use crate::idempotency::protocol::machine::resume_window;
use crate::idempotency::protocol::request::Request;
use crate::idempotency::workflow::UnknownCause;
use crate::idempotency::workflow::operation::{Operation, Step};
use crate::util::canonical::hash_lists;

/// Part of the id of a step's row.
pub(super) const STEP_ROW: &[u8] = b"step";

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
pub struct StepConnection<D: Driver>(OwnedMutexGuard<Session<D::Connection>>);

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
    #[track_caller]
    pub fn transaction_step<D, T, F, Via>(
        &self,
        label: &str,
        pool: &impl PoolOf<D, Via>,
        work: impl FnOnce(StepConnection<D>) -> F,
    ) -> impl Future<Output = Result<T, E>>
    where
        D: Driver,
        T: Serialize + DeserializeOwned + Comparable,
        F: IntoFuture<Output = Result<T, E>>,
    {
        self.transaction_step_with(Codec::comparable(), Some(Location::caller()), label, pool, work)
    }

    /// What the attribute makes of `op.transaction_step(..)`.
    #[doc(hidden)]
    pub fn transaction_step_with<D: Driver, T, F: IntoFuture<Output = Result<T, E>>, Via>(
        &self,
        values: Codec<T>,
        site: StepSite,
        label: &str,
        pool: &impl PoolOf<D, Via>,
        work: impl FnOnce(StepConnection<D>) -> F,
    ) -> impl Future<Output = Result<T, E>> {
        let pool = pool.handle();
        async move {
            self.use_label(label).map_err(self.convert)?;
            self.keep_to_path(label, site).await.map_err(self.convert)?;
            self.run_labelled_transaction(values, label, &pool, work, false).await
        }
    }

    /// Runs a step whose label has been reserved.
    pub(super) async fn run_labelled_transaction<D: Driver, T, F: IntoFuture<Output = Result<T, E>>>(
        &self,
        values: Codec<T>,
        label: &str,
        pool: &D::Pool,
        work: impl FnOnce(StepConnection<D>) -> F,
        has_undo: bool,
    ) -> Result<T, E> {
        let mut step = match self.begin_step(label).await.map_err(self.convert)? {
            Step::Recorded(recorded) => return self.replay_step(recorded, values).await,
            Step::Due(step) => step,
        };
        let lease = step.lease;
        let mut transaction = match self.claim_row::<D>(lease, STEP_ROW, label, pool).await {
            Ok(Begun::Claimed(transaction)) => transaction,
            Ok(Begun::Recorded(Payload::Failure(_))) => {
                let reason = &"another call has taken over, and is undoing the operation";
                return Err((self.convert)(self.refuse(ErrorKind::InProgress, reason)));
            }
            Ok(Begun::Recorded(recorded)) => {
                step.finish(recorded.clone()).await;
                return self.replay_step(recorded, values).await;
            }
            Err(error) => {
                (step.may_have_effect, step.failure) = (is_unknown(&error), Some(UnknownCause::TransactionInDoubt));
                return Err((self.convert)(error));
            }
        };
        // Until we have seen how the transaction ended. A released operation would forget this step's row.
        step.may_have_effect = true;
        let (rolled_back, pending) = oneshot::channel();
        lease.state.lock().step_transactions.push((label.to_owned(), pending));
        transaction.session.state.rolled_back = Some(rolled_back);
        match self.commit_with(transaction, work, |value| values.encode(value)).await {
            Ok((value, recorded)) => {
                step.finish(recorded).await;
                Ok(value)
            }
            Err((error, Uncommitted::WorkFailed)) => {
                step.may_have_effect = false;
                // A stalled owner may yet commit its own try, so the saga must still look at the row.
                let keeps_doubt = has_undo && lease.state.lock().journal.was_in_doubt(label);
                Err(if keeps_doubt { error } else { self.fail_step(step, error).await })
            }
            Err((error, Uncommitted::Refused)) => {
                step.may_have_effect = false;
                Err(error)
            }
            Err((error, Uncommitted::InDoubt)) => {
                step.failure = Some(UnknownCause::TransactionInDoubt);
                Err(error)
            }
        }
    }

    /// Begins a transaction that holds the row of `label`, which a later use of the same key does not share.
    pub(super) async fn claim_row<D: Driver>(
        &self,
        lease: &Lease,
        kind: &[u8],
        label: &str,
        pool: &D::Pool,
    ) -> Result<Begun<'_, D::Connection>, Error> {
        let (request, mark) = {
            let open = &lease.state.lock().journal.open;
            let id = RecordId(hash_lists([[kind, &lease.id.0, &open.generation, label.as_bytes()]]));
            (Request::without_input(open.identity.clone(), id), StepMark::new(id, open.first_claim))
        };
        // The operation's record may not hear of this step, so the row must last for as long as that can resume.
        let settings = LeaseSettings { ttl: resume_window(lease.settings) * 2, ..lease.settings };
        let source = Source::Pool(Checkout::for_body::<D>(pool));
        let begun = Transaction::begin(&self.policy, &request, source, settings, Some(mark)).await;
        begun.map_err(|error| error.after_running(true))
    }

    /// Runs `work` in `transaction`, and commits it with what `encode` makes of its value.
    pub(super) async fn commit_with<D: Driver, T, F: IntoFuture<Output = Result<T, E>>>(
        &self,
        mut transaction: Transaction<'_, D::Connection>,
        work: impl FnOnce(StepConnection<D>) -> F,
        encode: impl FnOnce(&T) -> Payload,
    ) -> Result<(T, Payload), (E, Uncommitted)> {
        let session = Arc::new(Mutex::new(transaction.session));
        let result = work(StepConnection(Arc::clone(&session).lock_owned().await)).await;
        let Some(session) = Arc::into_inner(session) else {
            let kept = &"a step kept its connection after it returned, so nothing was committed";
            let error = result.err().unwrap_or_else(|| (self.convert)(self.refuse(ErrorKind::Config, kept)));
            return Err((error, Uncommitted::InDoubt));
        };
        transaction.session = session.into_inner();
        let value = match result {
            Ok(value) => value,
            Err(error) => {
                let was_lost = transaction.roll_back().await;
                return Err((error, if was_lost { Uncommitted::InDoubt } else { Uncommitted::WorkFailed }));
            }
        };
        let recorded = encode(&value);
        match transaction.commit(&recorded, false).await {
            Ok(()) => Ok((value, recorded)),
            Err(error) => {
                let how = if is_unknown(&error) { Uncommitted::InDoubt } else { Uncommitted::Refused };
                Err(((self.convert)(error.after_running(true)), how))
            }
        }
    }
}

/// Why a step's transaction is not known to have committed.
pub(super) enum Uncommitted {
    /// It was rolled back, after an error of its work.
    WorkFailed,
    /// The database would not commit it.
    Refused,
    InDoubt,
}

pub(super) fn is_unknown(error: &Error) -> bool {
    error.kind() == ErrorKind::OutcomeUnknown
}

impl<D: Driver> Deref for StepConnection<D> {
    type Target = <D::Connection as Deref>::Target;

    fn deref(&self) -> &Self::Target {
        self.0.handle()
    }
}

impl<D: Driver> DerefMut for StepConnection<D> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0.handle_mut()
    }
}

impl<D: Driver> fmt::Debug for StepConnection<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepConnection").finish_non_exhaustive()
    }
}
