//! How generic code reads, records and replays a function's errors.
//!
//! The closure of `record_err` may borrow the function's arguments, and an `Operation` borrows nothing. So a step sends
//! its error to the call that polls the body, which has the closure.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use serde_bytes::ByteBuf;
use tokio::sync::{mpsc, oneshot};

use crate::error::{Class, Reason};
use crate::idempotency::encoding::{ErrorCodec, Payload};
use crate::idempotency::policy::Idempotent;
use crate::idempotency::protocol::cause::UnknownCause;
use crate::pipeline::Classifier;

/// Reads errors of type `E`. The default finds no class and no text.
pub struct ErrorReader<E> {
    pub(crate) class: fn(&E) -> Class,
    /// Goes before `class`. An expansion has none, because its closures need not be `'static`.
    pub(crate) classifier: Option<Arc<dyn Classifier<E> + Send + Sync>>,
    pub(crate) text: fn(&E) -> Option<String>,
}

impl<E> ErrorReader<E> {
    pub(crate) fn class_of(&self, error: &E) -> Class {
        self.classifier.as_ref().map_or_else(|| (self.class)(error), |classifier| classifier.class_of(error))
    }

    /// The error as a record tells it.
    pub(crate) fn cause(&self, policy: &Idempotent, error: &E) -> UnknownCause {
        let reports_error = policy.0.named.settings().report_error;
        UnknownCause::error(self.class_of(error), reports_error.then(|| (self.text)(error)).flatten())
    }
}

impl<E> Default for ErrorReader<E> {
    fn default() -> Self {
        Self { class: |_| Class::NONE, classifier: None, text: |_| None }
    }
}

impl<E> Clone for ErrorReader<E> {
    fn clone(&self) -> Self {
        Self { classifier: self.classifier.clone(), ..*self }
    }
}

/// What a step asks of `record_err`.
pub(crate) enum Query<E> {
    Encode(E, oneshot::Sender<(E, Option<Payload>)>),
    Decode(ByteBuf, oneshot::Sender<Result<E, Reason>>),
}

/// The steps' end of a channel, which holds one query at most for each of an operation's 256 steps.
pub(crate) type Queries<E> = mpsc::UnboundedSender<Query<E>>;

/// Runs `work`, and answers its steps meanwhile. `errors` is unique so that it need not be `Sync`.
///
/// # Cancellation
/// A step that waits for an answer gets it from the next call of this.
pub(crate) async fn answering<E, F: Future>(
    queries: &mut Option<mpsc::UnboundedReceiver<Query<E>>>,
    errors: &mut (impl ErrorCodec<E> + ?Sized),
    mut work: Pin<&mut F>,
) -> F::Output {
    poll_fn(move |cx| {
        loop {
            if let Poll::Ready(output) = work.as_mut().poll(cx) {
                return Poll::Ready(output);
            }
            let Some(Poll::Ready(Some(query))) = queries.as_mut().map(|queries| queries.poll_recv(cx)) else {
                return Poll::Pending;
            };
            match query {
                Query::Encode(error, reply) => {
                    let recorded = errors.encode(&error);
                    drop(reply.send((error, recorded)));
                }
                Query::Decode(bytes, reply) => drop(reply.send(errors.decode(&bytes))),
            }
        }
    })
    .await
}

/// Sends a query to the call, and waits for its answer. `None` once the attempt is over.
pub(super) async fn ask<E, A>(call: &Queries<E>, query: impl FnOnce(oneshot::Sender<A>) -> Query<E>) -> Option<A> {
    let (reply, answer) = oneshot::channel();
    call.send(query(reply)).ok()?;
    answer.await.ok()
}
