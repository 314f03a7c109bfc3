//! A task that sends one batch after another, and ends when there are none.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::batcher::{Queued, Work};
use super::{Answers, BatchWriter, FailureKind, GroupCommit, Pending, now};
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// How long an idle worker keeps its session. A pool spends a round trip or two on each that it gets back.
const LINGER: Duration = Duration::from_millis(10);

/// The pool gets a session back this often, to apply its lifetimes and hooks.
const MAX_HOLD: Duration = Duration::from_secs(1);

pub(super) struct Worker<W: BatchWriter> {
    group: Arc<GroupCommit<W>>,
    /// The one in flight.
    batch: Vec<Queued<Pending>>,
    /// With the time at which it was opened.
    session: Option<(W::Session, Timestamp)>,
    is_counted: bool,
}

impl<W: BatchWriter> Worker<W> {
    /// The batcher has counted it already.
    pub(super) fn new(group: Arc<GroupCommit<W>>) -> Self {
        Self { group, batch: Vec::new(), session: None, is_counted: true }
    }

    pub(super) async fn run(mut self) {
        while self.wait_for_work().await {
            self.check_session();
            if self.session.is_none() {
                self.open().await;
            }
            if let Some((session, opened)) = self.session.take() {
                self.session = self.send(session).await.map(|session| (session, opened));
                self.check_session();
            }
        }
    }

    /// False once the worker has been taken off the count.
    async fn wait_for_work(&mut self) -> bool {
        loop {
            let pause = {
                let (mut batcher, now) = (self.group.batcher.lock(), now());
                match batcher.work(now) {
                    Work::Ready => return true,
                    Work::At(due) => due.since(now),
                    Work::None if self.session.is_some() => LINGER,
                    Work::None => {
                        batcher.remove_worker();
                        self.is_counted = false;
                        return false;
                    }
                }
            };
            if within(pause, pin!(self.group.has_work.notified())).await.is_none() && pause >= LINGER {
                self.session = None;
            }
        }
    }

    fn check_session(&mut self) {
        self.session
            .take_if(|(session, opened)| now().since(*opened) > MAX_HOLD || !self.group.writer.may_keep(session));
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
