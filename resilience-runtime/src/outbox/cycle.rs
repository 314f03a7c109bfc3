//! A relay's poll cycle: one short transaction that records outcomes and leases more messages.
//!
//! Relays take one lock for it, so they change rows one at a time. A lease's token fences its outcomes: one is
//! recorded only while the row still has that token.

use std::pin::pin;
use std::time::Duration;

use sqlx::Pool;
use sqlx::pool::PoolConnection;
use tokio::time::Instant;
use uuid::Uuid;

use super::changes::{Changes, Outcome};
use super::database::Param::{Ids, Number};
use super::database::{Database, Param, Row};
use super::publish::{BatchLease, PublishAttempt, PublishError};
use super::queue::Queue;
use super::schedule::Plan;
use super::sort::sort;
use crate::backend::sql::{Session, bounded};
use crate::util::timer::within;

const DATABASE_WAIT: Duration = Duration::from_secs(30);
const CONNECT_WAIT: Duration = Duration::from_secs(5);
const MAX_COOLDOWN: Duration = Duration::from_millis(100);

pub(super) struct PollCycle {
    pub(super) leased: Vec<Row>,
    pub(super) lease: BatchLease,
    /// Whether another cycle could find work that this one did not reach.
    pub(super) has_more: bool,
    /// Whether messages may be due that the plan could not take.
    pub(super) is_held_back: bool,
    /// How long the database took to sort.
    pub(super) sorting: Duration,
    /// How long to stay away, so that the application's writers get the lock.
    pub(super) cooldown: Duration,
}

pub(super) async fn exclusively<DB: Database>(pool: &Pool<DB>) -> sqlx::Result<Session<PoolConnection<DB>, DB>> {
    let mut session = Session::to_write(pool, DATABASE_WAIT).await?;
    session.begin(Some(DB::OUTBOX.begin)).await?;
    Ok(session)
}

/// In a transaction, for its planner settings. A plan from when the table was small would scan the whole backlog.
pub(super) async fn read_rows<DB: Database>(
    session: &mut Session<PoolConnection<DB>, DB>,
    sql: &'static str,
    params: &[Param<'_>],
) -> sqlx::Result<Vec<Row>> {
    session.begin(Some(DB::OUTBOX.begin_read)).await?;
    let rows = DB::rows(session.connection(), sql, params).await?;
    session.commit().await.map_err(|error| error.cause)?;
    Ok(rows)
}

/// Empties `outcomes` once they are recorded. Recording one twice does no harm, as the lease is gone.
pub(super) async fn run<DB: Database>(
    pool: &Pool<DB>,
    outcomes: &mut Vec<Outcome>,
    plan: &mut Plan<'_>,
    sort_batch: usize,
    lease_length: Duration,
) -> sqlx::Result<PollCycle> {
    // Not from fastrand, which an application may have seeded alike in every process.
    let token = Uuid::new_v4().as_u64_pair().1.cast_signed();
    let lease = BatchLease { token, asked_at: Instant::now(), length: lease_length };
    let (sorting, cooldown) = Default::default();
    let cycle = PollCycle { leased: Vec::new(), lease, has_more: false, is_held_back: true, sorting, cooldown };
    // An idle relay takes no lock, and no place among the writers.
    if outcomes.is_empty() {
        if plan.capacity == 0 {
            return Ok(cycle);
        }
        let (queues, has_unsorted) = peek(pool, plan).await?;
        plan.offer(&queues);
        if !has_unsorted && plan.next_batch().is_none() {
            return Ok(PollCycle { is_held_back: !queues.is_empty(), ..cycle });
        }
    }
    let mut session = connect(pool, Session::to_write(pool, DATABASE_WAIT)).await?;
    bounded(DATABASE_WAIT, transact(&mut session, cycle, outcomes, plan, sort_batch)).await
}

/// While a server is down, the pool dials it with ever longer pauses, and would be late to see it return. A wait
/// for the application's own connections or writers goes on, so that the relay keeps its place in line.
async fn connect<DB: Database, T>(pool: &Pool<DB>, session: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let mut session = pin!(session);
    match within(CONNECT_WAIT, session.as_mut()).await {
        Some(session) => session,
        None if DB::OUTBOX.begin_blocks_writers || pool.size() >= pool.options().get_max_connections() => session.await,
        None => Err(sqlx::Error::PoolTimedOut),
    }
}

/// The queues that hold messages, and whether there are rows to sort.
async fn peek<DB: Database>(pool: &Pool<DB>, plan: &Plan<'_>) -> sqlx::Result<(Vec<Queue>, bool)> {
    let mut session = connect(pool, Session::pooled(pool)).await?;
    let found = bounded(DATABASE_WAIT, DB::peek(session.connection(), plan.last_served.0, plan.reach())).await?;
    Ok((found.iter().copied().filter(|queue| *queue != 0).map(Queue).collect(), found.contains(&0)))
}

async fn transact<DB: Database>(
    session: &mut Session<PoolConnection<DB>, DB>,
    mut cycle: PollCycle,
    outcomes: &mut Vec<Outcome>,
    plan: &mut Plan<'_>,
    sort_batch: usize,
) -> sqlx::Result<PollCycle> {
    let token = cycle.lease.token;
    session.begin(Some(DB::OUTBOX.begin)).await?;
    let locked_at = Instant::now();
    let mut changes = Changes::record::<DB>(session.connection(), outcomes).await?;
    let is_resumed = plan.offer_last_survey();
    if is_resumed {
        cycle.lease.asked_at = Instant::now();
        changes.claim::<DB>(session.connection(), plan, cycle.lease).await?;
    }
    if !is_resumed || plan.capacity > 0 {
        survey::<DB>(session.connection(), &mut cycle, &mut changes, plan, sort_batch).await?;
        if changes.leased() == 0 {
            cycle.lease.asked_at = Instant::now();
        }
        changes.claim::<DB>(session.connection(), plan, cycle.lease).await?;
    }
    changes.delete_published::<DB>(session.connection()).await?;
    session.commit().await.map_err(|error| error.cause)?;

    if DB::OUTBOX.begin_blocks_writers {
        // SQLite's waiters poll for the lock, so a relay that took it back at once would starve them.
        cycle.cooldown = locked_at.elapsed().min(MAX_COOLDOWN);
    }
    for outcome in outcomes.drain(..) {
        report(&outcome, changes.recorded.contains(&(outcome.0.id, outcome.0.lease)));
    }
    if !changes.to_load.is_empty() {
        // After the commit: a server that is stuck sending payloads to a stalled relay would keep the lock.
        cycle.leased = read_rows(session, DB::OUTBOX.load, &[Ids(&changes.to_load), Number(token)]).await?;
        cycle.has_more |= cycle.leased.is_empty();
    }
    cycle.leased.extend(changes.loaded);
    Ok(cycle)
}

/// Sorts what waits for that, and offers the plan the queues that hold messages.
async fn survey<DB: Database>(
    connection: &mut DB::Connection,
    cycle: &mut PollCycle,
    changes: &mut Changes,
    plan: &mut Plan<'_>,
    sort_batch: usize,
) -> sqlx::Result<()> {
    let reach = [Number(plan.last_served.0), Param::count(plan.reach())];
    let mut queues = DB::numbers(connection, DB::OUTBOX.survey, &reach).await?;
    if queues.contains(&0) {
        // Or a new message could start to wait for one that is about to go.
        changes.delete_published::<DB>(connection).await?;
        let sorting_since = Instant::now();
        cycle.has_more = sort::<DB>(connection, sort_batch).await?;
        cycle.sorting = sorting_since.elapsed();
        queues = DB::numbers(connection, DB::OUTBOX.queues, &reach).await?;
    }
    cycle.is_held_back = !queues.is_empty();
    plan.offer_survey(queues.into_iter().map(Queue).collect(), cycle.has_more);
    Ok(())
}

fn report((PublishAttempt { id, topic, number, .. }, result): &Outcome, was_recorded: bool) {
    macro_rules! log {
        ($level:ident, $event:literal, $($rest:tt)*) => {
            tracing::$level!(target: "resilience", event = $event, %id, topic, attempt = number, $($rest)*)
        };
    }
    match result {
        _ if !was_recorded => log!(warn, "lease_lost", "this relay no longer held the message"),
        Ok(()) => log!(debug, "published", "a message was published"),
        Err(PublishError { cause, pause: Some(pause), .. }) => {
            log!(warn, "publish_failed", cause, ?pause, "a message will be tried again");
        }
        Err(PublishError { cause, .. }) => log!(error, "dead_letter", cause, "a message was given up on"),
    }
}
