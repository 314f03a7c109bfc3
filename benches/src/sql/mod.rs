//! `#[idempotent]` on SQLite and PostgreSQL, with every commit synced.

mod by_hand;
mod database;
mod delay;
#[cfg(feature = "drivers")]
mod drivers;
mod first_calls;
mod recovery;
mod relay;
mod round_trips;
mod steps;
mod transaction;

use std::time::{Duration, Instant};

use anyhow::ensure;
use resilience::Registry;
use resilience::store::SqliteStore;
use sqlx::query_scalar;
use tokio::runtime::Runtime;

use self::database::{Distance, Server};
use crate::Run;
use crate::keys::{CENTS, Expect, Keys, Receipt, charge_in};
use crate::race::Role::Plain;
use crate::race::{Batch, Contender, race};
use crate::report::Bound::AtLeast;
use crate::report::print_scores;

const STORE: &str = "sql";
const ROUNDS: usize = 5;

type Measure = fn(&mut Run, &Server) -> anyhow::Result<()>;

/// Those on PostgreSQL. `RESILIENCE_BENCH_ONLY` can name one.
const RACES: &[(&str, Measure)] = &[
    ("first-calls", first_calls::measure),
    ("transaction", transaction::measure),
    #[cfg(feature = "drivers")]
    ("tokio-postgres", drivers::tokio_postgres),
    #[cfg(feature = "drivers")]
    ("diesel", drivers::diesel),
    #[cfg(feature = "drivers")]
    ("sea-orm", drivers::sea_orm),
    ("steps", steps::measure),
    ("relay", relay::measure),
    ("recovery", recovery::measure),
];

charge_in!(charge, "sql");

pub(crate) fn sqlite(run: &mut Run) -> anyhow::Result<()> {
    let runtime = Runtime::new()?;
    // Not the system's temporary folder, which may be in memory.
    let folder = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
    let store = runtime.block_on(SqliteStore::open(folder.path().join("keys.db")))?;
    let synchronous: i64 = runtime.block_on(query_scalar("PRAGMA synchronous").fetch_one(store.pool()))?;
    ensure!(synchronous >= 2, "SQLite does not sync every commit");

    let keys = Keys::default();
    round_trips::count(run, "SQLite", &runtime, store.clone(), &keys)?;
    let registry = Registry::builder().named_key_store(STORE, store).build()?;
    let call = move |order| {
        let charging = registry.scope(charge(order, CENTS, Expect::FirstCall));
        async move { Ok(charging.await?) }
    };
    let contenders = [("64 callers", 64), ("1 caller", 1)]
        .map(|(name, callers)| clients(name, &runtime, &keys, callers, call.clone()));
    compare(run, "SQLite, first calls", 512, contenders, Some(5.0));
    Ok(())
}

pub(crate) fn postgres(run: &mut Run) -> anyhow::Result<()> {
    let Ok(url) = std::env::var("RESILIENCE_TEST_POSTGRES") else {
        run.targets.skip("PostgreSQL", "RESILIENCE_TEST_POSTGRES is not set; run under scripts/with-servers");
        return Ok(());
    };
    let server = Server::at(&url)?;
    server.with_database(Distance::Loopback, &[], |database| {
        round_trips::count(run, "PostgreSQL", &server.runtime, database.store.clone(), &Keys::default())
    })?;
    let only = std::env::var("RESILIENCE_BENCH_ONLY").ok();
    ensure!(
        only.as_ref().is_none_or(|only| RACES.iter().any(|(name, _)| name == only)),
        "RESILIENCE_BENCH_ONLY must be one of {:?}",
        RACES.iter().map(|(name, _)| name).collect::<Vec<_>>()
    );
    let mut wanted = RACES.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == name));
    wanted.try_for_each(|(_, measure)| measure(run, &server))
}

/// Tasks that share out a round's calls, each with a new key.
fn clients<'a, Call>(
    name: &'static str,
    runtime: &'a Runtime,
    keys: &'a Keys,
    count: u32,
    call: impl Fn(u64) -> Call + Clone + Send + 'static,
) -> Contender<'a>
where
    Call: Future<Output = anyhow::Result<Receipt>> + Send,
{
    Contender::new(name, Plain, move |calls| -> Duration {
        assert!(calls.is_multiple_of(count.into()), "every client makes as many calls");
        let start = Instant::now();
        let spawn = |_| {
            let (call, orders) = (call.clone(), keys.take(calls / u64::from(count), Expect::FirstCall));
            runtime.spawn(async move {
                for order in orders {
                    call(order).await.expect("the call succeeds").check(order);
                }
            })
        };
        for task in (0..count).map(spawn).collect::<Vec<_>>() {
            runtime.block_on(task).expect("every outcome is right");
        }
        start.elapsed()
    })
}

/// Races two contenders, and checks the first one's throughput over the second's if that has a target.
fn compare(run: &mut Run, title: &str, calls: u64, contenders: [Contender<'_>; 2], least: Option<f64>) {
    let scores = race(run.options.rounds_or(ROUNDS), Batch::Calls(calls), contenders.into());
    print_scores(title, &scores);
    for score in &scores {
        println!("  {}: {:.0} a second", score.name, 1e9 / score.nanos.median());
    }
    let what = format!("{title}: throughput, {} / {}", scores[0].name, scores[1].name);
    match least {
        Some(least) => run.targets.check_ratio(&what, &scores[1].nanos, &scores[0].nanos, AtLeast(least)),
        None => println!("  {what}: {:.2}", scores[1].nanos.median() / scores[0].nanos.median()),
    }
}

/// Random hex digits, which PostgreSQL does not compress.
fn noise(bytes: usize) -> String {
    let (seed, mut digits) = (resilience::Uuid::new_v4().as_u128(), String::with_capacity(bytes));
    let mut buffer = resilience::Uuid::encode_buffer();
    for number in std::iter::successors(Some(seed | 1), |number| Some(number.wrapping_mul(seed | 5))).take(bytes / 32) {
        digits.push_str(resilience::Uuid::from_u128(number).simple().encode_lower(&mut buffer));
    }
    digits
}
