//! A call's savepoint in the application's own sqlx transaction.
//!
//! It is made by our own statements. sqlx's `begin` rolls back twice when it is dropped midway, and the second time
//! undoes the application's transaction, whose `commit` then returns `Ok`.
//!
//! On PostgreSQL a drop can send one statement at most, and may need that to mark a lost claim. So while the savepoint
//! stands, so does a cursor that fails at the commit. Whatever happens, half of a call's writes never commit.

use std::collections::BTreeSet;
use std::mem::forget;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Connection, SqlSafeStr, SqlStr};

use super::database::SqlxDatabase;
use crate::backend::sql::driver::{Database, MAX_UNREAD_ERRORS, send_and_forget};
use crate::backend::sql::error::{SqlError, SqlResult};

/// On SQLite a drop queues three statements for each savepoint, and all must fit in the 50 places of sqlx's queue.
const MAX_SQLITE_LEVEL: u32 = 5;

/// How long a drop waits for SQLite's thread. That takes microseconds, unless it is busy with the body's statement.
const MAX_DROP_WAIT: Duration = Duration::from_millis(50);

/// A cursor `WITH HOLD` runs its query at the commit. The error quotes this text.
const FAILS_AT_COMMIT: &str = "CURSOR WITH HOLD FOR SELECT
    concat('resilience: a call was dropped in this transaction, or ended it, so it must be rolled back')::int";

/// SQLite checks a deferred foreign key at the commit. If those are off, this fails at once.
const BREAKS_A_FOREIGN_KEY: &str = "CREATE TEMP TABLE resilience_rolled_back (
        id INTEGER PRIMARY KEY, parent NOT NULL REFERENCES resilience_rolled_back DEFERRABLE INITIALLY DEFERRED);
    INSERT INTO resilience_rolled_back SELECT 0, nullif(foreign_keys, 0) FROM pragma_foreign_keys";

/// How deep the application's own savepoints can be, and still be restored.
const MAX_CALLERS_SAVEPOINTS: u32 = 16;

const DUPLICATE_CURSOR: &str = "42P03";

/// No such savepoint, and no transaction at all.
const NO_SAVEPOINT: [&str; 2] = ["3B001", "25P01"];

pub(super) const ENDED: &str = "an earlier error has ended the caller's transaction";
const DROPPED: &str = "an earlier call was dropped in the caller's transaction, which must be rolled back";

/// The levels in use, by the address of their connection. A borrowed connection cannot move.
static LEVELS: Mutex<BTreeSet<(usize, u32)>> = Mutex::new(BTreeSet::new());

/// Its level names it, so that a nested call's savepoint is never taken for this one.
pub(super) struct Savepoint {
    connection: usize,
    level: u32,
}

/// Whether the application has a transaction open, on which the database and sqlx must agree.
pub(super) async fn is_in_transaction<DB: SqlxDatabase>(on: &mut DB::Connection) -> SqlResult<bool> {
    let is_open = match DB::KIND {
        // The two are equal only in a transaction's first statement.
        Database::Postgres => {
            let ask = SqlStr::from_static("SELECT 1 WHERE now() <> statement_timestamp()");
            !DB::fetch_rows(on, ask, None).await?.is_empty()
        }
        // It changes nothing, and fails within a transaction.
        Database::Sqlite => DB::run_script(on, "PRAGMA temp.synchronous = OFF").await.is_err(),
    };
    match (is_open, on.is_in_transaction()) {
        (true, false) => Err(SqlError::refused(
            "the connection is in a transaction that sqlx does not know of: open it with `begin()`",
        )),
        (false, true) => Err(SqlError::refused(ENDED)),
        _ => Ok(is_open),
    }
}

impl Savepoint {
    pub(super) fn next<DB: SqlxDatabase>(on: &DB::Connection) -> SqlResult<Self> {
        let (connection, mut level) = (std::ptr::from_ref(on).addr(), 1);
        while !LEVELS.lock().insert((connection, level)) {
            level += 1;
        }
        let savepoint = Self { connection, level };
        if DB::KIND == Database::Sqlite && level > MAX_SQLITE_LEVEL {
            let problem = "transactions are nested too deeply: SQLite takes five functions in the caller's transaction";
            return Err(SqlError::refused(problem));
        }
        Ok(savepoint)
    }

    pub(super) fn name(&self) -> String {
        format!("resilience_call_{}", self.level)
    }

    pub(super) async fn make<DB: SqlxDatabase>(on: &mut DB::Connection, name: &str) -> SqlResult<()> {
        let sql = match DB::KIND {
            Database::Postgres => format!("SAVEPOINT {name}; DECLARE {name} {FAILS_AT_COMMIT}"),
            Database::Sqlite => format!("SAVEPOINT {name}"),
        };
        match DB::run_script(on, &sql).await {
            Err(error) if error.has_code(&[DUPLICATE_CURSOR]) => Err(SqlError::refused(DROPPED)),
            made => made,
        }
    }

    pub(super) async fn release<DB: SqlxDatabase>(self, on: &mut DB::Connection) -> SqlResult<()> {
        let name = self.name();
        let sql = match DB::KIND {
            Database::Postgres => format!("CLOSE {name}; RELEASE {name}"),
            Database::Sqlite => format!("RELEASE {name}"),
        };
        DB::run_script(on, &sql).await
    }

    pub(super) async fn roll_back<DB: SqlxDatabase>(self, on: &mut DB::Connection) -> SqlResult<()> {
        // Left in place, savepoints would nest ever deeper, and on PostgreSQL each would hold a lock.
        let sql = format!("ROLLBACK TO {0}; RELEASE {0}", self.name());
        for _ in 0..MAX_UNREAD_ERRORS {
            match DB::run_script(on, &sql).await {
                Err(error) if error.is_answer() && (DB::KIND == Database::Sqlite || error.has_code(&NO_SAVEPOINT)) => {
                    return end_callers_transaction::<DB>(on).await;
                }
                Err(error) if error.is_answer() => {}
                done => return done,
            }
        }
        Ok(())
    }

    /// The rollback of a call that is being dropped. If that was within the body's own `begin`, sqlx has just ended the
    /// application's transaction.
    pub(super) fn abandon<DB: SqlxDatabase>(self, on: &mut DB::Connection) {
        let name = self.name();
        if DB::KIND == Database::Sqlite {
            // A script whose answer nobody reads stops after one statement, so these are two.
            if let Some(Err(_)) = wait_briefly(DB::run_script(on, &format!("ROLLBACK TO {name}"))) {
                wait_briefly(end_callers_transaction::<DB>(on));
            } else {
                send_and_forget(DB::run_script(on, &format!("RELEASE {name}")));
            }
        } else if on.is_in_transaction() {
            send_and_forget(DB::run_script(on, &format!("ROLLBACK TO {name}; RELEASE {name}")));
        } else {
            // As in `end_callers_transaction`. A drop of this future would roll it back.
            let mut begin = Box::pin(on.begin_with(begin_that_cannot_commit()));
            let answer = begin.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            forget((answer, begin));
        }
    }
}

impl Drop for Savepoint {
    fn drop(&mut self) {
        LEVELS.lock().remove(&(self.connection, self.level));
    }
}

/// The savepoint is gone, and some or all of the application's writes with it. The body may have begun another
/// transaction since. If sqlx takes the application's for ended, its `commit` would do nothing and return `Ok`,
/// so it is given one whose commit fails.
async fn end_callers_transaction<DB: SqlxDatabase>(on: &mut DB::Connection) -> SqlResult<()> {
    if on.is_in_transaction() && restore_callers_savepoint::<DB>(on).await.is_ok() {
        return Ok(());
    }
    let _ = DB::run_script(on, "ROLLBACK").await;
    match DB::KIND {
        _ if on.is_in_transaction() => {}
        Database::Postgres => forget(on.begin_with(begin_that_cannot_commit()).await?),
        Database::Sqlite => {
            forget(on.begin().await?);
            DB::run_script(on, "ROLLBACK").await?;
        }
    }
    Ok(())
}

/// If the application was itself in a savepoint of sqlx's, a body's dropped `begin` has rolled back only that one. sqlx
/// then counts one level too few, and would skip the outermost commit. This gives it the level back, in a transaction
/// whose commit fails. It is an error if there is no such savepoint, or if sqlx has come to name them otherwise.
async fn restore_callers_savepoint<DB: SqlxDatabase>(on: &mut DB::Connection) -> SqlResult<()> {
    // A nested call has done it already.
    if DB::run_script(on, "ROLLBACK TO resilience_restored").await.is_ok() {
        return Ok(());
    }
    let fails_at_commit = match DB::KIND {
        Database::Postgres => &format!("DECLARE resilience_call_1 {FAILS_AT_COMMIT}"),
        Database::Sqlite => BREAKS_A_FOREIGN_KEY,
    };
    // The savepoints are made anew, so that no rollback to one of them takes the failure away.
    let savepoints: Vec<_> = (1..=MAX_CALLERS_SAVEPOINTS).map(|at| format!("SAVEPOINT _sqlx_savepoint_{at}")).collect();
    DB::run_script(on, &format!("ROLLBACK TO _sqlx_savepoint_1; {fails_at_commit}; {}", savepoints.join("; "))).await?;
    forget(on.begin().await?);
    DB::run_script(on, "SAVEPOINT resilience_restored").await
}

fn wait_briefly<F: Future>(work: F) -> Option<F::Output> {
    let (mut work, give_up) = (pin!(work), Instant::now() + MAX_DROP_WAIT);
    loop {
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => return Some(output),
            Poll::Pending if Instant::now() >= give_up => return None,
            Poll::Pending => std::thread::sleep(Duration::from_micros(50)),
        }
    }
}

fn begin_that_cannot_commit() -> SqlStr {
    AssertSqlSafe(format!("BEGIN; DECLARE resilience_call_1 {FAILS_AT_COMMIT}")).into_sql_str()
}
