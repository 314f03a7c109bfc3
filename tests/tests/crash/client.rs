//! A client, which sends one order until it gets an answer.

use std::ops::Range;

use fastrand::Rng;
use resilience_tests::{ms, secs};
use tokio::time::{sleep, timeout};

use crate::crew::Crew;
use crate::protocol::{Answer, Mode, Order};
use crate::saga::ledger::Ledger;

/// Tries `first`, and then any of `others`. Gives `TryAgain` only if the service never came back.
pub(crate) async fn insist(crew: &Crew, order: Order, first: usize, others: Range<usize>, mut rng: Rng) -> Answer {
    let mut latest = Answer::TryAgain("no answer".to_owned());
    let retries = async {
        latest = crew.call(first, order).await;
        while let Answer::TryAgain(_) = latest {
            sleep(ms(rng.u64(20..500))).await;
            latest = crew.call(rng.usize(others.clone()), retry_of(crew, order)).await;
        }
    };
    let _ = timeout(secs(120), retries).await;
    latest
}

/// Once their saga is under way, it is for the recovery workers to finish it.
fn retry_of(crew: &Crew, order: Order) -> Order {
    let is_left =
        order.mode == Mode::RecoveredSaga && Ledger::of(&crew.setup.ledger, order.number).is_past_first_step();
    if is_left { Order { mode: Mode::LookAtSaga, ..order } } else { order }
}
