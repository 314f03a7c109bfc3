//! Messages that commit with the application's own writes, and are then published at least once.
//!
//! [`Outbox::enqueue`] writes a [`Message`] in the caller's transaction. A [`Relay`] hands it to the
//! application's publisher after the commit, in order within its stream.
//!
//! # Order
//!
//! The next message of a stream starts only when the publisher has accepted the one before. A duplicate can come late,
//! as in 1, 2, 1, which a consumer that dedupes sees as 1, 2. A dead letter may have reached the broker days before it is
//! resent, so give consumers a long `ttl`.
//!
//! On PostgreSQL a stream's lock is an advisory lock, which relays never wait for. For thousands of streams in one
//! transaction, raise `max_locks_per_transaction`.
//!
//! # The table
//!
//! [`Outbox::from_pool`] makes `resilience_outbox`, and notes its version in `resilience_schema`. No message expires, and a
//! published one is deleted. A row keeps up to 1,000 bytes of its latest error. On PostgreSQL, deleted rows slow the
//! indexes until they are vacuumed, so avoid transactions that stay open for long.
//!
//! The database's work for one message does not grow with the backlog. A stream moves by one message for each commit of
//! a relay, and relays take turns to commit. So more relays add availability and publishes in flight, and not database
//! throughput. A relay that freezes during its own short transaction holds up the others. PostgreSQL ends its session
//! after 5 s. On SQLite it blocks every writer until it wakes or dies.
//!
//! # Events
//!
//! The target is `resilience`. No event holds a payload, a stream key or the publisher's error.
//!
//! | `event` | Level | Fields |
//! |---|---|---|
//! | `published` | debug | `id`, `topic`, `attempt` |
//! | `publish_failed` | warn | `id`, `topic`, `attempt`, `cause`, `pause` |
//! | `dead_letter` | error | `id`, `topic`, `attempt`, `cause` |
//! | `lease_lost` | warn | `id`, `topic`, `attempt` |
//! | `dead_letter_resent` | info | `id` |
//! | `dead_letter_discarded` | warn | `id` |
//! | `relay_failed` | warn | the database's `error`, and the `pause` before the next try |
//!
//! `cause` is `error`, `timeout`, `panic`, `stalled` (the lease ended before the publish began), `abandoned` (a relay
//! stopped during the last attempt) or `format` (the message is from a later release).

mod changes;
mod cycle;
mod database;
mod in_flight;
mod message;
mod publish;
mod queue;
mod relay;
mod schedule;
mod sort;
mod statements;

use std::fmt;
use std::time::Duration;

use sqlx::Pool;
use uuid::Uuid;

use self::cycle::{exclusively, read_rows};
pub use self::database::Database;
use self::database::Param::{Bytes, Ids, Number, Text};
pub use self::message::{DeadLetter, Delivery, Message};
use self::queue::Topic;
pub use self::relay::Relay;
use crate::backend::key_store::StoreError;
use crate::backend::sql::{Schema, Session, migrate, span};

const MAX_PAGE: u32 = 100;

/// The outbox table of one database. Clones share a pool.
///
/// ```
/// use resilience::outbox::{Database, Message, Outbox};
///
/// async fn place_order<DB: Database>(pool: &sqlx::Pool<DB>, outbox: &Outbox<DB>) -> sqlx::Result<()> {
///     let mut tx = pool.begin().await?;
///     // The order's own writes go here, on `tx`.
///     outbox.enqueue(&mut *tx, Message::new("orders", "placed")).await?;
///     tx.commit().await
/// }
/// ```
pub struct Outbox<DB: Database> {
    pool: Pool<DB>,
}

/// What an outbox holds.
///
/// ```
/// use resilience::outbox::{Database, Outbox};
///
/// async fn is_healthy<DB: Database>(outbox: &Outbox<DB>) -> sqlx::Result<bool> {
///     let backlog = outbox.backlog().await?;
///     Ok(backlog.dead == 0 && backlog.oldest.is_none_or(|age| age.as_secs() < 60))
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Messages yet to be published, with those behind a dead letter.
    pub pending: u64,
    /// Dead letters.
    pub dead: u64,
    /// The age of the oldest pending message.
    pub oldest: Option<Duration>,
}

impl<DB: Database> Outbox<DB> {
    /// The SQL that makes the table, for teams that migrate by hand.
    pub const SCHEMA: &'static str = DB::OUTBOX.schema;

    /// Uses the application's pool, and makes the table if it is missing.
    ///
    /// # Errors
    /// If the table cannot be made, or is from a later release.
    ///
    /// # Cancellation
    /// The table is made whole or not at all.
    pub async fn from_pool(pool: Pool<DB>) -> Result<Self, StoreError> {
        migrate(&pool, &Schema { component: "outbox", version: 1, sql: Self::SCHEMA }).await?;
        Ok(Self { pool })
    }

    /// Writes `message` in the transaction that is open on `tx`, and gives the id that every delivery of it
    /// will carry. It is published only if that transaction commits.
    ///
    /// A message with a [stream](Message::stream) locks that stream until the transaction ends.
    ///
    /// # Errors
    /// `InvalidArgument` if the message breaks one of [`Message`]'s limits, which leaves the transaction
    /// as it was. Otherwise as any query.
    ///
    /// # Cancellation
    /// As any query: the message may have been written, and shares the transaction's fate.
    pub async fn enqueue(&self, tx: &mut DB::Connection, message: Message) -> sqlx::Result<Uuid> {
        message.check().map_err(sqlx::Error::InvalidArgument)?;
        let id = message::new_id();
        let params = [
            Bytes(id.as_bytes()),
            Number(message::FORMAT),
            Text(Some(&message.topic)),
            Text(message.stream.as_deref()),
            Bytes(&message.payload),
            Number(Topic::named(&message.topic).first_place()),
        ];
        DB::change(tx, DB::OUTBOX.enqueue, &params).await?;
        Ok(id)
    }

    /// Up to 100 dead letters, by id, which is about oldest first. For the next page, pass the last id.
    ///
    /// # Errors
    /// If the database fails.
    ///
    /// # Cancellation
    /// It only reads.
    pub async fn dead_letters(&self, after: Option<Uuid>) -> sqlx::Result<Vec<DeadLetter>> {
        let params = [Bytes(after.as_ref().map_or(&[], |id| id.as_bytes())), Number(MAX_PAGE.into())];
        let rows = read_rows(&mut Session::pooled(&self.pool).await?, DB::OUTBOX.dead_letters, &params).await?;
        Ok(rows.into_iter().map(DeadLetter::from).collect())
    }

    /// Gives a dead letter a fresh set of attempts, with the same id and place in its stream. `false` if
    /// there is no such dead letter.
    ///
    /// # Errors
    /// If the database fails.
    ///
    /// # Cancellation
    /// It happens whole or not at all.
    pub async fn resend(&self, id: Uuid) -> sqlx::Result<bool> {
        let found = self.change_dead_letter(id, &[DB::OUTBOX.resend]).await?;
        if found {
            tracing::info!(target: "resilience", event = "dead_letter_resent", %id, "a dead letter will be sent again");
        }
        Ok(found)
    }

    /// Deletes a dead letter, so that its stream goes on without it. `false` if there is no such dead letter.
    ///
    /// # Errors
    /// If the database fails.
    ///
    /// # Cancellation
    /// It happens whole or not at all.
    pub async fn discard(&self, id: Uuid) -> sqlx::Result<bool> {
        let found = self.change_dead_letter(id, &[DB::OUTBOX.wake_after_dead, DB::OUTBOX.discard]).await?;
        if found {
            tracing::warn!(target: "resilience", event = "dead_letter_discarded", %id, "a dead letter was deleted");
        }
        Ok(found)
    }

    /// Whether the last statement changed a row.
    async fn change_dead_letter(&self, id: Uuid, statements: &[&'static str]) -> sqlx::Result<bool> {
        let mut session = exclusively(&self.pool).await?;
        let mut changed = 0;
        for sql in statements {
            changed = DB::change(session.connection(), sql, &[Ids(&[id])]).await?;
        }
        session.commit().await.map_err(|error| error.cause)?;
        Ok(changed > 0)
    }

    /// Counts what is left, for monitoring. It reads the whole table.
    ///
    /// # Errors
    /// If the database fails.
    ///
    /// # Cancellation
    /// It only reads.
    pub async fn backlog(&self) -> sqlx::Result<Backlog> {
        let (all, dead, oldest) = DB::counts(&mut *self.pool.acquire().await?).await?;
        let oldest = oldest.map(span);
        Ok(Backlog { pending: (all - dead).unsigned_abs(), dead: dead.unsigned_abs(), oldest })
    }
}

impl<DB: Database> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone() }
    }
}

impl<DB: Database> fmt::Debug for Outbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("database", &DB::NAME).finish_non_exhaustive()
    }
}
