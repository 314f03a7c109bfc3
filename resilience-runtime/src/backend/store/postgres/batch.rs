//! The statements that write a batch in one round trip. None waits long for a lock: a locked write is reported, and
//! tried again later.

use std::time::Duration;

use crate::backend::key_store::{Fault, StoreError, Swap, SwapRequest, Version};
use crate::backend::scheduler::Answers;
use crate::backend::sql::Param::{self, BytesList, Flags, Number, Numbers};
use crate::backend::sql::{LockWait, Row, RowSwap, Session, SqlError, SqlErrorKind, SqlResult, millis, swap_answer};

/// How long a locked record can hold up the rest of its batch. It is far below `deadlock_timeout`.
const LOCK_WAIT: Duration = Duration::from_millis(2);

/// Of the values that a batch's conflicts bring back. Each has an equal share.
const MAX_REPLY_BYTES: usize = 4 << 20;

const TOGETHER: &str = "SELECT version, CASE WHEN octet_length(value) <= $8 THEN value END, written_at, read_at, id
    FROM resilience_swap_batch($1, $2, $3, $4, $5, $6, $7)";

const ONE_BY_ONE: &str = "SELECT s.version, CASE WHEN octet_length(s.value) <= $8 THEN s.value END,
        s.written_at, s.read_at, w.id
    FROM unnest($1, $2, $3, $4, $5, $6) w (id, expected, version, value, listed, keep_ms),
        resilience_try_swap(w.id, w.expected, w.version, w.value, w.listed, w.keep_ms, $7) s";

pub(super) struct Statement<'a> {
    pub(super) batch: &'a [SwapRequest<'a>],
    pub(super) has_function: bool,
}

impl Statement<'_> {
    pub(super) async fn send(&self, session: &mut Session) -> SqlResult<Answers> {
        let batch = self.batch;
        if let [SwapRequest { id, expected, write }] = *batch {
            let lone = RowSwap { id, expected, write, wait: LockWait::ThenSkip(LOCK_WAIT) };
            return match session.dialect().swap(session.connection(), lone, false).await {
                Err(error) if error.kind == SqlErrorKind::Locked && !error.is_answer() => Ok(vec![Err(failure(error))]),
                swap => Ok(vec![Ok(swap?)]),
            };
        }
        let ids = column(batch, |request| Some(&request.id.0[..]));
        let expected = column(batch, |request| request.expected.as_ref().map(|version| &version.0[..]));
        let versions = column(batch, |request| Some(&request.write.version.0[..]));
        let values = column(batch, |request| Some(request.write.value));
        let listed = column(batch, |request| request.write.listed);
        let keep = column(batch, |request| millis(request.write.keep));
        let params = [
            BytesList(&ids),
            BytesList(&expected),
            BytesList(&versions),
            BytesList(&values),
            Flags(&listed),
            Numbers(&keep),
            Number(millis(LOCK_WAIT)),
            Param::count(MAX_REPLY_BYTES / batch.len()),
        ];
        // A write without a row met no entry where it expected one.
        let mut answers = vec![Ok(Swap::Conflict(None)); batch.len()];
        for row in session.connection().query(if self.has_function { TOGETHER } else { ONE_BY_ONE }, &params).await? {
            let stray = |_| SqlError::new(SqlErrorKind::Unreadable, "an answer names no write of its batch");
            let place = ids.binary_search(&row.bytes(4)?).map_err(stray)?;
            answers[place] = answer(&*row, batch[place].write.version);
        }
        Ok(answers)
    }
}

fn column<'a, T>(batch: &'a [SwapRequest<'a>], field: impl Fn(&'a SwapRequest<'a>) -> T) -> Vec<T> {
    batch.iter().map(field).collect()
}

fn answer(row: &dyn Row, own: Version) -> Result<Swap, StoreError> {
    if row.bytes(0)?.is_some() && row.bytes(1)?.is_none() {
        return Err(StoreError::of(
            Fault::Rejected,
            "the entry is too large for its batch, or the batch for the server",
        ));
    }
    swap_answer(row, own).map_err(failure)
}

fn failure(error: SqlError) -> StoreError {
    StoreError::of(if error.kind == SqlErrorKind::Locked { Fault::Locked } else { Fault::InDoubt }, error)
}
