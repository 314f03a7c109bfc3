//! A fleet that is far away, slow or stalled.

use std::time::Duration;

use futures_util::future::join_all;
use resilience::fleet::MemoryFleet;
use resilience::{Error, ErrorKind, Registry, bulkhead, circuit_breaker, rate_limit, with_deadline};
use resilience_tests::{ms, secs};
use tokio::time::{Instant, sleep};

use crate::fleet::like_local::rate;
use crate::fleet::quota::limits;
use crate::fleet::support::{Ledger, members};

#[rate_limit(name = "slow", rate = "100/s", per = tenant, shared)]
#[bulkhead(name = "slow", limit = 40, per = tenant, shared)]
#[circuit_breaker(name = "slow", per = tenant, shared)]
async fn all_three(tenant: u32) -> Result<(), Error> {
    Ok(())
}

async fn wait_of(member: &Registry, tenant: u32) -> Duration {
    let began = Instant::now();
    member.scope(all_three(tenant)).await.unwrap();
    began.elapsed()
}

/// Of the calls that four members are offered in 20 s, one in each `gap`, the percentage that passes.
async fn offered(round_trip: Duration, calls: u32, seconds: u64, gap: Duration) -> u64 {
    let (fleet, ledger) = (MemoryFleet::new(), Ledger::default());
    fleet.set_round_trip(round_trip);
    let (members, limits) = limits(&fleet, 4, rate(calls, seconds)).await;
    let count = u32::try_from(20_000 / gap.as_millis()).unwrap();
    join_all((0..count).zip(limits.iter().cycle()).map(async |(number, limit)| {
        sleep(gap * number).await;
        limit.call(async { ledger.add(1) }).await.ok();
    }))
    .await;
    assert!(ledger.busiest(secs(seconds)) <= calls.into(), "{round_trip:?}");
    assert!(members.iter().all(|member| member.snapshot().fleet.unwrap().losses == 0), "{round_trip:?}");
    ledger.total() * 100 / u64::from(count)
}

#[tokio::test(start_paused = true)]
async fn a_fleet_that_answers_within_a_second_keeps_the_quota_and_serves_the_calls_below_it() {
    for round_trip in [40, 300, 1000].map(ms) {
        assert_eq!(offered(round_trip, 3000, 60, ms(20)).await, 100, "{round_trip:?}");
        assert!(offered(round_trip, 500, 60, ms(20)).await >= 48, "{round_trip:?}");
        offered(round_trip, 25, 1, ms(20)).await;
    }
    assert_eq!(offered(ms(40), 100, 1, ms(14)).await, 100);
}

#[tokio::test(start_paused = true)]
async fn a_bulkhead_with_room_serves_its_calls_however_slow_the_fleet() {
    for (round_trip, gap, body) in [(300, 5, 100), (900, 5, 100), (300, 3, 10), (900, 20, 10)] {
        let (fleet, running) = (MemoryFleet::new(), tokio::sync::Semaphore::new(40));
        fleet.set_round_trip(ms(round_trip));
        let members = members(&fleet, 4, |_, builder| builder.bulkhead("db", |b| b.limit(40).shared(true))).await;
        let mut random = fastrand::Rng::with_seed(1);
        let arrivals = (0..10_000 / gap).map(|number| (ms(gap * number), &members[random.usize(..4)]));
        let served = join_all(arrivals.map(async |(time, member)| {
            sleep(time).await;
            let work = async {
                let _held = running.try_acquire().unwrap();
                sleep(ms(body)).await;
            };
            member.bulkhead("db").unwrap().call(work).await.is_ok()
        }))
        .await;
        let refused = served.iter().filter(|served| !**served).count();
        assert!(refused * 20 <= served.len(), "{refused} of {} at {round_trip}, {gap}, {body}", served.len());
    }
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_for_two_round_trips_even_in_a_process_that_has_just_started() {
    let fleet = MemoryFleet::new();
    fleet.set_round_trip(ms(800));
    let builder = Registry::builder().fleet(fleet).rate_limit("new", |_| rate(600, 60).shared(true));
    let member = builder.bulkhead("new", |b| b.limit(40).shared(true)).build().unwrap();
    let (limit, bulkhead) = (member.rate_limit("new").unwrap(), member.bulkhead("new").unwrap());
    join_all((0..30).map(async |number| {
        sleep(ms(70) * number).await;
        let began = Instant::now();
        let (limited, permit) = tokio::join!(limit.call(async {}), bulkhead.acquire());
        assert!(limited.is_ok() && permit.is_ok() && began.elapsed() <= ms(900), "{number}: {:?}", began.elapsed());
        sleep(secs(5)).await;
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_process_with_looser_settings_passes_no_ceiling_with_its_first_calls() {
    let (fleet, ledger) = (MemoryFleet::new(), Ledger::default());
    fleet.set_round_trip(ms(300));
    let join = |options: resilience::options::RateLimitOptions, permits| {
        let builder = Registry::builder().fleet(fleet.clone()).rate_limit("api", |_| options.shared(true));
        builder.bulkhead("db", |b| b.limit(permits).shared(true)).build().unwrap()
    };
    let call = async |member: &Registry, name| {
        let limit = member.rate_limit("api").unwrap().per_key(name).unwrap();
        join_all((0..20).map(|_| limit.call(async { ledger.add(1) }))).await;
    };
    let strict = join(rate(10, 3600), 2);
    let _db = strict.bulkhead("db").unwrap();
    call(&strict, "used").await;
    sleep(secs(5)).await;
    let loose = join(rate(100, 1), 50);
    let db = loose.bulkhead("db").unwrap();
    let (permits, (), ()) =
        tokio::join!(join_all((0..20).map(|_| db.acquire())), call(&loose, "used"), call(&loose, "unused"));
    assert_eq!(permits.iter().flatten().count(), 2);
    sleep(secs(5)).await;
    call(&strict, "used").await;
    call(&strict, "unused").await;
    assert!((10..=20).contains(&ledger.total()), "{}", ledger.total());
}

/// A request then often overtakes an earlier one.
#[tokio::test(start_paused = true)]
async fn the_ceilings_hold_while_the_round_trip_jumps_about() {
    let (fleet, mut random) = (MemoryFleet::new(), fastrand::Rng::with_seed(1));
    let members = members(&fleet, 3, |_, builder| {
        builder.rate_limit("api", |_| rate(100, 5).shared(true)).bulkhead("db", |b| b.limit(12).shared(true))
    })
    .await;
    let (ledger, running, ran) = (Ledger::default(), tokio::sync::Semaphore::new(12), Ledger::default());
    let arrivals = (0..1500).map(|number| (ms(40 * number), ms(random.u64(..950)), &members[random.usize(..3)]));
    join_all(arrivals.map(async |(time, round_trip, member)| {
        sleep(time).await;
        fleet.set_round_trip(round_trip);
        let work = async {
            let _held = running.try_acquire().unwrap();
            ran.add(1);
            sleep(ms(400)).await;
        };
        let (limit, bulkhead) = (member.rate_limit("api").unwrap(), member.bulkhead("db").unwrap());
        let _ = tokio::join!(limit.call(async { ledger.add(1) }), bulkhead.call(work));
    }))
    .await;
    assert!(
        ledger.busiest(secs(5)) <= 100 && ledger.total() > 750 && ran.total() > 750,
        "{:?}",
        [ledger.total(), ran.total()]
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_overtakes_another_keeps_its_grant() {
    let fleet = MemoryFleet::new();
    let (_members, limits) = limits(&fleet, 1, rate(2, 3600)).await;
    fleet.set_round_trip(ms(800));
    let second = async {
        sleep(ms(50)).await;
        fleet.set_round_trip(ms(10));
        limits[0].call(async {}).await
    };
    assert_eq!(tokio::join!(limits[0].call(async {}), second), (Ok(()), Ok(())));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_refuses_no_later_call_whose_unit_has_come_back() {
    let fleet = MemoryFleet::new();
    let (_members, limits) = limits(&fleet, 2, rate(2, 1).burst(1)).await;
    limits[0].call(async {}).await.unwrap();
    fleet.set_round_trip(ms(800));
    // The fleet has no unit after 400 ms, when it runs the request, and has one by the time of its reply.
    limits[1].call(async {}).await.unwrap_err();
    limits[1].call(async {}).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_quiet_member_fetches_ahead_from_a_slow_fleet() {
    let fleet = MemoryFleet::new();
    fleet.set_round_trip(ms(800));
    let configure = |_, builder: resilience::RegistryBuilder| {
        builder.rate_limit("ahead", |_| rate(6000, 60).shared(true)).bulkhead("ahead", |b| b.limit(40).shared(true))
    };
    let member = members(&fleet, 2, configure).await.remove(0);
    let (limit, bulkhead) = (member.rate_limit("ahead").unwrap(), member.bulkhead("ahead").unwrap());
    for number in 0..40 {
        let began = Instant::now();
        limit.call(bulkhead.call(sleep(ms(5)))).await.unwrap().unwrap();
        assert!(number < 3 || began.elapsed() == ms(5), "call {number}: {:?}", began.elapsed());
        sleep(ms(1300)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_calls_of_an_outage_wait_and_for_a_second() {
    let fleet = MemoryFleet::new();
    let members = members(&fleet, 2, |_, builder| builder).await;
    fleet.set_round_trip(Duration::MAX);
    assert_eq!(wait_of(&members[0], 0).await, secs(1));
    for tenant in 0..100 {
        assert_eq!(wait_of(&members[0], tenant % 30).await, ms(0), "{tenant}");
        sleep(ms(300)).await;
    }
    fleet.set_round_trip(ms(40));
    sleep(secs(10)).await;
    assert_eq!(wait_of(&members[0], 100).await, ms(120));
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_half_of_its_time_and_then_passes_no_ceiling() {
    let fleet = MemoryFleet::new();
    let configure = |_, builder: resilience::RegistryBuilder| {
        builder
            .rate_limit("half", |_| rate(100, 1).shared(true))
            .bulkhead("half", |b| b.shared(true))
            .circuit_breaker("half", |b| b.shared(true))
    };
    let member = members(&fleet, 1, configure).await.remove(0);
    fleet.set_round_trip(ms(800));
    let (limit, bulkhead) = (member.rate_limit("half").unwrap(), member.bulkhead("half").unwrap());
    let (breaker, began) = (member.circuit_breaker("half").unwrap().per_key(&1).unwrap(), Instant::now());
    let calls =
        async { tokio::join!(limit.call(async {}), bulkhead.call(async {}), breaker.call(async { Ok::<_, ()>(()) })) };
    let (limited, overloaded, passed) = with_deadline(began + ms(200), calls).await;
    assert_eq!((began.elapsed(), passed.is_ok()), (ms(100), true));
    for (refusal, kind) in
        [(limited.unwrap_err(), ErrorKind::RateLimited), (overloaded.unwrap_err(), ErrorKind::Overloaded)]
    {
        assert_eq!(refusal.kind(), kind);
        assert!(refusal.to_string().contains("the fleet did not answer"), "{refusal}");
    }
}
