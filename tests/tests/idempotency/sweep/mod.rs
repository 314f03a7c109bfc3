//! `testing::Sweep`, as its users meet it.

mod hidden_mistakes;
mod isolation;
mod limits;
mod mistakes;
mod saga_mistakes;
mod ways_in;

/// The sweeps in the manual, and the violations that it shows.
#[allow(warnings, clippy::pedantic, reason = "a page is a whole program, of which only the test runs here")]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/sweeps.rs"));
}

use std::fmt::Debug;

use resilience::idempotent;
use resilience::testing::{Effects, Sweep, Violation};

/// A correct function.
#[idempotent(name = "swept charge", key = "key", scope = (), skip(bank), operation = op, on_unknown = rerun)]
async fn charge(bank: Effects) -> anyhow::Result<u64> {
    Ok(bank.apply_once("charge", op.derived_key("charge")).await?)
}

#[track_caller]
fn assert_says(violation: &Violation, parts: &[&str]) {
    let story = violation.to_string();
    assert!(parts.iter().all(|part| story.contains(part)), "{story}\nlacks one of {parts:?}");
}

/// `sweep(true)` has a mistake, whose violation has `parts` and comes again when its case runs alone. `sweep(false)` passes.
async fn finds<'a, T: Debug + PartialEq, E: Debug>(parts: &[&str], sweep: impl Fn(bool) -> Sweep<'a, T, E>) {
    let violation = sweep(true).run().await.unwrap_err();
    assert_says(&violation, parts);
    if let Some(case) = violation.case() {
        assert_eq!(sweep(true).seed(99).only(case).run().await, Err(violation));
    }
    let report = sweep(false).pairs(40).run().await.unwrap();
    assert!(report.singles >= 26 && report.pairs == 40, "{report:?}");
}
