//! Notes each decision to undo in its order's ledger, from the library's log. The first undo may come a lease later,
//! and a step must not start in between either.

use std::fmt;

use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::ledger::{Entry, Ledger};

tokio::task_local! {
    pub(super) static LEDGER: Ledger;
}

struct Decisions;

impl<S: Subscriber> Layer<S> for Decisions {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "event" && format!("{value:?}").trim_matches('"') == "undoing" {
                LEDGER.with(|ledger| ledger.note(Entry::Decided));
            }
        });
    }
}

pub(crate) fn watch() {
    let filter = tracing_subscriber::filter::filter_fn(|event| event.fields().field("event").is_some());
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Decisions).with(filter)).unwrap();
}
