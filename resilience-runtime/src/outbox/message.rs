//! A message as it is enqueued, delivered and given up on. `Debug` never shows a payload or a stream key.

use std::fmt;
use std::time::SystemTime;

use uuid::Uuid;

use crate::backend::sql::{Row, SqlResult, span};

/// What this release writes in the `format` column. A relay publishes no row of a format that it does not know.
pub(super) const FORMAT: i64 = 1;

/// What to publish.
///
/// ```
/// use resilience::outbox::Message;
///
/// // Consumers hear of order 7 in the order of the commits.
/// let placed = Message::new("orders", r#"{"order":7,"state":"placed"}"#).stream(7);
/// let paid = Message::new("payments", r#"{"order":7,"cents":1250}"#).stream(7);
/// ```
#[derive(Clone)]
#[must_use = "pass it to `Outbox::enqueue`"]
pub struct Message {
    pub(super) topic: String,
    pub(super) stream: Option<String>,
    pub(super) payload: Vec<u8>,
}

impl Message {
    /// The largest payload, in bytes: 1 MiB.
    pub const MAX_PAYLOAD: usize = 1 << 20;
    /// The longest topic or stream key, in bytes. Neither can be empty or hold a NUL.
    pub const MAX_NAME: usize = 255;

    /// A message in no particular order with any other. The publisher gets both values exactly as given.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), stream: None, payload: payload.into() }
    }

    /// Messages with the same key, whatever their topics, are published one at a time, in the order in which
    /// their transactions committed.
    pub fn stream(mut self, key: impl fmt::Display) -> Self {
        self.stream = Some(key.to_string());
        self
    }

    pub(super) fn check(&self) -> Result<(), String> {
        check_name("topic", &self.topic)?;
        self.stream.iter().try_for_each(|key| check_name("stream key", key))?;
        let (size, limit) = (self.payload.len(), Self::MAX_PAYLOAD);
        if size > limit {
            return Err(format!("an outbox message's payload is {size} bytes, and the limit is {limit}"));
        }
        Ok(())
    }
}

fn check_name(what: &str, name: &str) -> Result<(), String> {
    let (size, limit) = (name.len(), Message::MAX_NAME);
    if !(1..=limit).contains(&size) {
        return Err(format!("an outbox message's {what} is {size} bytes, and must be 1 to {limit}"));
    }
    if name.contains('\0') {
        return Err(format!("an outbox message's {what} holds a NUL character"));
    }
    Ok(())
}

/// A message on its way to the publisher.
///
/// ```
/// # async fn send(topic: &str, id: resilience::Uuid, payload: &[u8]) -> std::io::Result<()> { Ok(()) }
/// async fn publish(delivery: resilience::outbox::Delivery) -> std::io::Result<()> {
///     send(&delivery.topic, delivery.id, &delivery.payload).await
/// }
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The same in every delivery of this message. Send it along, for consumers to dedupe on.
    pub id: Uuid,
    /// As enqueued.
    pub topic: String,
    /// As enqueued.
    pub stream: Option<String>,
    /// As enqueued.
    pub payload: Vec<u8>,
    /// On the database's clock.
    pub enqueued_at: SystemTime,
    /// Counted from 1 over all relays, and from 1 again after a resend.
    pub attempt: u32,
}

/// A message that a relay gave up on. It holds back the rest of its stream.
///
/// ```
/// use resilience::outbox::{Database, Outbox};
///
/// async fn resend_timeouts<DB: Database>(outbox: &Outbox<DB>) -> sqlx::Result<()> {
///     for letter in outbox.dead_letters(None).await? {
///         if letter.error.contains("timed out") {
///             outbox.resend(letter.message.id).await?;
///         }
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The message, as of its last attempt.
    pub message: Delivery,
    /// Why that attempt failed: up to 1,000 bytes of the publisher's error.
    pub error: String,
}

/// A message as its row holds it.
pub(super) struct Stored {
    pub(super) format: i64,
    pub(super) delivery: Delivery,
}

impl Stored {
    /// From `id`, `format`, `topic`, `stream`, `payload`, `enqueued_at` and `attempts`.
    pub(super) fn read(row: &dyn Row) -> SqlResult<Self> {
        let delivery = Delivery {
            id: Uuid::from_bytes(row.get(0)?),
            topic: row.get(2)?,
            stream: row.optional(3)?,
            payload: row.get(4)?,
            enqueued_at: SystemTime::UNIX_EPOCH.checked_add(span(row.get(5)?)).unwrap_or(SystemTime::UNIX_EPOCH),
            attempt: row.get::<i64>(6)?.try_into().unwrap_or(u32::MAX),
        };
        Ok(Self { format: row.get(1)?, delivery })
    }
}

/// Version 7 begins with the time, so new ids are neighbours in an index.
pub(super) fn new_id() -> Uuid {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or_default();
    let [_, _, _, _, _, _, random @ ..] = Uuid::new_v4().into_bytes();
    uuid::Builder::from_unix_timestamp_millis(now, &random).into_uuid()
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("topic", &self.topic).finish_non_exhaustive()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, topic, attempt, .. } = self;
        f.debug_struct("Delivery")
            .field("id", id)
            .field("topic", topic)
            .field("attempt", attempt)
            .finish_non_exhaustive()
    }
}
