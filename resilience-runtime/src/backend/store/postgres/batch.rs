//! The statements that write a batch in one round trip. None waits long for a lock: a locked write is reported, and
//! tried again later.

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{PgConnection, PgPool, Postgres, Row, query, query_as};

use crate::backend::key_store::{Entry, Fault, STORE_WAIT, StoreError, Swap, SwapRequest, Version};
use crate::backend::scheduler::Answers;
use crate::backend::sql::{Adapter, LockWait, bounded, locked, millis, span, stayed_busy};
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
    pub(super) batch: &'a [SwapRequest<'a>],
    pub(super) has_function: bool,
}

impl Statement<'_> {
    pub(super) async fn send(&self, connection: &mut PgConnection) -> sqlx::Result<Answers> {
        let batch = self.batch;
        if let [lone] = batch {
            let wait = LockWait { limit: LOCK_WAIT, is_borrowed: true };
            let swap = Postgres::swap(connection, lone.id, lone.expected, lone.write, wait);
            return match swap.await {
                Err(error) if stayed_busy(&error) => Ok(vec![Err(StoreError::of(Fault::Locked, error))]),
                swap => Ok(vec![Ok(swap?)]),
            };
        }
        let rows = query(if self.has_function { TOGETHER } else { ONE_BY_ONE })
            .bind(column(batch, |request| &request.id.0[..]))
            .bind(column(batch, |request| request.expected.as_ref().map(|version| &version.0[..])))
            .bind(column(batch, |request| &request.write.version.0[..]))
            .bind(column(batch, |request| request.write.value))
            .bind(column(batch, |request| request.write.listed))
            .bind(column(batch, |request| millis(request.write.keep)))
            .bind(millis(LOCK_WAIT))
            .bind(i64::try_from(MAX_REPLY_BYTES / batch.len()).unwrap_or(i64::MAX))
            .fetch_all(connection)
            .await?;
        // A write without a row met no entry where it expected one.
        let mut answers = vec![Ok(Swap::Conflict(None)); batch.len()];
        for row in &rows {
            let id: &[u8] = row.try_get(0)?;
            let place = batch.binary_search_by(|request| request.id.0[..].cmp(id));
            let place = place.map_err(|_| sqlx::Error::Protocol("an answer names no write of its batch".into()))?;
            answers[place] = answer(row, batch[place].write.version);
        }
        Ok(answers)
    }
}

fn column<'a, T>(batch: &'a [SwapRequest<'a>], field: impl Fn(&'a SwapRequest<'a>) -> T) -> Vec<T> {
    batch.iter().map(field).collect()
}

fn answer(row: &PgRow, own: Version) -> Result<Swap, StoreError> {
    let Some(version): Option<&[u8]> = row.try_get(1)? else { return Err(StoreError::of(Fault::Locked, locked())) };
    let written_at = row.try_get(3)?;
    if version == own.0 {
        return Ok(Swap::Written { at: span(written_at) });
    }
    let Some(value) = row.try_get(2)? else {
        return Err(StoreError::of(Fault::Rejected, "the entry is too large for its batch"));
    };
    Ok(Swap::Conflict(Some(Entry::from_row((version.to_vec(), value, written_at, row.try_get(4)?))?)))
}
