//! Sends batches to PostgreSQL on a few connections, and tells what a failure means for their writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::batch::Statement;
use super::setup::Setup;
use crate::backend::key_store::{BatchLimits, Fault, LOCK_WAIT, Reply, STORE_WAIT, StoreError};
use crate::backend::scheduler::{Answers, Batch, BatchWriter};
use crate::backend::sql::{Session, SqlError, SqlErrorKind, SqlResult};
use crate::backend::store::pools::Pools;

/// Its statement limits its own waits for locks.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// Fewer make larger batches, and more let a write go sooner.
const MAX_CONNECTIONS: u32 = 4;

const MAX_ROWS: usize = 256;

/// A connection is kept for the next batch at least this long. A pool spends a round trip or two on each that it gets
/// back.
const LINGER: Duration = Duration::from_millis(10);

/// The pool gets a connection back this often, to apply its lifetimes and hooks.
const MAX_HOLD: Duration = Duration::from_secs(1);

/// Without the current batch function each write can be a subtransaction, and the old one takes one more. Over 64 of
/// them slow the server's snapshots.
const MAX_ROWS_ONE_BY_ONE: usize = 63;

/// A lock timeout, a deadlock, and a cancellation, as which a lock timeout is sometimes reported.
const TRANSIENT: [&str; 3] = ["55P03", "40P01", "57014"];

/// Errors of the session and of the statement, such as a read-only server or a missing table.
const NOT_OF_A_ROW: [&str; 2] = ["25", "42"];

const NO_SUCH_FUNCTION: &str = "42883";

pub(super) struct Writer {
    pools: Arc<Pools>,
    has_function: AtomicBool,
    defaults_to_serializable: bool,
    /// The connections between two batches, with the latest last. `None` while no task looks after them.
    kept: Arc<Mutex<Option<Vec<Connection>>>>,
}

struct Connection {
    session: Session,
    acquired: Instant,
    last_used: Instant,
}

impl Writer {
    pub(super) fn new(pools: Arc<Pools>, setup: Setup) -> (Self, BatchLimits) {
        let Setup { has_function, function_is_current, defaults_to_serializable } = setup;
        let writes = if function_is_current { MAX_ROWS } else { MAX_ROWS_ONE_BY_ONE };
        let limits = BatchLimits { writes, in_flight: (pools.first.max_size / 2).clamp(1, MAX_CONNECTIONS) };
        (Self { pools, has_function: has_function.into(), defaults_to_serializable, kept: Arc::default() }, limits)
    }

    async fn connect(&self) -> Result<Connection, StoreError> {
        let kept = self.kept.lock().as_mut().and_then(Vec::pop);
        let mut connection = if let Some(kept) = kept.filter(|kept| self.pools.can_spare(&kept.session)) {
            kept
        } else {
            let (session, now) = (self.pools.session(LOCK_WAIT).await?, Instant::now());
            Connection { session, acquired: now, last_used: now }
        };
        match connection.session.check_standby().await {
            Ok(()) => Ok(connection),
            Err(error) => {
                if error.kind == SqlErrorKind::InDoubt {
                    connection.session.close_after_silence();
                }
                Err(error.into())
            }
        }
    }

    fn keep(&self, connection: Connection) {
        if connection.acquired.elapsed() < MAX_HOLD && self.pools.can_spare(&connection.session) {
            let mut kept = self.kept.lock();
            if kept.is_none() {
                tokio::spawn(give_back_unused(Arc::clone(&self.kept)));
            }
            kept.get_or_insert_default().push(Connection { last_used: Instant::now(), ..connection });
        }
    }

    /// A statement by itself takes one round trip, at the database's default level. Above `READ COMMITTED` it fails
    /// if it meets a row that is newer than its snapshot, and then runs again at that level.
    async fn commit(&self, session: &mut Session, statement: &Statement<'_>) -> SqlResult<Answers> {
        if statement.batch.is_empty() {
            return Ok(Vec::new());
        }
        if !self.defaults_to_serializable {
            let answers = statement.send(session).await;
            session.state.is_sound = answers.is_ok();
            if !answers.as_ref().is_err_and(|error| error.kind == SqlErrorKind::Stale) {
                return answers;
            }
        }
        session.begin(BEGIN).await?;
        let answers = statement.send(session).await?;
        session.commit().await?;
        Ok(answers)
    }

    fn failure(&self, error: SqlError, statement: &Statement<'_>) -> StoreError {
        let code = error.code.as_deref().unwrap_or_default();
        let fault = if error.may_have_written() {
            Fault::InDoubt
        } else if TRANSIENT.contains(&code) {
            Fault::Locked
        } else if code == NO_SUCH_FUNCTION && statement.has_function {
            // The address now leads to a database without it.
            self.has_function.store(false, Relaxed);
            Fault::Rejected
        } else if NOT_OF_A_ROW.iter().any(|class| code.starts_with(class)) {
            Fault::Unwritten
        } else {
            Fault::Rejected
        };
        StoreError::of(fault, error)
    }
}

async fn give_back_unused(kept: Arc<Mutex<Option<Vec<Connection>>>>) {
    loop {
        sleep(LINGER).await;
        let mut kept = kept.lock();
        kept.get_or_insert_default().retain(|connection| connection.last_used.elapsed() < LINGER);
        if kept.take_if(|kept| kept.is_empty()).is_some() {
            return;
        }
    }
}

impl BatchWriter for Writer {
    fn write<'a>(&'a self, batch: &'a mut Batch) -> Reply<'a, Answers> {
        Box::pin(async move {
            let mut connection = self.connect().await?;
            let statement = Statement { batch: &batch.take(), has_function: self.has_function.load(Relaxed) };
            // Not `within`: this can start on a caller's thread, whose shared timer belongs to another runtime.
            let Ok(answers) = timeout(STORE_WAIT, self.commit(&mut connection.session, &statement)).await else {
                connection.session.close_after_silence();
                return Err(SqlError::silence(STORE_WAIT).into());
            };
            // After an error the connection is checked on its way back to the pool.
            answers.inspect(|_| self.keep(connection)).map_err(|error| self.failure(error, &statement))
        })
    }

    fn has_connection(&self) -> bool {
        self.kept.lock().as_ref().is_some_and(|kept| !kept.is_empty())
    }
}
