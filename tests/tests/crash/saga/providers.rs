//! The work of a saga's steps and undos, which goes wrong at random.

use std::path::Path;
use std::time::Instant;

use fastrand::Rng;
use resilience::{Classify, StepConnection};
use resilience_tests::ms;
use tokio::time::sleep;
use uuid::Uuid;

use super::ledger::{Change, Entry, Ledger, Step};
use crate::operations::{Books, insert};
use crate::protocol::{LEASE, Message};
use crate::worker::say;

/// More than a record holds, so each such value moves to an entry of its own.
const LARGE_BYTES: usize = 3000;

#[derive(Debug, thiserror::Error, Classify)]
pub(crate) enum Failed {
    #[error(transparent)]
    Policy(#[from] resilience::Error),
    #[error(transparent)]
    Sql(#[from] sqlx::Error),
    #[error("declined")]
    #[classify(permanent)]
    Declined,
    #[error("unreachable")]
    #[classify(transient, no_effect)]
    Unreachable,
    #[error("no reply")]
    #[classify(transient)]
    NoReply,
}

/// A receipt, and padding.
pub(super) type Value = (i64, String);

/// The providers and the table, as one order meets them.
pub(super) struct Providers {
    pub(super) ledger: Ledger,
    order: u32,
    /// The same in every attempt, as is a provider's answer for one key.
    declines: Option<Step>,
    padding: usize,
}

impl Providers {
    pub(super) fn of(folder: &Path, order: u32) -> Self {
        let mut rng = Rng::with_seed(order.into());
        let declines = [Step::Charge, Step::Confirm, Step::Book, Step::Book].get(rng.usize(0..8)).copied();
        Self { ledger: Ledger::of(folder, order), order, declines, padding: if rng.bool() { LARGE_BYTES } else { 0 } }
    }

    fn mark(&self, entry: Entry) {
        self.ledger.note(entry);
        say(&Message::Progress);
    }

    pub(super) async fn request(&self, step: Step, key: Uuid) -> Result<Value, Failed> {
        self.mark(Entry::Began(step));
        let answer = match fastrand::u8(0..40) {
            0 => Err(Failed::Unreachable),
            _ if self.declines == Some(step) => Err(Failed::Declined),
            luck => {
                let delay = if luck < 8 { 50..300 } else { 0..5 };
                let receipt = self.deliver(step, key.as_u128(), fastrand::u64(delay)).await;
                Ok((receipt.filter(|_| luck != 8).ok_or(Failed::NoReply)?, " ".repeat(self.padding)))
            }
        };
        self.mark(Entry::Answered(step));
        answer
    }

    /// In a task of its own, so that the request lands although its step has timed out.
    async fn deliver(&self, step: Step, key: u128, delay: u64) -> Option<i64> {
        let (ledger, sent) = (self.ledger.clone(), Instant::now());
        let delivery = tokio::spawn(async move {
            sleep(ms(delay)).await;
            // A saga rests on this, and a busy machine could otherwise break it.
            (sent.elapsed() < LEASE / 2).then(|| {
                ledger.note(Entry::Did(step, Change::Request { key, receipt: fastrand::i64(0..) }));
                ledger.receipt(key).unwrap()
            })
        });
        delivery.await.unwrap()
    }

    pub(super) async fn undo_request(&self, step: Step, key: Uuid, value: Option<Value>) -> Result<(), Failed> {
        let request = async { Ok(Change::Request { key: key.as_u128(), receipt: 0 }) };
        self.undo(step, value, request).await
    }

    pub(super) async fn write<DB: Books>(&self, step: Step, mut tx: StepConnection<DB>) -> Result<Value, Failed> {
        self.mark(Entry::Began(step));
        let receipt = insert::<DB>(&mut tx, self.order).await?;
        self.ledger.note(Entry::Did(step, Change::Row { receipt }));
        if self.declines == Some(step) { Err(Failed::Declined) } else { Ok((receipt, " ".repeat(self.padding))) }
    }

    pub(super) async fn undo_write<DB: Books>(
        &self,
        step: Step,
        mut tx: StepConnection<DB>,
        value: Option<Value>,
    ) -> Result<(), Failed> {
        let write = async move { Ok(Change::Row { receipt: insert::<DB>(&mut tx, self.order).await? }) };
        self.undo(step, value, write).await
    }

    /// One in eight fails, before its change or after it.
    async fn undo(
        &self,
        step: Step,
        value: Option<Value>,
        change: impl Future<Output = Result<Change, Failed>>,
    ) -> Result<(), Failed> {
        self.mark(Entry::UndoBegan(step, value.map(|(receipt, _)| receipt)));
        let attempt = async {
            let luck = fastrand::u8(0..16);
            if luck == 0 {
                return Err(Failed::Unreachable);
            }
            self.mark(Entry::Undid(step, change.await?));
            // Time for a kill, but not while SQLite's one writer is held up.
            sleep(ms(if step.is_transaction() { 0 } else { fastrand::u64(0..60) })).await;
            if luck == 1 { Err(Failed::NoReply) } else { Ok(()) }
        };
        let result = attempt.await;
        self.ledger.note(Entry::UndoEnded { failed: result.is_err() });
        result
    }
}
