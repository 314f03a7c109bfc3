//! Two settings for one name, as in a rolling deploy.

use resilience_tests::{ms, secs};
use tokio::time::sleep;

use crate::fleet::Fleet;
use crate::ledger::{Ledger, between, now};
use crate::protocol::{Guard, Load, Order, Setup};
use crate::{per_second, quick_or_long, redis, until};

/// The old processes allow `strict` by `measure`, and the new ones `loose`.
async fn deploy(load: Load, measure: fn(&Ledger) -> u64, [strict, loose]: [u32; 2]) {
    let redis = redis().await;
    let [old, new] = [strict, loose].map(|it| Setup { quota: per_second(it), permits: it, ..Setup::at(redis.url()) });
    let (mut fleet, order) = (Fleet::start(&old, 4).await, Order::Offer(load));
    fleet.tell_all(order).await;
    for number in 0..4 {
        fleet.add(&new).tell(order).await;
        fleet.until_all("all know that the settings differ", |status| status.differing_settings > 0).await;
        fleet.until_more_start(5).await;
        sleep(quick_or_long(ms(100), secs(3))).await;
        if number < 3 {
            fleet.processes[number].leave().await;
        }
    }
    let left = now();
    let mixed = measure(&fleet.ledger());
    assert!(mixed <= strict.into(), "{:?}: {mixed}", load.guard);

    fleet.processes[3].leave().await;
    fleet.until_all("the old setting is forgotten", |status| status.differing_settings == 0).await;
    until("the new setting holds", async || measure(&fleet.ledger()) > strict.into()).await;
    let took = between(left, now());
    sleep(secs(1)).await;
    let most = measure(&fleet.ledger());
    println!(
        "{:?} from {strict} to {loose}: {mixed} with both; {most} from {took:.1?} after the last old process",
        load.guard
    );
    assert!(most <= loose.into(), "{:?}: {most}", load.guard);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_stricter_setting_holds_until_its_last_process_has_left() {
    tokio::join!(
        deploy(Guard::RateLimit.load(50.0), |ledger| ledger.busiest(secs(1)), [20, 100]),
        deploy(Guard::Bulkhead.load(50.0).taking(ms(200)), Ledger::most_running, [4, 12]),
    );
}
