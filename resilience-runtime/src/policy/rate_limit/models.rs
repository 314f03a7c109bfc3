//! The rate limit under loom.

use std::time::Duration;

use super::{RateLimit, RateLimitOptions};
use crate::context::Priority;
use crate::policy::{Admission, Demand, Limiter, Policy};
use crate::settings::{Options, Rate};
use crate::util::clock::{LazyNow, Timestamp};
use crate::util::sync::model::{check, join, race, spawn};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn one_every(interval: Duration) -> RateLimitOptions {
    RateLimitOptions::new().rate(Rate::new(1, interval)).burst(2)
}

fn limit(options: RateLimitOptions) -> RateLimit {
    RateLimit::new("model", |_| options).unwrap()
}

/// The wait for the call's slot, or the refusal's `retry_after`.
fn call(limit: &RateLimit) -> Result<Duration, Duration> {
    let mut demand = Demand {
        may_wait: true,
        function: limit.reporter(),
        priority: Priority::Normal,
        deadline: Timestamp::NEVER,
        now: &mut LazyNow::new(),
    };
    match limit.acquire(&mut demand).map_err(|refusal| refusal.retry_after().unwrap())? {
        Admission::Granted(_) => Ok(Duration::ZERO),
        // Kept, because a wait that is dropped gives its slot back.
        Admission::Waiting(wait) => {
            let slot = wait.until();
            std::mem::forget(wait);
            Ok(slot.since(demand.now.get()))
        }
    }
}

#[test]
fn calls_at_once_get_the_burst_and_no_more() {
    check(|| {
        let limit = limit(one_every(SECOND));
        let mut calls = race(&limit, [call; 3]);
        calls.sort_unstable();
        assert_eq!(calls, [Ok(Duration::ZERO), Ok(Duration::ZERO), Err(SECOND)]);
    });
}

#[test]
fn a_slot_that_is_given_back_goes_to_one_call() {
    check(|| {
        let limit = limit(one_every(SECOND).burst(1).max_wait(HOUR));
        let [_, dropped] = [(); 2].map(|()| call(&limit).unwrap());
        let callers = [(); 2].map(|()| spawn(&limit, call));
        limit.bucket.give_back(Timestamp::now() + dropped);
        let [first, second] = join(callers);
        let mut waits = [first, second, call(&limit)];
        waits.sort_unstable();
        assert_eq!(waits, [1, 2, 3].map(|seconds| Ok(SECOND * seconds)));
    });
}

/// One call races a change of the interval, after `earlier` calls.
fn race_a_reload(old: Duration, new: Duration, earlier: usize) {
    let limit = limit(one_every(old));
    assert!((0..earlier).all(|_| call(&limit).is_ok()));
    let reload = spawn(&limit, move |limit| limit.apply(one_every(new).settings()));
    let racing = call(&limit);
    join([reload]);
    if earlier < 2 {
        assert_eq!(racing, Ok(Duration::ZERO));
    } else {
        assert!(racing == Err(old) || racing == Err(new), "{racing:?}");
    }
    assert!((earlier + 1..2).all(|_| call(&limit).is_ok()), "a part of the burst was lost");
    assert_eq!(call(&limit), Err(new));
}

#[test]
fn a_call_that_races_a_change_of_rate_costs_one_call() {
    check(|| race_a_reload(HOUR, SECOND, 0));
    check(|| race_a_reload(SECOND, HOUR, 0));
    check(|| race_a_reload(HOUR, SECOND, 1));
    check(|| race_a_reload(SECOND, HOUR, 1));
}

#[test]
fn a_call_that_races_a_change_of_rate_is_refused_if_the_burst_is_used_up() {
    check(|| race_a_reload(HOUR, SECOND, 2));
    check(|| race_a_reload(SECOND, HOUR, 2));
}

/// With no `burst`, a count that is large enough for an allowance, and two calls of it left.
fn nearly_used_up() -> (RateLimit, RateLimitOptions) {
    let options = RateLimitOptions::new().rate(Rate::per_second(200));
    let limit = limit(options);
    call(&limit).unwrap();
    // As if 197 more had passed, which is too many steps for loom.
    limit.bucket.allowance.grant(2, Timestamp::now());
    (limit, options)
}

#[test]
fn calls_at_once_get_the_rest_of_the_window_and_no_more() {
    check(|| {
        let mut calls = race(&nearly_used_up().0, [call; 3]);
        calls.sort_unstable();
        assert_eq!(calls, [Ok(Duration::ZERO), Ok(Duration::ZERO), Err(SECOND)]);
    });
}

#[test]
fn a_call_that_races_a_change_of_algorithm_costs_one_call() {
    check(|| {
        let (limit, options) = nearly_used_up();
        for options in [options.burst(200), options] {
            let reload = spawn(&limit, move |limit| limit.apply(options.settings()));
            assert_eq!(call(&limit), Ok(Duration::ZERO));
            join([reload]);
        }
        assert_eq!(limit.status().available, 0);
    });
}
