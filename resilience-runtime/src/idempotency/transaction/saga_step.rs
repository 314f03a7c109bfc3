//! A saga's step whose writes, and whose undo's writes, each commit at most once.
//!
//! The step's row tells whether it committed. If it did not, the undo commits a fence in that row, and so a stalled
//! owner cannot commit the step afterwards.

use std::panic::Location;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::claim::Begun;
use super::step::{STEP_ROW, StepConnection, Uncommitted, is_unknown};
use crate::backend::sql::{Driver, PoolOf};
use crate::error::Error;
use crate::idempotency::encoding::{Codec, Comparable, Payload};
use crate::idempotency::protocol::code::StepSite;
use crate::idempotency::workflow::saga::{Undo, UndoFuture};
use crate::idempotency::workflow::{Operation, Saga, UnknownCause};

/// Part of the id of an undo's row.
const UNDO_ROW: &[u8] = b"undo";

impl<'a, E: Send + 'a> Saga<'a, E> {
    /// A [transaction step](Operation::transaction_step), and an undo that runs in a transaction of its own.
    ///
    /// `undo` runs only if the step has committed, and its writes commit exactly once. It gets `None` only if the
    /// step's value could not be recorded.
    ///
    /// # Errors
    /// As [`Operation::transaction_step`].
    ///
    /// # Cancellation
    /// Dropping this rolls the writes back, unless the commit was sent.
    #[track_caller]
    pub fn transaction_step<D, T, F, U, G, Via>(
        &self,
        label: &str,
        pool: &impl PoolOf<D, Via>,
        work: impl FnOnce(StepConnection<D>) -> F,
        undo: impl FnOnce(StepConnection<D>, Option<T>) -> G + Send + 'a,
    ) -> impl Future<Output = Result<T, E>>
    where
        D: Driver,
        T: Serialize + DeserializeOwned + Comparable + 'a,
        F: IntoFuture<Output = Result<T, E>>,
        G: IntoFuture<Output = Result<U, E>, IntoFuture: Send + 'a>,
    {
        self.transaction_step_with(Codec::comparable(), Some(Location::caller()), label, pool, work, undo)
    }

    /// What the attribute makes of `saga.transaction_step(..)`.
    #[doc(hidden)]
    pub fn transaction_step_with<D: Driver, T: 'a, F, U, G, Via>(
        &self,
        values: Codec<T>,
        site: StepSite,
        label: &str,
        pool: &impl PoolOf<D, Via>,
        work: impl FnOnce(StepConnection<D>) -> F,
        undo: impl FnOnce(StepConnection<D>, Option<T>) -> G + Send + 'a,
    ) -> impl Future<Output = Result<T, E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
        G: IntoFuture<Output = Result<U, E>, IntoFuture: Send + 'a>,
    {
        let undo: UndoWork<'a, D, E> = Box::new(move |tx, result| {
            let undoing = undo(tx, result.value(values).ok()).into_future();
            Box::pin(async move { undoing.await.map(drop) })
        });
        let (operation, owned_label, undo_pool) = (self.operation.clone(), label.to_owned(), pool.handle());
        let run = Box::new(move |result| -> UndoFuture<'a, E> {
            Box::pin(async move { operation.undo_transaction(&owned_label, &undo_pool, result, undo).await })
        });
        let declared = self.declare(label, Undo { run, is_transaction: true });
        let pool = pool.handle();
        self.run(declared, values, site, label, move || async move {
            self.operation.run_labelled_transaction(values, label, &pool, work, true).await
        })
    }
}

type UndoWork<'a, D, E> = Box<dyn FnOnce(StepConnection<D>, Payload) -> Undone<'a, E> + Send + 'a>;
type Undone<'a, E> = std::pin::Pin<Box<dyn Future<Output = Result<(), E>> + Send + 'a>>;

impl<E> Operation<E> {
    async fn undo_transaction<D: Driver>(
        &self,
        label: &str,
        pool: &D::Pool,
        result: Option<Payload>,
        undo: UndoWork<'_, D, E>,
    ) -> Result<(), (E, Option<UnknownCause>)> {
        let in_doubt = |is_so: bool| is_so.then_some(UnknownCause::TransactionInDoubt);
        let failed = |error: Error| {
            let cause = in_doubt(is_unknown(&error));
            ((self.convert)(error.after_running(true)), cause)
        };
        let result = match result {
            Some(result) => result,
            None => self.result_or_fence::<D>(label, pool).await.map_err(failed)?,
        };
        if matches!(result, Payload::Failure(_)) {
            return Ok(());
        }
        let lease = self.lease().map_err(failed)?;
        let Begun::Claimed(transaction) = self.claim_row::<D>(lease, UNDO_ROW, label, pool).await.map_err(failed)?
        else {
            return Ok(());
        };
        match self.commit_with(transaction, |tx| undo(tx, result), Payload::unchecked).await {
            Ok(_) => Ok(()),
            Err((error, how)) => Err((error, in_doubt(matches!(how, Uncommitted::InDoubt)))),
        }
    }

    /// What the step's row holds. A fence is a failure, which no step commits.
    async fn result_or_fence<D: Driver>(&self, label: &str, pool: &D::Pool) -> Result<Payload, Error> {
        match self.claim_row::<D>(self.lease()?, STEP_ROW, label, pool).await? {
            Begun::Recorded(result) => Ok(result),
            Begun::Claimed(mut transaction) => {
                let fence = Payload::Failure(ByteBuf::new());
                transaction.commit(&fence, false).await.map(|()| fence)
            }
        }
    }
}
