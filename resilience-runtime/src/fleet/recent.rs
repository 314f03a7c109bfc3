//! A count of recent calls, from which a policy decides how much to fetch ahead of them.

use std::time::Duration;

use crate::util::clock::Timestamp;

/// One `T` for the current span of time, and one for the span before.
#[derive(Debug, Default)]
pub(crate) struct Recent<T> {
    began: Timestamp,
    pub(crate) spans: [T; 2],
}

impl<T: Copy + Default> Recent<T> {
    /// The two as of `now`, with the current one first.
    #[inline]
    pub(crate) fn at(&mut self, now: Timestamp, span: Duration) -> &mut [T; 2] {
        let end = self.began + span;
        if now >= end {
            let before = if now < end + span { self.spans[0] } else { T::default() };
            *self = Self { began: now, spans: [T::default(), before] };
        }
        &mut self.spans
    }
}
