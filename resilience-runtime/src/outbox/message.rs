//! A message as it is enqueued, delivered and given up on. `Debug` never shows a payload, a stream key or a header.

use std::borrow::Cow;
use std::fmt;
use std::time::SystemTime;

use uuid::Uuid;

use crate::backend::sql::{Row, SqlResult, span};

/// The `format` of a row whose `payload` column is the payload. A relay of any release publishes no row of a format that
/// it does not know.
const PLAIN: i64 = 1;

/// The `format` of a row whose `payload` column starts with headers: each name and value with a NUL after it, and then
/// one more NUL. A column of their own would be ignored by an earlier relay, which would publish without them.
const WITH_HEADERS: i64 = 2;

/// What to publish.
///
/// ```
/// use resilience::outbox::Message;
///
/// // Consumers hear of order 7 in the order of the commits.
/// let placed = Message::new("orders", r#"{"order":7,"state":"placed"}"#).stream(7);
/// let paid = Message::new("payments", r#"{"order":7,"cents":1250}"#).stream(7);
/// let typed = Message::new("orders", "{}").header("content-type", "application/json");
/// ```
#[derive(Clone)]
#[must_use = "pass it to `Outbox::enqueue`"]
pub struct Message {
    pub(super) topic: String,
    pub(super) stream: Option<String>,
    payload: Vec<u8>,
    headers: Vec<(String, String)>,
}

impl Message {
    /// The largest payload, in bytes: 1 MiB.
    pub const MAX_PAYLOAD: usize = 1 << 20;
    /// The longest topic, stream key or header name, in bytes. None can be empty or hold a NUL.
    pub const MAX_NAME: usize = 255;
    /// The most bytes of headers, counting each name and value, and two more for each header: 8 KiB.
    pub const MAX_HEADERS: usize = 8 << 10;

    /// A message in no particular order with any other. The publisher gets both values exactly as given.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), stream: None, payload: payload.into(), headers: Vec::new() }
    }

    /// Messages with the same key, whatever their topics, are published one at a time, in the order in which
    /// their transactions committed.
    pub fn stream(mut self, key: impl fmt::Display) -> Self {
        self.stream = Some(key.to_string());
        self
    }

    /// Adds a header, such as a content type or a `traceparent`. The publisher gets headers in this order, and a name
    /// can repeat. Neither name nor value can hold a control character, such as a line break.
    ///
    /// A relay of a release without headers does not publish such a message: its attempts fail with the cause `format`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The row's `format` and `payload`.
    pub(super) fn encode(&self) -> (i64, Cow<'_, [u8]>) {
        if self.headers.is_empty() {
            return (PLAIN, Cow::Borrowed(&self.payload));
        }
        let texts = self.headers.iter().flat_map(|(name, value)| [name, "\0", value, "\0"]);
        let parts: Vec<_> = texts.map(str::as_bytes).chain([&b"\0"[..], &self.payload]).collect();
        (WITH_HEADERS, Cow::Owned(parts.concat()))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        check_name("topic", &self.topic)?;
        self.stream.iter().try_for_each(|key| check_name("stream key", key))?;
        let (size, limit) = (self.payload.len(), Self::MAX_PAYLOAD);
        if size > limit {
            return Err(format!("an outbox message's payload is {size} bytes, and the limit is {limit}"));
        }
        self.check_headers()
    }

    fn check_headers(&self) -> Result<(), String> {
        let (mut size, limit) = (0, Self::MAX_HEADERS);
        for (name, value) in &self.headers {
            check_name("header name", name)?;
            if name.contains(char::is_control) || value.contains(char::is_control) {
                return Err(format!("an outbox message's header {name:?} holds a control character"));
            }
            size += name.len() + value.len() + 2;
        }
        if size > limit {
            return Err(format!("an outbox message's headers are {size} bytes, and the limit is {limit}"));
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
    /// Each name with its value, as enqueued.
    pub headers: Vec<(String, String)>,
    /// On the database's clock.
    pub enqueued_at: SystemTime,
    /// Counted from 1 over all relays, and from 1 again after a resend.
    pub attempt: u32,
}

impl Delivery {
    /// The value of the first header with exactly this name.
    #[must_use]
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }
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
    /// Why this release cannot publish it. The payload is then the whole column.
    pub(super) unreadable: Option<String>,
    pub(super) delivery: Delivery,
}

impl Stored {
    /// From `id`, `format`, `topic`, `stream`, `payload`, `enqueued_at` and `attempts`.
    pub(super) fn read(row: &dyn Row) -> SqlResult<Self> {
        let mut delivery = Delivery {
            id: Uuid::from_bytes(row.get(0)?),
            topic: row.get(2)?,
            stream: row.optional(3)?,
            payload: row.get(4)?,
            headers: Vec::new(),
            enqueued_at: SystemTime::UNIX_EPOCH.checked_add(span(row.get(5)?)).unwrap_or(SystemTime::UNIX_EPOCH),
            attempt: row.get::<i64>(6)?.try_into().unwrap_or(u32::MAX),
        };
        let unreadable = match row.get(1)? {
            PLAIN => None,
            WITH_HEADERS => {
                take_headers(&mut delivery).is_none().then(|| "the message's headers are damaged".to_owned())
            }
            format => Some(format!("the message has format {format}, and this release of resilience knows 1 and 2")),
        };
        Ok(Self { unreadable, delivery })
    }
}

/// Moves the headers out of the payload. `None`, with nothing changed, if they do not have their format.
fn take_headers(delivery: &mut Delivery) -> Option<()> {
    let (mut headers, mut rest) = (Vec::new(), &delivery.payload[..]);
    let mut next_text = || {
        let (text, after) = rest.split_at(rest.iter().position(|byte| *byte == 0)?);
        rest = &after[1..];
        str::from_utf8(text).ok()
    };
    while let Some(name) = Some(next_text()?).filter(|name| !name.is_empty()) {
        headers.push((name.to_owned(), next_text()?.to_owned()));
    }
    (delivery.payload, delivery.headers) = (rest.to_vec(), headers);
    Some(())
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
