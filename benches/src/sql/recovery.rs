//! Recovery of abandoned operations on PostgreSQL, beside a loop by hand that takes each up and records its outcome.
//!
//! Both finish 16 operations at once.

use std::future::pending;
use std::time::{Duration, Instant};

use anyhow::ensure;
use resilience::{Recovery, idempotent};
use sqlx::{PgPool, query, query_as};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::database::Distance::{Loopback, OneMillisecond};
use super::database::{Database, Server};
use super::{compare, noise};
use crate::Run;
use crate::keys::{Expect, Keys};
use crate::race::Contender;
use crate::race::Role::Plain;

const TABLE: &str = "
    CREATE TABLE own_operations (
        id bigint PRIMARY KEY, input bytea, outcome bytea, recoveries int NOT NULL DEFAULT 0,
        leased_until timestamptz NOT NULL DEFAULT now()
    );
    CREATE INDEX ON own_operations (id) WHERE outcome IS NULL";

const AT_ONCE: usize = 16;

/// An order, and its lines.
type Job = (u64, String);

/// With `stuck`, the body says so and never ends.
#[idempotent(name = "ship", store = "sql", key = job.0, scope = (), skip(stuck), on_unknown = rerun, keep_input = job)]
async fn ship(job: Job, stuck: Option<UnboundedSender<()>>) -> anyhow::Result<usize> {
    if let Some(stuck) = stuck {
        stuck.send(())?;
        pending::<()>().await;
    }
    Ok(job.1.len())
}

async fn recover(database: &Database<'_>, jobs: Vec<Job>) -> anyhow::Result<Duration> {
    let (registry, count, (stuck, mut began)) = (&database.registry, jobs.len(), unbounded_channel());
    let mut calls: JoinSet<_> = jobs.into_iter().map(|job| registry.scope(ship(job, Some(stuck.clone())))).collect();
    for _ in 0..count {
        tokio::time::timeout(Duration::from_secs(30), began.recv()).await?;
    }
    calls.shutdown().await;
    registry.flush().await;

    let policy = registry.idempotent("ship")?;
    let recovery = Recovery::new(policy, |job| ship(job, None)).after(Duration::ZERO);
    let start = Instant::now();
    let tried = tokio::spawn(registry.scope(async move { recovery.run_once().await })).await??;
    let took = start.elapsed();
    let left = query("SELECT FROM resilience_records WHERE listed").fetch_optional(&database.pool).await?;
    ensure!(tried == count && left.is_none(), "not every operation was finished");
    Ok(took)
}

async fn finish_by_hand(pool: PgPool, id: i64, recoveries: i32, input: Vec<u8>) -> anyhow::Result<u64> {
    let take_up = "UPDATE own_operations SET recoveries = $2 + 1, leased_until = now() + interval '30 s'
        WHERE id = $1 AND recoveries = $2 AND outcome IS NULL";
    if query(take_up).bind(id).bind(recoveries).execute(&pool).await?.rows_affected() == 0 {
        return Ok(0);
    }
    let outcome = rmp_serde::to_vec(&rmp_serde::from_slice::<Job>(&input)?.1.len())?;
    let record = query("UPDATE own_operations SET outcome = $3, input = NULL WHERE id = $1 AND recoveries = $2 + 1");
    Ok(record.bind(id).bind(recoveries).bind(outcome).execute(&pool).await?.rows_affected())
}

async fn finish_all_by_hand(pool: PgPool) -> anyhow::Result<u64> {
    let due = "SELECT id, recoveries, input FROM own_operations
        WHERE outcome IS NULL AND id > $1 AND leased_until <= now() AND recoveries < 5 ORDER BY id LIMIT 100";
    let (mut calls, mut finished, mut after) = (JoinSet::new(), 0, -1);
    loop {
        let page: Vec<(i64, i32, Vec<u8>)> = query_as(due).bind(after).fetch_all(&pool).await?;
        let Some(last) = page.last() else { break };
        after = last.0;
        for (id, recoveries, input) in page {
            if calls.len() >= AT_ONCE
                && let Some(call) = calls.join_next().await
            {
                finished += call??;
            }
            calls.spawn(finish_by_hand(pool.clone(), id, recoveries, input));
        }
    }
    Ok(finished + calls.join_all().await.into_iter().sum::<anyhow::Result<u64>>()?)
}

async fn recover_by_hand(pool: &PgPool, jobs: Vec<Job>) -> anyhow::Result<Duration> {
    let ids: Vec<_> = jobs.iter().map(|job| job.0.cast_signed()).collect();
    let inputs = jobs.iter().map(rmp_serde::to_vec).collect::<Result<Vec<_>, _>>()?;
    query("INSERT INTO own_operations SELECT * FROM unnest($1, $2)").bind(ids).bind(inputs).execute(pool).await?;
    let start = Instant::now();
    let finished = tokio::spawn(finish_all_by_hand(pool.clone())).await??;
    ensure!(finished == jobs.len() as u64, "not every operation was finished");
    Ok(start.elapsed())
}

pub(super) fn measure(run: &mut Run, server: &Server) -> anyhow::Result<()> {
    for (what, bytes, distance, operations) in
        [("128 B", 128, Loopback, 800), ("128 B", 128, OneMillisecond, 400), ("16 KiB", 16 << 10, Loopback, 400)]
    {
        server.with_database(distance, &[TABLE], |database| {
            let (keys, runtime, lines) = (Keys::default(), database.runtime, noise(bytes));
            let jobs = |count| keys.take(count, Expect::FirstCall).map(|order| (order, lines.clone())).collect();
            let ours = |count| runtime.block_on(recover(database, jobs(count))).expect("recovery succeeds");
            let by_hand = |count| runtime.block_on(recover_by_hand(&database.pool, jobs(count))).expect("it succeeds");
            let contenders = [Contender::new("resilience", Plain, ours), Contender::new("by hand", Plain, by_hand)];
            compare(
                run,
                &format!("PostgreSQL recovery, inputs of {what}{}", distance.label()),
                operations,
                contenders,
                None,
            );
            Ok(())
        })?;
    }
    Ok(())
}
