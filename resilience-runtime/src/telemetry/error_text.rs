//! The text of an error in an event. It is stored inline, so that an event can be copied.

use std::fmt;
use std::ops::Deref;

const MOST_BYTES: usize = 255;

/// The first 255 bytes of what an error displayed. It dereferences to a `str`.
///
/// ```
/// fn mentions_dns(event: &resilience::PolicyEvent) -> bool {
///     event.error.is_some_and(|error| error.contains("dns"))
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ErrorText {
    len: u8,
    bytes: [u8; MOST_BYTES],
}

impl ErrorText {
    pub(super) fn new(text: &str) -> Self {
        let (text, mut bytes) = (Self::cut(text), [0; MOST_BYTES]);
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        Self { len: text.len().try_into().unwrap_or(u8::MAX), bytes }
    }

    /// As much of `text` as fits, in whole characters.
    pub(super) fn cut(text: &str) -> &str {
        (0..=MOST_BYTES).rev().find_map(|end| text.get(..end)).unwrap_or_default()
    }
}

impl Deref for ErrorText {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len.into()]).unwrap_or_default()
    }
}

impl fmt::Display for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
