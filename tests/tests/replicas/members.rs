//! Processes join, leave, are killed and are frozen.

use futures_util::future::join_all;
use resilience_tests::{ms, secs};
use tokio::time::sleep;

use crate::fleet::Fleet;
use crate::ledger::{Micros, between, now};
use crate::protocol::{Guard, Load, Order, Quota, Setup};
use crate::{per_second, redis, until};

/// Each process offers `load`. One is frozen until the others have forgotten it, and another for less than a lease.
async fn churn(setup: &Setup, load: Load) -> (Fleet, f64) {
    let (mut fleet, order) = (Fleet::start(setup, 6).await, Order::Offer(load));
    let began = now();
    fleet.tell_all(order).await;
    fleet.until_more_start(50).await;
    fleet.processes[0].freeze().await;
    fleet.processes[1].kill().await;
    fleet.processes[2].leave().await;
    for _ in 0..3 {
        fleet.add(setup).tell(order).await;
        sleep(ms(300)).await;
    }
    fleet.processes[3].freeze().await;
    sleep(ms(1300)).await;
    fleet.processes[3].thaw().await;
    fleet.until_all("those that have gone are forgotten", |status| status.members == 6).await;
    fleet.processes[0].thaw().await;
    fleet.until_all("the frozen one is a member again", |status| status.members == 7 && !status.is_lost).await;
    sleep(secs(1)).await;
    fleet.until_more_start(50).await;
    fleet.tell_all(Order::Stop).await;
    (fleet, between(began, now()).as_secs_f64())
}

async fn rate_limit(quota: Quota) {
    let redis = redis().await;
    let (mut fleet, seconds) = churn(&Setup { quota, ..Setup::at(redis.url()) }, Guard::RateLimit.load(500.0)).await;
    let (ledger, losses) = (fleet.ledger(), fleet.sum(|status| status.losses).await);
    let (peak, used) = (ledger.peak(quota), 100.0 * ledger.total() as f64 / (quota.per_second() * seconds));
    println!("Churn, {quota:?}: peak {peak} of {}; {used:.0}% of the rate used; {losses} losses", quota.at_once());
    assert!(peak <= quota.at_once(), "{quota:?}: {peak}");
}

async fn bulkhead() {
    let redis = redis().await;
    let setup = Setup::at(redis.url());
    let (mut fleet, _) = churn(&setup, Guard::Bulkhead.load(100.0).taking(ms(50))).await;
    let (most, losses) = (fleet.ledger().most_running(), fleet.sum(|status| status.losses).await);
    println!("Churn, bulkhead: {most} of {} at once; {losses} losses", setup.permits);
    assert!(most <= setup.permits.into(), "{most}");
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_ceilings_hold_while_processes_come_and_go() {
    let quotas = [per_second(1000), Quota { burst: Some(300), ..per_second(1000) }];
    tokio::join!(join_all(quotas.map(rate_limit)), bulkhead());
}

async fn permits_come_back(is_killed: bool) {
    let redis = redis().await;
    let (setup, load) = (Setup::at(redis.url()), Guard::Bulkhead.load(100.0).hanging());
    let (mut fleet, permits) = (Fleet::start(&setup, 4).await, u64::from(setup.permits));
    fleet.processes[0].tell(Order::Offer(load)).await;
    until("one process has every permit", async || fleet.ledger().total() >= permits).await;
    fleet.tell_all(Order::Offer(load)).await;
    fleet.until_each_counts("all are refused", |status| status.calls.overloaded).await;

    let stopped = now();
    if is_killed {
        fleet.processes[0].kill().await;
    } else {
        fleet.processes[0].freeze().await;
    }
    until("the others have every permit", async || fleet.ledger().total() >= 2 * permits).await;
    if !is_killed {
        fleet.processes[0].thaw().await;
    }
    fleet.until_each_counts("all are refused again", |status| status.calls.overloaded).await;
    let ledger = fleet.ledger();
    let took = between(stopped, ledger.0.last().unwrap().began);
    println!("A {} process's permits were back in {took:.2?}", if is_killed { "killed" } else { "frozen" });
    assert_eq!((ledger.within(0, stopped).total(), ledger.within(stopped, Micros::MAX).total()), (permits, permits));
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_permits_of_a_killed_or_frozen_process_come_back() {
    tokio::join!(permits_come_back(true), permits_come_back(false));
}
