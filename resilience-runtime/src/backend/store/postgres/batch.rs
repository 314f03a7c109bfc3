//! The statements that write a batch in one round trip. None waits long for a lock: a locked write is reported, and
//! tried again later.

use std::io;
use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{PgConnection, PgPool, Postgres, Row, query, query_as};

use crate::backend::key_store::{Entry, STORE_WAIT, Swap, Version};
use crate::backend::sql::{Adapter, LockWait, bounded, locked, millis, span, stayed_busy};
use crate::backend::store::group_commit::{Batch, Failure, FailureKind, Pending, Queued};
use crate::backend::store::pools::new_or_returned;

/// How long a locked record can hold up the rest of its batch. It is far below `deadlock_timeout`.
const LOCK_WAIT: Duration = Duration::from_millis(2);

/// Of the values that a batch's conflicts bring back. Each has an equal share.
const MAX_REPLY_BYTES: usize = 4 << 20;

const TOGETHER: &str = "SELECT id, version, CASE WHEN octet_length(value) <= $8 THEN value END, written_at, read_at
    FROM resilience_swap_batch($1, $2, $3, $4, $5, $6, $7)";

const ONE_BY_ONE: &str = "SELECT w.id, s.version, CASE WHEN octet_length(s.value) <= $8 THEN s.value END,
        s.written_at, s.read_at
    FROM unnest($1, $2, $3, $4, $5, $6) w (id, expected, version, value, listed, keep_ms),
        resilience_try_swap(w.id, w.expected, w.version, w.value, w.listed, w.keep_ms, $7) s";

/// Whether we may call the function, and whether it is ours to make: another owner's migration could not replace it.
/// Any role that can create in the schema could have taken its name, so its owner must have the table's owner's rights.
const FUNCTION_STATE: &str = "SELECT EXISTS (SELECT FROM pg_proc WHERE pg_proc.oid = function
            AND has_function_privilege(function, 'EXECUTE') AND pg_has_role(proowner, relowner, 'MEMBER')),
        function IS NULL AND pg_get_userbyid(relowner) = current_user
    FROM pg_class, to_regprocedure(quote_ident(current_schema())
        || '.resilience_swap_batch(bytea[], bytea[], bytea[], bytea[], boolean[], bigint[], bigint)') function
    WHERE pg_class.oid = 'resilience_records'::regclass";

/// Adds `resilience_swap_batch` to tables that were made without it, if this role can. Tells whether it is there.
pub(super) async fn add_function(pool: &PgPool) -> sqlx::Result<bool> {
    let mut session = new_or_returned(pool).await?;
    let state = query_as(FUNCTION_STATE).fetch_one(session.connection());
    let (mut is_there, is_ours_to_make): (bool, bool) = bounded(STORE_WAIT, state).await?;
    if is_ours_to_make {
        let make = async {
            session.begin(Some(Postgres::BEGIN_MIGRATION)).await?;
            Postgres::run(session.connection(), include_str!("../../../../sql/postgres-batch.sql")).await?;
            session.commit().await.map_err(|error| error.cause)
        };
        is_there = bounded(STORE_WAIT, make).await.is_ok();
    }
    if !is_there {
        tracing::info!(
            target: "resilience",
            event = "batch_function_missing",
            "`resilience_swap_batch` is missing, barred to this role or not of the table's owner, so writes cost more: \
             run `PostgresStore::SCHEMA` as that owner"
        );
    }
    Ok(is_there)
}

#[derive(Debug)]
pub(super) struct Statement<'a> {
    pub(super) batch: &'a Batch,
    pub(super) has_function: bool,
}

impl Statement<'_> {
    pub(super) async fn send(&self, connection: &mut PgConnection) -> sqlx::Result<Vec<Result<Swap, Failure>>> {
        let batch = self.batch;
        if let [lone] = batch {
            let wait = LockWait { limit: LOCK_WAIT, is_borrowed: true };
            let swap = Postgres::swap(connection, lone.id, lone.item.expected, lone.item.write.borrowed(), wait);
            return match swap.await {
                Err(error) if stayed_busy(&error) => Ok(vec![Err(FailureKind::Locked.because(error))]),
                swap => Ok(vec![Ok(swap?)]),
            };
        }
        let together = self.has_function && !batch.iter().any(Queued::was_locked);
        let rows = query(if together { TOGETHER } else { ONE_BY_ONE })
            .bind(batch.iter().map(|queued| &queued.id.0[..]).collect::<Vec<_>>())
            .bind(column(batch, |pending| pending.expected.as_ref().map(|version| &version.0[..])))
            .bind(column(batch, |pending| &pending.write.version.0[..]))
            .bind(column(batch, |pending| &pending.write.value[..]))
            .bind(column(batch, |pending| pending.write.listed))
            .bind(column(batch, |pending| millis(pending.write.keep)))
            .bind(millis(LOCK_WAIT))
            .bind(i64::try_from(MAX_REPLY_BYTES / batch.len()).unwrap_or(i64::MAX))
            .fetch_all(connection)
            .await?;
        // A write without a row met no entry where it expected one.
        let mut answers = vec![Ok(Swap::Conflict(None)); batch.len()];
        for row in &rows {
            let id: &[u8] = row.try_get(0)?;
            let place = batch.binary_search_by(|queued| queued.id.0[..].cmp(id));
            let place = place.map_err(|_| sqlx::Error::Protocol("an answer names no write of its batch".into()))?;
            answers[place] = answer(row, batch[place].item.write.version);
        }
        Ok(answers)
    }
}

fn column<'a, T>(batch: &'a Batch, field: impl Fn(&'a Pending) -> T) -> Vec<T> {
    batch.iter().map(|queued| field(&queued.item)).collect()
}

fn answer(row: &PgRow, own: Version) -> Result<Swap, Failure> {
    let damaged = |error| FailureKind::InDoubt.because(error);
    let Some(version): Option<&[u8]> = row.try_get(1).map_err(damaged)? else {
        return Err(FailureKind::Locked.because(locked()));
    };
    let written_at = row.try_get(3).map_err(damaged)?;
    if version == own.0 {
        return Ok(Swap::Written { at: span(written_at) });
    }
    let Some(value) = row.try_get(2).map_err(damaged)? else {
        return Err(FailureKind::Rejected.because(io::Error::other("the entry is too large for its batch").into()));
    };
    let entry = Entry::from_row((version.to_vec(), value, written_at, row.try_get(4).map_err(damaged)?));
    Ok(Swap::Conflict(Some(entry.map_err(damaged)?)))
}
