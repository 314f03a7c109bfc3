//! Each attempt has a span.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use resilience::{retry, timeout};
use resilience_tests::{AppError, Log, Logged, isolated};
use tracing::span::{Attributes, Id, Record};
use tracing::{Instrument, Span, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// The closed spans, each with the name of its parent.
#[derive(Clone, Default)]
struct Closed(Arc<Mutex<Vec<Logged>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Closed {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let span = context.span(id).unwrap();
        let mut logged = Logged { span: span.parent().map(|parent| parent.name()), ..Logged::default() };
        attributes.record(&mut logged);
        span.extensions_mut().insert(logged);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        values.record(context.span(id).unwrap().extensions_mut().get_mut::<Logged>().unwrap());
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        self.0.lock().extend(context.span(&id).unwrap().extensions_mut().remove::<Logged>());
    }
}

fn current_span() -> Option<&'static str> {
    Span::current().metadata().map(tracing::Metadata::name)
}

#[tokio::test(start_paused = true)]
async fn it_is_a_child_of_the_callers_and_tells_how_the_attempt_ended() {
    #[retry]
    #[timeout("1s")]
    async fn flaky(calls: &AtomicU32) -> Result<Option<&'static str>, AppError> {
        match calls.fetch_add(1, Relaxed) {
            0 => Err(AppError::Transient),
            1 => pending().await,
            _ => Ok(current_span()),
        }
    }
    // The global subscriber keeps the span's call site enabled, whatever other threads do.
    let (_registry, _log, closed) = (isolated(), Log::start(), Closed::default());
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(closed.clone()));
    assert_eq!(flaky(&AtomicU32::new(0)).instrument(tracing::info_span!("request")).await, Ok(Some("attempt")));

    let spans = closed.0.lock();
    let field = |name| spans[..3].iter().map(|span| span.fields.get(name).map_or("", |it| it)).collect::<Vec<_>>();
    assert_eq!(field("attempt"), ["1", "2", "3"]);
    assert_eq!(field("outcome"), ["transient", "timeout", "success"]);
    assert_eq!(field("otel.status_code"), ["ERROR", "ERROR", ""]);
    assert!(spans[..3].iter().all(|span| span.span == Some("request") && span.fields["function"].ends_with("::flaky")));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_records_a_field_in_the_callers_span_still_reaches_it() {
    #[timeout("1s")]
    async fn handler() -> Result<(), AppError> {
        Span::current().record("user", 7);
        Ok(())
    }
    let (_registry, _log, closed) = (isolated(), Log::start(), Closed::default());
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(closed.clone()));
    handler().instrument(tracing::info_span!("request", user = tracing::field::Empty)).await.unwrap();
    let spans = closed.0.lock();
    assert_eq!((spans[0].fields["outcome"].as_str(), spans[1].fields["user"].as_str()), ("success", "7"));
}
