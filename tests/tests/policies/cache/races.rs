//! Loads, drops, deadlines and invalidations, raced from a seed and on real threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use futures_util::future::join_all;
use resilience::{Priority, Registry, cache, fallback, with_deadline, with_priority};
use resilience_tests::{AppError, ms};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::status_of;
use crate::support::in_ms;

const KEYS: usize = 3;

/// Counts are for each key.
#[derive(Default)]
struct World {
    /// Raised before each invalidation.
    version: [AtomicU64; KEYS],
    /// The latest version whose invalidation has returned.
    invalidated: [AtomicU64; KEYS],
}

/// The key, and its version when the load began.
#[cache(name = "raced", ttl = "40ms", stale = "40ms", capacity = 2, takeover_after = "25ms", skip(world, rest))]
#[fallback(last_good = "200ms", skip(world, rest))]
async fn load(
    key: usize,
    world: &World,
    rest: impl Future<Output = Result<(), AppError>>,
) -> Result<(usize, u64), AppError> {
    let version = world.version[key].load(SeqCst);
    rest.await.map(|()| (key, version))
}

impl World {
    fn invalidate(&self, registry: &Registry, key: usize, clears: bool) {
        let (version, cache) = (self.version[key].fetch_add(1, SeqCst) + 1, registry.cache("raced").unwrap());
        if clears {
            cache.clear();
        } else {
            cache.remove(&key).unwrap();
        }
        self.invalidated[key].fetch_max(version, SeqCst);
    }

    /// Tells whether the call got a value.
    async fn check(&self, key: usize, rest: impl Future<Output = Result<(), AppError>>, seed: u64) -> bool {
        let oldest = self.invalidated[key].load(SeqCst);
        let Ok((of, version)) = load(key, self, rest).await else { return false };
        assert!(of == key && version >= oldest, "seed {seed}: {of} at {version}, for {key} after {oldest}");
        true
    }
}

async fn one_caller(world: &World, mut random: Rng, seed: u64) -> bool {
    sleep(ms(random.u64(..300))).await;
    let (key, took) = (random.usize(..KEYS), ms(random.u64(..40)));
    if random.u8(..6) == 0 {
        world.invalidate(&Registry::current(), key, random.u8(..4) == 0);
        return false;
    }
    let ending = [Ok(()), Ok(()), Ok(()), Ok(()), Err(AppError::Transient), Err(AppError::Rejected)];
    let ending = random.choice(ending).unwrap();
    let call = world.check(key, async { (sleep(took).await, ending).1 }, seed);
    let call = with_priority(random.choice([Priority::Normal, Priority::Normal, Priority::Optional]).unwrap(), call);
    match random.u8(..4) {
        0 => with_deadline(in_ms(random.u64(..30)), call).await,
        1 => timeout(ms(random.u64(..30)), call).await.unwrap_or(false),
        _ => timeout(ms(1000), call).await.unwrap_or_else(|_| panic!("seed {seed}: a caller was stranded")),
    }
}

#[tokio::test(start_paused = true)]
async fn no_caller_gets_another_keys_value_or_one_from_before_an_invalidation() {
    let (mut served, mut ways) = (0, [0; 3]);
    for seed in 0..100 {
        // The cache's own jitter comes from this.
        fastrand::seed(seed);
        let (_registry, world, mut random) = (resilience_tests::isolated(), World::default(), Rng::with_seed(seed));
        let callers = join_all((0..80).map(|_| one_caller(&world, random.fork(), seed))).await;
        served += callers.into_iter().filter(|is_served| *is_served).count();
        let status = status_of("raced");
        assert!(status.loading == 0 && status.waiting == 0 && status.values <= 2, "seed {seed}: {status:?}");
        ways = [ways[0] + status.hits, ways[1] + status.stale_hits, ways[2] + status.joined];
    }
    assert!(served > 3000 && ways.iter().all(|count| *count > 20), "{served} {ways:?}");
}

#[test]
fn nor_on_real_threads() {
    let (registry, world) = (Registry::builder().build().unwrap(), Arc::new(World::default()));
    let caller = async |seed| {
        let mut random = Rng::with_seed(seed);
        for _ in 0..600 {
            let key = random.usize(..KEYS);
            if random.u8(..4) == 0 {
                world.invalidate(&registry, key, random.u8(..8) == 0);
            }
            assert!(world.check(key, async { Ok(()) }, seed).await);
            yield_now().await;
        }
    };
    std::thread::scope(|threads| {
        for seed in 0..4 {
            let (registry, caller) = (&registry, &caller);
            threads.spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
                runtime.block_on(registry.scope(caller(seed)));
            });
        }
    });
}
