//! Brings messages to their queues: those new to a stream, and those whose `due_at` is a time that has come.

use std::collections::HashMap;

use super::database::Param::{Ids, Number};
use super::database::{Database, Param};
use super::queue::Topic;

/// Each step takes up to `batch` of the oldest rows. If more are left it takes as many of the newest, so that a
/// burst does not hide what comes after it. Tells whether more may be left.
pub(super) async fn sort<DB: Database>(connection: &mut DB::Connection, batch: usize) -> sqlx::Result<bool> {
    let (limit, mut is_sorted, mut is_queued) = ([Param::count(batch)], false, false);
    for sql in DB::OUTBOX.sort {
        is_sorted = is_sorted || DB::change(connection, sql, &limit).await? < batch as u64;
    }
    for sql in DB::OUTBOX.unqueued {
        is_queued = is_queued || queue::<DB>(connection, sql, batch).await? < batch;
    }
    Ok(!(is_sorted && is_queued))
}

async fn queue<DB: Database>(connection: &mut DB::Connection, sql: &'static str, batch: usize) -> sqlx::Result<usize> {
    let rows = DB::topics(connection, sql, &[Param::count(batch)]).await?;
    let mut by_topic = HashMap::<_, Vec<_>>::new();
    for (id, topic) in &rows {
        by_topic.entry(topic).or_default().push(*id);
    }
    for (topic, ids) in by_topic {
        DB::change(connection, DB::OUTBOX.queue, &[Ids(&ids), Number(Topic::named(topic).first_place())]).await?;
    }
    Ok(rows.len())
}
