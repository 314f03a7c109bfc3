//! The writes of one poll cycle: it records outcomes and leases messages.
//!
//! Relays hold their lock for each round trip here. So published messages are deleted all at once, whatever their
//! leases, and by the statement that leases the next ones where the database allows it.

use std::collections::HashSet;
use std::mem::take;

use uuid::Uuid;

use super::database::Param::{Bytes, Ids, Number, Numbers, Text};
use super::database::{Change, Database, Param, Row};
use super::publish::{BatchLease, PublishAttempt, PublishError};
use super::schedule::Plan;
use crate::backend::sql::millis;

/// Of the messages that come with a claim. The sockets' buffers take this much, even from a relay that has stalled.
const CLAIM_BYTES: usize = 32 << 10;

pub(super) type Outcome = (PublishAttempt, Result<(), PublishError>);

#[derive(Default)]
pub(super) struct Changes {
    /// The ids and leases of the published messages that are still to be deleted.
    published: (Vec<Uuid>, Vec<i64>),
    /// The id and lease of each outcome whose lease had not been taken over.
    pub(super) recorded: HashSet<(Uuid, i64)>,
    pub(super) loaded: Vec<Row>,
    /// Leased, and too large to come with the claim.
    pub(super) to_load: Vec<Uuid>,
}

impl Changes {
    /// Records the failures, and wakes the streams of the successes. [`delete_published`](Self::delete_published)
    /// must follow, ahead of a sort and of the commit.
    pub(super) async fn record<DB: Database>(on: &mut DB::Connection, outcomes: &[Outcome]) -> sqlx::Result<Self> {
        let (mut changes, mut has_stream) = (Self::default(), false);
        for (attempt @ PublishAttempt { id, lease, .. }, result) in outcomes {
            let Err(PublishError { text, pause, .. }) = result else {
                changes.published.extend([(*id, *lease)]);
                has_stream |= attempt.has_stream;
                continue;
            };
            let state = if pause.is_some() { "ready" } else { "dead" };
            let pause = millis(pause.unwrap_or_default());
            let params = [Bytes(id.as_bytes()), Number(*lease), Text(Some(state)), Number(pause), Text(Some(text))];
            if DB::change(on, DB::OUTBOX.fail, &params).await? > 0 {
                changes.recorded.insert((*id, *lease));
            }
        }
        if has_stream {
            let (ids, leases) = &changes.published;
            DB::change(on, DB::OUTBOX.wake_after_published, &[Ids(ids), Numbers(leases)]).await?;
        }
        Ok(changes)
    }

    /// Does nothing if they are deleted already.
    pub(super) async fn delete_published<DB: Database>(&mut self, on: &mut DB::Connection) -> sqlx::Result<()> {
        let (ids, leases) = take(&mut self.published);
        if !ids.is_empty() {
            self.recorded.extend(DB::leases(on, DB::OUTBOX.delete_published, &[Ids(&ids), Numbers(&leases)]).await?);
        }
        Ok(())
    }

    /// Leases all that the plan asks for.
    pub(super) async fn claim<DB: Database>(
        &mut self,
        on: &mut DB::Connection,
        plan: &mut Plan<'_>,
        lease: BatchLease,
    ) -> sqlx::Result<()> {
        while let Some(batch) = plan.next_batch() {
            let ([first, last], [limit, small]) =
                (batch.places.map(Number), [batch.limit, CLAIM_BYTES / batch.limit].map(Param::count));
            let params = [limit, Number(lease.token), Number(millis(lease.length)), first, last, small];
            let can_share = !batch.newest_first && !self.published.0.is_empty();
            let changed = if let Some(both) = DB::OUTBOX.claim_and_delete.filter(|_| can_share) {
                let (ids, leases) = take(&mut self.published);
                DB::claim(on, both, &[&params[..], &[Ids(&ids), Numbers(&leases)]].concat()).await?
            } else {
                self.delete_published::<DB>(on).await?;
                DB::claim(on, DB::OUTBOX.claim[usize::from(batch.newest_first)], &params).await?
            };
            let before = self.leased();
            for change in changed {
                match change {
                    Change::Loaded(row) => self.loaded.push(row),
                    Change::Leased(id) => self.to_load.push(id),
                    Change::Deleted(id, lease) => self.recorded.extend([(id, lease)]),
                }
            }
            plan.note_claimed(&batch, self.leased() - before);
        }
        Ok(())
    }

    pub(super) fn leased(&self) -> usize {
        self.loaded.len() + self.to_load.len()
    }
}
