//! A saga's step whose writes, and whose undo's writes, each commit at most once.
//!
//! The step's row tells whether it committed. If it did not, the undo commits a fence in that row, and so a stalled
//! owner cannot commit the step afterwards.

use std::panic::Location;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use sqlx::Pool;

use super::Begun;
use super::step::{STEP_ROW, StepConnection, Uncommitted, is_unknown};
use crate::backend::sql::Dialect;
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
    pub fn transaction_step<DB, T, F, U, G>(
        &self,
        label: &str,
        pool: &'a Pool<DB>,
        work: impl FnOnce(StepConnection<DB>) -> F,
        undo: impl FnOnce(StepConnection<DB>, Option<T>) -> G + Send + 'a,
    ) -> impl Future<Output = Result<T, E>>
    where
        DB: Dialect,
        T: Serialize + DeserializeOwned + Comparable + 'a,
        F: IntoFuture<Output = Result<T, E>>,
        G: IntoFuture<Output = Result<U, E>, IntoFuture: Send + 'a>,
    {
        self.transaction_step_with(Codec::comparable(), Some(Location::caller()), label, pool, work, undo)
    }

    /// What the attribute makes of `saga.transaction_step(..)`.
    #[doc(hidden)]
    pub fn transaction_step_with<DB: Dialect, T: 'a, F, U, G>(
        &self,
        values: Codec<T>,
        site: StepSite,
        label: &str,
        pool: &'a Pool<DB>,
        work: impl FnOnce(StepConnection<DB>) -> F,
        undo: impl FnOnce(StepConnection<DB>, Option<T>) -> G + Send + 'a,
    ) -> impl Future<Output = Result<T, E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
        G: IntoFuture<Output = Result<U, E>, IntoFuture: Send + 'a>,
    {
        let undo: UndoWork<'a, DB, E> = Box::new(move |tx, result| {
            let undoing = undo(tx, result.value(values).ok()).into_future();
            Box::pin(async move { undoing.await.map(drop) })
        });
        let (operation, owned_label) = (self.operation.clone(), label.to_owned());
        let run = Box::new(move |result| -> UndoFuture<'a, E> {
            Box::pin(async move { operation.undo_transaction(&owned_label, pool, result, undo).await })
        });
        let declared = self.declare(label, Undo { run, is_transaction: true });
        self.run(declared, values, site, label, move || {
            self.operation.run_labelled_transaction(values, label, pool, work, true)
        })
    }
}

type UndoWork<'a, DB, E> = Box<dyn FnOnce(StepConnection<DB>, Payload) -> Undone<'a, E> + Send + 'a>;
type Undone<'a, E> = std::pin::Pin<Box<dyn Future<Output = Result<(), E>> + Send + 'a>>;

impl<E> Operation<E> {
    async fn undo_transaction<DB: Dialect>(
        &self,
        label: &str,
        pool: &Pool<DB>,
        result: Option<Payload>,
        undo: UndoWork<'_, DB, E>,
    ) -> Result<(), (E, Option<UnknownCause>)> {
        let in_doubt = |is_so: bool| is_so.then_some(UnknownCause::TransactionInDoubt);
        let failed = |error: Error| {
            let cause = in_doubt(is_unknown(&error));
            ((self.convert)(error.after_running(true)), cause)
        };
        let result = match result {
            Some(result) => result,
            None => self.result_or_fence(label, pool).await.map_err(failed)?,
        };
        if matches!(result, Payload::Failure(_)) {
            return Ok(());
        }
        let lease = self.lease().map_err(failed)?;
        let Begun::Claimed(transaction) = self.claim_row(lease, UNDO_ROW, label, pool).await.map_err(failed)? else {
            return Ok(());
        };
        match self.commit_with(transaction, |tx| undo(tx, result), Payload::unchecked).await {
            Ok(_) => Ok(()),
            Err((error, how)) => Err((error, in_doubt(matches!(how, Uncommitted::InDoubt)))),
        }
    }

    /// What the step's row holds. A fence is a failure, which no step commits.
    async fn result_or_fence<DB: Dialect>(&self, label: &str, pool: &Pool<DB>) -> Result<Payload, Error> {
        match self.claim_row(self.lease()?, STEP_ROW, label, pool).await? {
            Begun::Recorded(result) => Ok(result),
            Begun::Claimed(mut transaction) => {
                let fence = Payload::Failure(ByteBuf::new());
                transaction.record_and_commit(&fence).await.map(|()| fence)
            }
        }
    }
}
