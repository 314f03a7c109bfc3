//! One run of a cell: Poisson arrivals at random processes, before a dependency that has room for them all.

use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use resilience::fleet::MemoryFleet;
use resilience::{Class, Registry, correct_cost};
use tokio::time::{Instant, sleep, sleep_until};

use super::cell::{Cell, Limiter, Trouble};
use super::ledger::{Account, Ledger};
use super::process::{ESTIMATE, Process, ceiling, period};
use crate::dependency::Bodies;
use crate::traffic::{arrivals, simulate};

/// How a cell did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// The share that was served, of the calls that the dependency would have answered and the ceiling had room for.
    pub served: f64,
    /// The most that was ever used of a ceiling, as a share of it. Zero for a breaker.
    pub peak: f64,
}

impl Verdict {
    /// Whether both promises hold.
    pub fn holds(self) -> bool {
        self.served >= 0.95 && self.peak <= 1.0
    }
}

impl Cell {
    /// The same seed gives the same calls.
    pub fn run(self, seed: u64) -> Verdict {
        let run = |has_room| simulate(seed, Registry::builder(), offer(self, has_room, seed));
        let with_room = run(true);
        let peak = if self.limiter == Limiter::Breaker { 0.0 } else { with_room.peak.max(run(false).peak) };
        Verdict { peak, ..with_room }
    }
}

/// What the dependency does with a call.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Answered(Duration),
    Failed(Class),
    Hung,
}

/// A call that has been drawn.
#[derive(Clone, Copy, Debug)]
struct Call {
    visitor: u64,
    account: Account,
    fate: Fate,
    /// What it uses of the ceiling in the end.
    units: u64,
}

#[derive(Debug)]
struct Scene {
    cell: Cell,
    ledger: Mutex<Ledger>,
    served: AtomicU32,
}

impl Scene {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("no call panics")
    }
}

/// A body's entry in the ledger, for as long as it runs or its stream is open.
struct Entry<'a>(&'a Scene, Call);

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.0.ledger().give_back(self.1.account, self.1.units);
    }
}

async fn offer(cell: Cell, has_room: bool, seed: u64) -> Verdict {
    let (fleet, mut rng, measured) = (MemoryFleet::new(), fastrand::Rng::with_seed(seed), cell.measured());
    fleet.set_round_trip(Duration::from_millis(cell.pick([(Trouble::FarRedis, 40)], 1)));
    let final_ceiling = ceiling(cell, has_room);
    let scene = Arc::new(Scene { cell, ledger: Mutex::default(), served: 0.into() });
    scene.ledger().period = period(cell.limiter);
    scene.ledger().ceiling = cell.pick([(Trouble::Reload, final_ceiling / 4)], final_ceiling);

    // Each process has a number, and a time at which it exits. They exit in turn.
    let start_process = || Arc::new(Process::start(cell, scene.ledger().ceiling, &fleet));
    let (count, mut begins) = (cell.processes(), Some(cell.trouble_begins()));
    let life = cell.pick([(Trouble::ShortProcesses, (cell.bodies()[1] * 3.0).max(5.0))], f64::INFINITY);
    let first_exit = |place: usize| cell.trouble_begins() + life * (place + 1) as f64 / count as f64;
    let mut processes: Vec<_> = (0..count).map(|place| (start_process(), place + 1, first_exit(place))).collect();

    let (start, mut due, mut running) = (Instant::now(), 0, tokio::task::JoinSet::new());
    let end = if has_room { measured.end } else { cell.pressed_until() };
    let all_calls = cell.calls_a_second() * end;
    let visitors = if has_room { all_calls / 2.0 } else { all_calls / 200.0 } as u64;
    for at in arrivals(cell.calls_a_second(), 0..end as u32, rng.fork()) {
        sleep_until(start + at).await;
        let at = at.as_secs_f64();
        if begins.take_if(|begins| at >= *begins).is_some() {
            if cell.has(Trouble::SlowRedis) {
                fleet.set_round_trip(Duration::from_millis(800));
            }
            if cell.has(Trouble::Reload) {
                scene.ledger().ceiling = final_ceiling;
                for (process, ..) in &processes {
                    process.reload(final_ceiling);
                }
            }
        }
        for (process, number, exits_at) in processes.iter_mut().filter(|(.., exits_at)| at >= *exits_at) {
            tokio::spawn(exit(std::mem::replace(process, start_process())));
            (*number, *exits_at) = (*number + count, *exits_at + life);
        }

        let place = rng.usize(..count);
        let (process, number, _) = &processes[place];
        let drawn = draw(cell, at, place, *number, visitors, &mut rng);
        let counts = measured.contains(&at) && matches!(drawn.fate, Fate::Answered(_));
        due += u32::from(counts);
        let (scene, process) = (Arc::clone(&scene), Arc::clone(process));
        running.spawn(async move {
            let is_served = make(&scene, &process, drawn).await.is_some();
            scene.served.fetch_add((counts && is_served).into(), Relaxed);
        });
        while let Some(ended) = running.try_join_next() {
            ended.expect("no call panics");
        }
    }
    running.join_all().await;
    let peak = scene.ledger().peak;
    Verdict { served: f64::from(scene.served.load(Relaxed)) / f64::from(due), peak }
}

async fn exit(process: Arc<Process>) {
    while Arc::strong_count(&process) > 1 {
        sleep(Duration::from_millis(250)).await;
    }
    process.registry.flush().await;
}

/// A call at the time `at`, to the process that has this place and number.
fn draw(cell: Cell, at: f64, place: usize, number: usize, visitors: u64, rng: &mut fastrand::Rng) -> Call {
    let has_begun = at >= cell.trouble_begins();
    let [is_bad_tenant, is_sick_replica] =
        [Trouble::BadTenant, Trouble::SickReplica].map(|trouble| rng.f64() < 0.1 && has_begun && cell.has(trouble));
    let took = Bodies::LongTailed.draw_around(cell.bodies()[usize::from(has_begun)] * 1000.0, rng);
    let fate = if place == 0 && has_begun && cell.has(Trouble::SickProcess) {
        Fate::Failed(Class::TRANSIENT)
    } else if is_sick_replica || cell.outage().contains(&at) {
        Fate::Hung
    } else if is_bad_tenant {
        Fate::Failed(Class::THROTTLED)
    } else {
        Fate::Answered(took)
    };
    let visitor = if is_bad_tenant || cell.limiter != Limiter::Per { 0 } else { rng.u64(1..=visitors.max(1)) };
    let units = match (cell.limiter, fate) {
        (Limiter::Weighted, Fate::Answered(_)) => rng.u64(ESTIMATE / 20..=ESTIMATE / 2),
        (Limiter::Weighted, _) => ESTIMATE,
        _ => 1,
    };
    Call { visitor, account: (if cell.is_shared { 0 } else { number }, visitor), fate, units }
}

/// `None` if the call fails, for any reason.
async fn make(scene: &Scene, process: &Process, call: Call) -> Option<()> {
    let pipeline = process.pipeline_for(call.visitor).ok()?.errors(|class: &Class| *class);
    if !scene.cell.has(Trouble::Streams) {
        return pipeline.call(|| async { body(scene, call).await.map(drop) }).await.ok();
    }
    let rest = |entry| async move {
        sleep(Duration::from_secs_f64(scene.cell.stream())).await;
        drop(entry);
        Ok::<(), Class>(())
    };
    let stream = pipeline.stream(|| async { body(scene, call).await.map(|entry| stream::once(rest(entry))) }).await;
    pin!(stream.ok()?).next().await?.ok()
}

async fn body(scene: &Scene, call: Call) -> Result<Entry<'_>, Class> {
    scene.ledger().take(call.account, call.units);
    let entry = Entry(scene, call);
    match call.fate {
        Fate::Answered(took) => sleep(took).await,
        Fate::Failed(class) => return Err(class),
        Fate::Hung => pending().await,
    }
    if scene.cell.limiter == Limiter::Weighted {
        correct_cost(call.units);
    }
    Ok(entry)
}
