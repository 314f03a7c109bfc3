//! Lets a step use its function's `record_err`.
//!
//! That closure may borrow the function's arguments, and an `Operation` borrows nothing. So a step sends
//! its error to the call that polls the body, which has the closure.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use serde_bytes::ByteBuf;
use tokio::sync::{mpsc, oneshot};

use super::operation::Operation;
use crate::error::Reason;
use crate::idempotency::encoding::{ErrorCodec, Payload};

pub(crate) enum Query<E> {
    Encode(E, oneshot::Sender<(E, Option<Payload>)>),
    Decode(ByteBuf, oneshot::Sender<Result<E, Reason>>),
}

/// The call's end. It holds one query at most for each of an operation's 256 steps.
pub struct StepErrors<E>(mpsc::UnboundedReceiver<Query<E>>);

/// A step's end.
pub(crate) type Queries<E> = mpsc::UnboundedSender<Query<E>>;

impl<E> StepErrors<E> {
    /// Has the steps of `operation` record their errors.
    #[must_use]
    pub fn of(mut operation: Operation<E>) -> (Operation<E>, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        operation.record_err = Some(sender);
        (operation, Self(receiver))
    }

    /// Runs `work`, and answers its steps meanwhile. `errors` is unique so that it need not be `Sync`.
    ///
    /// # Cancellation
    /// A step that waits for an answer gets it from the next call of this.
    pub async fn serve<F: Future>(
        &mut self,
        errors: &mut (impl ErrorCodec<E> + ?Sized),
        mut work: Pin<&mut F>,
    ) -> F::Output {
        poll_fn(move |cx| {
            loop {
                if let Poll::Ready(output) = work.as_mut().poll(cx) {
                    return Poll::Ready(output);
                }
                match self.0.poll_recv(cx) {
                    Poll::Ready(Some(Query::Encode(error, reply))) => {
                        let recorded = errors.encode(&error);
                        drop(reply.send((error, recorded)));
                    }
                    Poll::Ready(Some(Query::Decode(bytes, reply))) => drop(reply.send(errors.decode(&bytes))),
                    Poll::Ready(None) | Poll::Pending => return Poll::Pending,
                }
            }
        })
        .await
    }
}

/// Sends a query to the call, and waits for its answer. `None` once the attempt is over.
pub(super) async fn ask<E, A>(call: &Queries<E>, query: impl FnOnce(oneshot::Sender<A>) -> Query<E>) -> Option<A> {
    let (reply, answer) = oneshot::channel();
    call.send(query(reply)).ok()?;
    answer.await.ok()
}
