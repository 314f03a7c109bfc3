//! A replica's process. It takes orders on its standard input, and ends when that does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use resilience::fleet::RedisFleet;
use resilience::options::{Rate, RateLimitOptions};
use resilience::{BreakerState, ErrorKind, Registry, bulkhead, circuit_breaker, rate_limit};
use resilience_tests::{AppError, kind_of, ms, secs};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::ledger::{Micros, Writer, now};
use crate::protocol::{Calls, Guard, Load, Order, PROBES, SETUP_VARIABLE, Setup, Status};

/// A process that has fallen further behind than this leaves those calls out.
const CATCH_UP: Duration = ms(100);

/// The most tasks that make calls.
const TASKS: usize = 200;

struct Replica {
    ledger: Writer,
    calls: Mutex<Calls>,
}

struct Call<'a> {
    replica: &'a Replica,
    load: Load,
    called: Micros,
    cost: u64,
}

impl Call<'_> {
    async fn body(&self) -> Result<(), AppError> {
        let began = now();
        let entry = self.replica.ledger.begin(self.called, began, self.cost);
        self.count(began, |calls| &mut calls.started);
        if !self.load.takes.is_zero() {
            sleep(self.load.takes).await;
            self.replica.ledger.end(entry, now());
        }
        if self.load.fails { Err(AppError::Transient) } else { Ok(()) }
    }

    fn count(&self, decided: Micros, counter: fn(&mut Calls) -> &mut u64) {
        let mut calls = self.replica.calls.lock();
        *counter(&mut calls) += 1;
        calls.longest_wait = calls.longest_wait.max(Duration::from_micros(decided.saturating_sub(self.called)));
    }
}

#[rate_limit(name = "api", rate = "1/s", shared)]
async fn limited(call: &Call<'_>) -> Result<(), AppError> {
    call.body().await
}

#[rate_limit(name = "tokens", rate = "1/s", cost = call.cost, shared)]
async fn weighted(call: &Call<'_>) -> Result<(), AppError> {
    call.body().await
}

#[rate_limit(name = "tenants", rate = "1/s", per = tenant, shared)]
async fn per_value(tenant: u64, call: &Call<'_>) -> Result<(), AppError> {
    call.body().await
}

#[bulkhead(name = "api", shared)]
async fn in_bulkhead(call: &Call<'_>) -> Result<(), AppError> {
    call.body().await
}

#[circuit_breaker(name = "api", shared)]
async fn behind_breaker(call: &Call<'_>) -> Result<(), AppError> {
    call.body().await
}

#[rate_limit(name = "api", rate = "1/s", shared)]
#[bulkhead(name = "api", shared)]
#[circuit_breaker(name = "api", shared)]
async fn all_three(call: &Call<'_>) -> Result<(), AppError> {
    call.body().await
}

impl Replica {
    async fn call(&self, load: Load) {
        let cost = if load.guard == Guard::Weighted { fastrand::u64(1..20) } else { 1 };
        let call = Call { replica: self, load, called: now(), cost };
        let result = match load.guard {
            Guard::RateLimit => limited(&call).await,
            Guard::Weighted => weighted(&call).await,
            Guard::PerValue => per_value(fastrand::u64(..), &call).await,
            Guard::Bulkhead => in_bulkhead(&call).await,
            Guard::Breaker => behind_breaker(&call).await,
            Guard::AllThree => all_three(&call).await,
        };
        match kind_of(&result) {
            None => {}
            Some(ErrorKind::RateLimited) => {
                self.ledger.refuse(call.called, cost);
                call.count(now(), |calls| &mut calls.rate_limited);
            }
            Some(ErrorKind::Overloaded) => call.count(now(), |calls| &mut calls.overloaded),
            Some(ErrorKind::CircuitOpen) => call.count(now(), |calls| &mut calls.circuit_open),
            Some(_) => panic!("a call failed: {result:?}"),
        }
    }

    /// Calls come by the clock, whether or not the earlier ones have ended.
    async fn offer(&'static self, load: Load) {
        let (gap, tasks) = (secs(1).div_f64(load.per_second), Arc::new(Semaphore::new(TASKS)));
        let mut due = Instant::now() + load.delay;
        loop {
            sleep_until(due).await;
            let (now, mut count) = (Instant::now(), 0);
            let mut calls = self.calls.lock();
            calls.longest_lag = calls.longest_lag.max(now - due);
            drop(calls);
            due = due.max(now - CATCH_UP);
            while due <= now {
                (due, count) = (due + gap, count + 1);
            }
            let Ok(task) = Arc::clone(&tasks).try_acquire_owned() else { continue };
            tokio::spawn(async move {
                // A process that cannot keep up must still get to its orders.
                for _ in (0..count).take_while(|_| now.elapsed() < 10 * CATCH_UP) {
                    self.call(load).await;
                }
                drop(task);
            });
        }
    }

    fn status(&self, registry: &Registry) -> Status {
        let fleet = registry.snapshot().fleet.unwrap();
        Status {
            calls: *self.calls.lock(),
            members: fleet.members.len(),
            differing_settings: fleet.differing_settings.len(),
            is_lost: fleet.lost_for_seconds.is_some(),
            losses: fleet.losses,
            last_error: fleet.last_error,
            is_closed: registry.circuit_breaker("api").unwrap().state() == BreakerState::Closed,
        }
    }
}

async fn install(setup: &Setup) -> Registry {
    let fleet = RedisFleet::connect(&setup.url).await.unwrap();
    let limit = |options: RateLimitOptions| {
        let options = options.rate(Rate::new(setup.quota.calls, setup.quota.period)).shared(setup.is_shared);
        setup.quota.burst.map_or(options, |burst| options.burst(burst))
    };
    Registry::builder()
        .fleet(fleet)
        .rate_limit("api", limit)
        .rate_limit("tokens", limit)
        .rate_limit("tenants", |r| limit(r).per_limit(setup.per_limit.try_into().unwrap()))
        .bulkhead("api", |b| b.limit(setup.permits.try_into().unwrap()).shared(setup.is_shared))
        .circuit_breaker("api", |b| b.window(1).cooldown(setup.cooldown).jitter(0.0).probes(PROBES))
        .install()
        .unwrap()
}

/// Never returns in a replica.
pub(crate) async fn serve_if_asked() {
    let Ok(setup) = std::env::var(SETUP_VARIABLE) else { return };
    // A panic in any task or thread must fail the test.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("a replica {panic}");
        std::process::exit(1);
    }));
    let setup: Setup = serde_json::from_str(&setup).unwrap();
    let replica = &*Box::leak(Box::new(Replica { ledger: Writer::create(&setup.ledger), calls: Mutex::default() }));
    let (registry, mut offering) = (install(&setup).await, JoinSet::new());
    let (breaker, mut lines) = (registry.circuit_breaker("api").unwrap(), BufReader::new(stdin()).lines());
    while let Some(line) = lines.next_line().await.unwrap() {
        match serde_json::from_str(&line).unwrap() {
            Order::Offer(load) => {
                offering.shutdown().await;
                offering.spawn(replica.offer(load));
            }
            Order::CallOnce(load) => replica.call(load).await,
            Order::Stop => {
                offering.shutdown().await;
                replica.ledger.save_refusals(&setup.ledger);
            }
            Order::ForceOpen => breaker.force_open(),
            Order::ForceClosed => breaker.force_closed(),
            Order::Reset => breaker.reset(),
            Order::Report => {}
        }
        // The test harness may have left a line unfinished.
        println!("\n{}", serde_json::to_string(&replica.status(&registry)).unwrap());
    }
    std::process::exit(0);
}
