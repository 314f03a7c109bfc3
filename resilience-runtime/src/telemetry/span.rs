//! A `tracing` span for each attempt. With no subscriber at its level, it costs one load and no allocation.

use tracing::field::Empty;
use tracing::span::Entered;
use tracing::{Level, Span, debug_span, level_enabled};

use super::Reporter;
use crate::error::ClassKind;

pub(crate) struct AttemptSpan(Option<Box<Open>>);

struct Open {
    span: Span,
    becomes_current: bool,
}

/// How an attempt ended.
#[derive(Clone, Copy)]
pub(crate) enum SpanOutcome {
    Success,
    Failed(ClassKind),
    TimedOut,
    Panicked,
    Cancelled,
    /// It was refused, or got a recorded outcome.
    NotStarted,
}

impl AttemptSpan {
    /// A child of the current span. `retries` came before it.
    #[inline]
    pub(crate) fn new(function: &Reporter, retries: u32, becomes_current: bool) -> Self {
        Self(if level_enabled!(Level::DEBUG) {
            open(function.name(), retries.saturating_add(1), becomes_current)
        } else {
            None
        })
    }

    #[inline]
    pub(crate) fn enter(&self) -> Option<Entered<'_>> {
        self.0.as_deref().filter(|open| open.becomes_current).map(|open| open.span.enter())
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn close(&mut self, outcome: SpanOutcome) {
        let Some(open) = self.0.take() else { return };
        let (word, is_error) = match outcome {
            SpanOutcome::Success => ("success", false),
            SpanOutcome::Cancelled => ("cancelled", false),
            SpanOutcome::NotStarted => ("not_started", false),
            SpanOutcome::TimedOut => ("timeout", true),
            SpanOutcome::Panicked => ("panic", true),
            SpanOutcome::Failed(ClassKind::Transient) => ("transient", true),
            SpanOutcome::Failed(ClassKind::Throttled) => ("throttled", true),
            SpanOutcome::Failed(ClassKind::Conflict) => ("conflict", true),
            SpanOutcome::Failed(ClassKind::Permanent) => ("permanent", true),
            SpanOutcome::Failed(ClassKind::Refused) => ("refused", true),
        };
        open.span.record("outcome", word).record("otel.status_code", is_error.then_some("ERROR"));
    }
}

#[cold]
fn open(function: &str, attempt: u32, becomes_current: bool) -> Option<Box<Open>> {
    let span = debug_span!(target: "resilience::attempt", "attempt", function, attempt, outcome = Empty, otel.status_code = Empty);
    (!span.is_disabled()).then(|| Box::new(Open { span, becomes_current }))
}
