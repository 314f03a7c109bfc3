//! The quick form of the `limits` command: a few pairs that hold every trouble, with less traffic.

use resilience_simulation::limits::Trouble::{
    BadTenant, ColdStart, FarRedis, FewCalls, ManyCalls, Outage, QuickBodies, Reload, ShortProcesses, SickProcess,
    SickReplica, SlowBodies, SlowRedis, Slowdown, Streams,
};
use resilience_simulation::limits::{Cell, Limiter, Scale, Trouble};

const QUICK: Scale = Scale { usual: 3.0, most: 15.0 };

const PAIRS: [[Trouble; 2]; 9] = [
    [ColdStart, ManyCalls],
    [BadTenant, ShortProcesses],
    [SickReplica, Streams],
    [FewCalls, SlowBodies],
    [Slowdown, Reload],
    [FewCalls, Outage],
    [SickProcess, ManyCalls],
    [FarRedis, ShortProcesses],
    [SlowRedis, QuickBodies],
];

/// A fleet costs far more to simulate, so a shared limiter meets only a fleet's troubles.
fn is_quick(cell: Cell) -> bool {
    let is_of_fleet =
        cell.has(FarRedis) || cell.has(SlowRedis) || cell.has(SickProcess) && cell.limiter == Limiter::Breaker;
    PAIRS.contains(&cell.troubles) && cell.is_shared == is_of_fleet
}

fn assert_promises(limiter: Limiter) {
    let cells = Cell::all(QUICK).into_iter().zip(0..);
    let chosen = cells.filter(|(cell, _)| cell.limiter == limiter && is_quick(*cell));
    let verdicts = chosen.map(|(cell, seed)| (cell.to_string(), cell.run(seed)));
    let broken: Vec<_> = verdicts.filter(|(_, verdict)| !verdict.holds()).collect();
    assert!(broken.is_empty(), "{broken:?}");
}

#[test]
fn a_fixed_bulkhead_keeps_both_promises() {
    assert_promises(Limiter::Bulkhead);
}

#[test]
fn an_adaptive_bulkhead_keeps_both_promises() {
    assert_promises(Limiter::Adaptive);
}

#[test]
fn an_adaptive_limit_takes_neither_its_own_refusals_nor_a_long_tail_for_a_queue() {
    for troubles in [[Slowdown, Outage], [SlowBodies, Reload]] {
        let verdict = Cell { limiter: Limiter::Adaptive, is_shared: false, troubles, scale: Scale::FULL }.run(1);
        assert!(verdict.holds(), "{troubles:?}: {verdict:?}");
    }
}

#[test]
fn an_adaptive_limit_comes_back_after_a_hang_that_fills_its_ceiling() {
    let is_it = |(cell, _): &(Cell, u64)| cell.limiter == Limiter::Adaptive && cell.troubles == [SlowBodies, Outage];
    let (cell, seed) = Cell::all(Scale::FULL).into_iter().zip(2027 << 32..).find(is_it).unwrap();
    let verdict = cell.run(seed);
    assert!(verdict.holds(), "{verdict:?}");
}

#[test]
fn a_rate_limit_keeps_both_promises() {
    assert_promises(Limiter::Rate);
}

#[test]
fn a_weighted_rate_limit_keeps_both_promises() {
    assert_promises(Limiter::Weighted);
}

#[test]
fn a_rate_limit_for_each_visitor_keeps_both_promises() {
    assert_promises(Limiter::Per);
}

#[test]
fn a_breaker_serves_the_calls_that_a_healthy_dependency_has_room_for() {
    assert_promises(Limiter::Breaker);
}
