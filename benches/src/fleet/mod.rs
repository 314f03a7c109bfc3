//! Shared policies on Redis, far below their limits: beside their peers, and beside their local forms.

mod ours;
mod script;
mod trypema_hybrid;

use std::time::{Duration, Instant};

use anyhow::ensure;
use redis::aio::ConnectionManager;
use resilience::fleet::{MemoryFleet, RedisFleet};
use resilience::{Registry, RegistryBuilder, Uuid};
use tokio::runtime::Builder;

use crate::Run;
use crate::load::{Caller, Job, Load, TENANTS};
use crate::race::Role::{Ours, Plain, Same, Weaker};
use crate::race::{Batch, Contender, Role, Score, race};
use crate::report::Bound::AtLeast;
use crate::report::print_scores;

/// Calls a second, which no contender reaches. The attributes have the same.
const RATE: u32 = 1_000_000_000;

/// Long enough for several batches, so that a round includes its share of the requests to Redis.
const ROUND: Batch = Batch::Lasting(Duration::from_millis(100));
const ROUNDS: usize = 7;

/// The threads and the tasks.
const CROWDS: [(usize, u64); 2] = [(1, 1), (2, 64)];

const SCRIPT: &str = "a script for each call";
const TRYPEMA: &str = "trypema, hybrid";

/// What every contender of a race runs on.
struct Track {
    load: Load,
    tasks: u64,
}

impl Track {
    /// The time is that of `calls` calls, which the tasks share out. A lone task never yields.
    fn contender(&self, name: &'static str, role: Role, caller: impl Caller) -> Contender<'_> {
        Contender::new(name, role, move |calls| {
            let (start, tasks) = (Instant::now(), self.tasks);
            let spawn = |task| {
                let mut caller = caller.clone();
                self.load.runtime.spawn(async move {
                    for number in task..task + calls / tasks {
                        let job = Job::new(number, tasks > 1);
                        match caller.call(std::hint::black_box(job)).await {
                            Ok(answer) if answer == job.answer() => {}
                            outcome => panic!("{name}: call {number} ended with {outcome:?}"),
                        }
                    }
                })
            };
            for task in (0..tasks).map(spawn).collect::<Vec<_>>() {
                self.load.runtime.block_on(task).expect("every outcome is right");
            }
            start.elapsed()
        })
    }

    fn race(&self, run: &Run, what: &str, contenders: Vec<Contender<'_>>) -> (String, Vec<Score>) {
        let title = format!("Shared {what}, {} {}", self.tasks, if self.tasks == 1 { "task" } else { "tasks" });
        let scores = race(run.options.rounds_or(ROUNDS), ROUND, contenders);
        print_scores(&title, &scores);
        (title, scores)
    }
}

fn url() -> Option<String> {
    std::env::var("RESILIENCE_TEST_REDIS").ok()
}

/// With no server this part is skipped, but its functions still need a fleet.
pub(crate) fn join(builder: RegistryBuilder) -> anyhow::Result<RegistryBuilder> {
    let Some(url) = url() else { return Ok(builder.fleet(MemoryFleet::new())) };
    // A process that went on alone would ask Redis nothing, and so be measured wrongly.
    let fleet = RedisFleet::connect_lazy(&url)?.timeout(Duration::from_secs(3));
    Ok(builder.fleet(fleet.prefix(Uuid::new_v4())))
}

pub(crate) fn measure(run: &mut Run) -> anyhow::Result<()> {
    let Some(url) = url() else {
        run.targets.skip("fleet", "RESILIENCE_TEST_REDIS is not set; run under scripts/with-servers");
        return Ok(());
    };
    for (threads, tasks) in CROWDS {
        let track = Track { load: Load::with_drivers(threads, false, Builder::enable_all), tasks };
        let (redis, prefix) = (track.load.runtime.block_on(connect(&url))?, Uuid::new_v4().simple().to_string());
        rate_limits(run, &track, &redis, &prefix)?;
        let bulkheads =
            [track.contender("shared", Ours, ours::bulkhead), track.contender("local", Plain, ours::local_bulkhead)];
        track.race(run, "bulkhead", bulkheads.into());
        let breakers =
            [track.contender("shared", Ours, ours::breaker), track.contender("local", Plain, ours::local_breaker)];
        track.race(run, "breaker", breakers.into());
        let status = Registry::current().snapshot().fleet.expect("the registry has a fleet");
        ensure!(status.losses == 0, "the fleet lost Redis: {:?}", status.last_error);
    }
    Ok(())
}

async fn connect(url: &str) -> anyhow::Result<ConnectionManager> {
    let patient = redis::aio::ConnectionManagerConfig::new().set_response_timeout(Some(Duration::from_secs(10)));
    Ok(redis::Client::open(url)?.get_connection_manager_with_config(patient).await?)
}

fn rate_limits(run: &mut Run, track: &Track, redis: &ConnectionManager, prefix: &str) -> anyhow::Result<()> {
    let _runtime = track.load.runtime.enter();
    for is_per in [false, true] {
        let mut contenders = if is_per {
            vec![
                track.contender("shared", Ours, ours::per_tenant),
                track.contender("local", Plain, ours::local_per_tenant),
            ]
        } else {
            vec![track.contender("shared", Ours, ours::limit), track.contender("local", Plain, ours::local_limit)]
        };
        if !run.options.only_ours {
            let hybrid = trypema_hybrid::Hybrid::new(redis.clone(), prefix, is_per)?;
            contenders.push(track.contender(TRYPEMA, Weaker("admits first, and tells Redis later"), hybrid));
            contenders.push(track.contender(SCRIPT, Same, script::PerCall::new(redis.clone(), prefix, is_per)));
        }
        let (title, scores) = track.race(run, if is_per { "rate limit with `per`" } else { "rate limit" }, contenders);
        for (peer, least) in scores[2..].iter().zip([1.0, 10.0]) {
            let what = format!("{title}: throughput, ours / {}", peer.name);
            run.targets.check_ratio(&what, &peer.nanos, &scores[0].nanos, AtLeast(least));
        }
    }
    Ok(())
}

/// The peers make their keys beforehand, one for each of these.
fn tenants(is_per: bool) -> std::ops::Range<u64> {
    0..if is_per { TENANTS } else { 1 }
}

fn key_for<K>(job: Job, keys: &[K]) -> &K {
    usize::try_from(job.tenant()).ok().and_then(|tenant| keys.get(tenant)).unwrap_or(&keys[0])
}
