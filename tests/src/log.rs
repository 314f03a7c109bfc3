//! Captures the library's `tracing` events on one thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Once;

use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

thread_local! {
    static CAPTURED: RefCell<Option<Vec<Logged>>> = const { RefCell::new(None) };
}

/// One event.
#[derive(Clone, Debug, Default)]
pub struct Logged {
    /// Every field, as text.
    pub fields: BTreeMap<&'static str, String>,
    /// The name of the span that it was in.
    pub span: Option<&'static str>,
}

/// Captures until it is dropped.
#[derive(Debug)]
pub struct Log(());

impl Log {
    /// The subscriber is global, because tracing's cache of interests races with per-thread ones.
    pub fn start() -> Self {
        static SUBSCRIBE: Once = Once::new();
        SUBSCRIBE.call_once(|| {
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Capture)).unwrap();
        });
        tracing::callsite::rebuild_interest_cache();
        CAPTURED.set(Some(Vec::new()));
        Self(())
    }

    /// All events so far.
    pub fn all(&self) -> Vec<Logged> {
        CAPTURED.with_borrow(|events| events.clone().unwrap_or_default())
    }

    /// The value of `field` in each event so far whose `event` field is `name`.
    pub fn values(&self, name: &str, field: &str) -> Vec<String> {
        let named = self.all().into_iter().filter(|logged| logged.fields["event"] == name);
        named.map(|logged| logged.fields[field].clone()).collect()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        CAPTURED.set(None);
    }
}

struct Capture;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Capture {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    /// A span allocates, and a test on another thread may be counting that.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target() != "resilience::attempt" || CAPTURED.with_borrow(Option::is_some)
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let _ = CAPTURED.try_with(|captured| {
            if let (Some(events), "resilience") = (&mut *captured.borrow_mut(), event.metadata().target()) {
                let mut logged =
                    Logged { span: context.event_span(event).map(|span| span.name()), ..Logged::default() };
                event.record(&mut logged);
                events.push(logged);
            }
        });
    }
}

impl Visit for Logged {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.insert(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.fields.insert(field.name(), format!("{value:?}"));
    }
}
