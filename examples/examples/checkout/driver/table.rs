//! The side-by-side table.

use std::time::Duration;

use super::Comparison;
use super::tally::Tally;

pub(super) type Row = (&'static str, fn(&Tally) -> String);

const PLACED: Row = ("orders placed", |t| format!("{} of {}", t.placed, t.customers));
pub(super) const LONGEST: Row = ("longest single request", |t| millis(t.longest_request));
pub(super) const P50: Row = ("p50 latency", |t| millis(t.latency(50)));
pub(super) const P99: Row = ("p99 latency", |t| millis(t.latency(99)));
pub(super) const DEGRADED: Row = ("degraded answers", |t| t.degraded.to_string());
pub(super) const DEAD_GATEWAY: Row =
    ("calls that reached the dead gateway", |t| t.seen.calls_to_dead_gateway.to_string());
pub(super) const DROPPED: Row = ("connections dropped", |t| t.seen.dropped_connections.to_string());
pub(super) const DOUBLE_CHARGES: Row = ("double charges in the ledger", |t| t.double_charges.to_string());
pub(super) const CHARGES: Row = ("charges in the ledger", |t| t.charges.to_string());
pub(super) const ORDERS: Row = ("orders in the shop's database", |t| t.orders.to_string());
pub(super) const TICKETS: Row = ("tickets in the kitchen's database", |t| t.tickets.to_string());
pub(super) const WRONGLY_CONFIRMED: Row = ("confirmed, but never ordered", |t| t.second_requests_confirmed.to_string());
pub(super) const REUSE_REFUSED: Row = ("refused with 422", |t| t.reused_keys_refused.to_string());
pub(super) const REPEATED: Row = ("requests that were sent again", |t| t.repeated_requests.to_string());
pub(super) const SHED: Row = ("recommendations shed", |t| t.recommendations_shed().to_string());
pub(super) const REFUNDS: Row = ("refunds in the ledger", |t| t.refunds.to_string());
pub(super) const GOOD_VIEWS: Row = ("full pages within a second", |t| format!("{} of {}", t.good_views, t.views));
pub(super) const VIEW_P99: Row = ("p99 latency of a page", |t| millis(t.view_latency(99)));
pub(super) const LONG_QUEUE: Row = ("calls in a long queue at the provider", |t| {
    format!("{} of {}", t.seen.calls_in_long_queue, t.seen.provider_calls)
});
pub(super) const AT_ONCE: Row = ("most calls at the provider at once", |t| t.seen.most_calls_at_once.to_string());
pub(super) const MENU_CALLS: Row = ("calls to the provider for the menu", |t| t.seen.menu_calls.to_string());
pub(super) const ETA_CALLS: Row = ("calls to the ETA service", |t| t.seen.eta_calls.to_string());

pub(crate) fn print_table(results: &[Comparison]) {
    println!();
    print_line("", "without", "with");
    for Comparison { scene, without, with } in results {
        print_section(scene.title, scene.rows, without, with);
    }

    let without = results.iter().map(|result| &result.without).fold(Tally::default(), Tally::plus);
    let with = results.iter().map(|result| &result.with).fold(Tally::default(), Tally::plus);
    println!("{}", "-".repeat(66));
    print_section(
        "Overall",
        &[P50, P99, LONGEST, DEGRADED, DEAD_GATEWAY, DOUBLE_CHARGES, ORDERS, TICKETS],
        &without,
        &with,
    );
}

fn print_section(title: &str, rows: &[Row], without: &Tally, with: &Tally) {
    println!("{title}");
    for (label, figure) in [PLACED].iter().chain(rows) {
        print_line(label, &figure(without), &figure(with));
    }
}

fn print_line(label: &str, without: &str, with: &str) {
    println!("  {label:<38}{without:>13}{with:>13}");
}

fn millis(duration: Duration) -> String {
    format!("{} ms", duration.as_millis())
}
