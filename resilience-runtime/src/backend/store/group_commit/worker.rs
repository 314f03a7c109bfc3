//! A task that sends one batch after another, and ends when there are none.

use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use super::batcher::{Queued, Work};
use super::shared_task::SharedTask;
use super::{Answers, BatchWriter, FailureKind, GroupCommit, Pending, now};
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// How long an idle worker keeps its session. A pool spends a round trip or two on each that it gets back.
const LINGER: Duration = Duration::from_millis(10);

/// The pool gets a session back this often, to apply its lifetimes and hooks.
const MAX_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Worker<W: BatchWriter> {
    group: Arc<GroupCommit<W>>,
    task: Weak<SharedTask>,
    /// The one in flight.
    batch: Vec<Queued<Pending>>,
    /// With the time at which it was opened.
    session: Option<(W::Session, Timestamp)>,
    is_counted: bool,
}

impl<W: BatchWriter> Worker<W> {
    /// The batcher has counted it already.
    pub(super) fn new(group: Arc<GroupCommit<W>>, task: Weak<SharedTask>) -> Self {
        Self { group, task, batch: Vec::new(), session: None, is_counted: true }
    }

    pub(super) async fn run(mut self) {
        while self.wait_for_work().await {
            self.session.take_if(|(session, _)| !self.group.writer.may_keep(session));
            if self.session.is_none() {
                self.open().await;
            }
            if let Some((session, opened)) = self.session.take() {
                let kept = self.send(session).await.filter(|session| self.group.writer.may_keep(session));
                self.session = kept.filter(|_| now().since(opened) < MAX_HOLD).map(|session| (session, opened));
            }
        }
    }

    /// False once the worker has been taken off the count.
    async fn wait_for_work(&mut self) -> bool {
        let lingers_until = now() + LINGER;
        loop {
            self.session.take_if(|_| now() >= lingers_until);
            let pause = {
                let (mut batcher, now) = (self.group.batcher.lock(), now());
                let until = match (batcher.work(now), &self.session) {
                    (Work::Ready, _) => return true,
                    (Work::At(due), Some(_)) => due.min(lingers_until),
                    (Work::At(due), None) => due,
                    (Work::None, Some(_)) => lingers_until,
                    (Work::None, None) => {
                        batcher.remove_worker();
                        self.is_counted = false;
                        return false;
                    }
                };
                self.group.resting.lock().push(self.task.clone());
                until.since(now)
            };
            within(pause, next_poll()).await;
            self.group.resting.lock().retain(|task| !task.ptr_eq(&self.task));
        }
    }

    /// A failure is the answer for the writes that have waited all the while.
    async fn open(&mut self) {
        let began = now();
        match self.group.writer.open().await {
            Ok(session) => self.session = Some((session, now())),
            Err(cause) => {
                let (failure, failed) =
                    (FailureKind::Unwritten.because(cause), self.group.batcher.lock().remove_older(began));
                for pending in failed {
                    let _ = pending.reply.send(Err(failure.clone().into()));
                }
            }
        }
    }

    async fn send(&mut self, session: W::Session) -> Option<W::Session> {
        let sent = now();
        {
            let mut batcher = self.group.batcher.lock();
            self.batch = batcher.take(sent);
            if self.batch.is_empty() {
                return Some(session);
            }
            if batcher.work(sent) != Work::None {
                self.group.call_worker(batcher);
            }
        }
        let (answers, session) = self.group.writer.write(session, &self.batch).await;
        self.answer(answers, sent);
        session
    }

    fn answer(&mut self, answers: Answers, sent: Timestamp) {
        let (batch, now) = (std::mem::take(&mut self.batch), now());
        let (rows, took) = (batch.len(), answers.is_ok().then(|| now.since(sent)));
        let answers = answers.unwrap_or_else(|failure| vec![Err(failure); rows]);
        let mut replies = Vec::with_capacity(rows);
        let mut batcher = self.group.batcher.lock();
        batcher.finish(&batch, took);
        for (queued, answer) in batch.into_iter().zip(answers) {
            let done = match answer.as_ref().map_err(|failure| failure.kind) {
                Err(_) if queued.item.reply.is_closed() => None,
                Err(FailureKind::Locked) => batcher.retry_later(queued, now),
                Err(FailureKind::Rejected) => batcher.retry_in_half(queued, rows, now),
                Ok(_) | Err(FailureKind::Unwritten | FailureKind::InDoubt) => Some(queued.item),
            };
            replies.extend(done.map(|pending| (pending.reply, answer)));
        }
        drop(batcher);
        for (reply, answer) in replies {
            let _ = reply.send(answer.map_err(Into::into));
        }
    }
}

/// Ready when the task is next polled, for whatever reason.
fn next_poll() -> impl Future<Output = ()> + Unpin {
    let mut was_polled = false;
    poll_fn(move |_| if std::mem::replace(&mut was_polled, true) { Poll::Ready(()) } else { Poll::Pending })
}

/// A hook of the application's pool can panic.
impl<W: BatchWriter> Drop for Worker<W> {
    fn drop(&mut self) {
        if self.is_counted {
            let mut batcher = self.group.batcher.lock();
            batcher.finish(&self.batch, None);
            batcher.remove_worker();
        }
    }
}
