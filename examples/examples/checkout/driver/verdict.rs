//! Decides the exit code.

use std::time::Duration;

use super::Comparison;
use super::tally::Tally;

/// The longest timeout in `service/protected.rs`.
const BOUND: Duration = Duration::from_millis(1500);
/// For a busy machine. With the bound it is still less than the HTTP client's own timeout.
const SLACK: Duration = Duration::from_secs(1);
const LEAST_PERCENT_PLACED: usize = 95;

/// Everything that went against expectation, a line each.
pub(crate) fn failures(results: &[Comparison]) -> Vec<String> {
    let of_scene = |result: &Comparison| {
        let unmet = result.scene.claims.iter().filter(|(_, holds)| !holds(result));
        let unmet = unmet.map(|(claim, _)| format!("it did not show that {claim}"));
        let all = broken_promises(&result.with).into_iter().chain(unmet);
        all.map(|failure| format!("{}: {failure}", result.scene.title)).collect::<Vec<_>>()
    };
    results.iter().flat_map(of_scene).collect()
}

/// What the protected service owes in every scene.
fn broken_promises(
    &Tally { double_charges, wrong_books, longest_request, placed, turned_down, customers, .. }: &Tally,
) -> Vec<String> {
    let mut broken = Vec::new();
    if double_charges > 0 {
        broken.push(format!("the protected service made {double_charges} double charges"));
    }
    if wrong_books > 0 {
        broken.push(format!("{wrong_books} protected customers have too many or too few refunds, orders or tickets"));
    }
    if longest_request > BOUND + SLACK {
        broken.push(format!("a protected request took {longest_request:.1?}, and its bound is {BOUND:?}"));
    }
    if placed * 100 < (customers - turned_down) * LEAST_PERCENT_PLACED {
        broken.push(format!("the protected service placed only {placed} of {customers} orders"));
    }
    broken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_promise_can_be_broken() {
        let kept = || Tally { customers: 20, placed: 19, longest_request: BOUND + SLACK, ..Tally::default() };
        assert_eq!(broken_promises(&kept()), [""; 0]);
        for (tally, expected) in [
            (Tally { double_charges: 1, ..kept() }, "1 double charges"),
            (Tally { longest_request: Duration::from_secs(3), ..kept() }, "took 3.0s"),
            (Tally { wrong_books: 2, ..kept() }, "orders or tickets"),
            (Tally { placed: 18, ..kept() }, "only 18 of 20"),
        ] {
            let broken = broken_promises(&tally);
            assert!(matches!(&broken[..], [only] if only.contains(expected)), "{broken:?}");
        }
    }
}
