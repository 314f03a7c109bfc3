//! Guards a SQLite transaction while a body has its connection. The guard is a level of sqlx's whose savepoint is
//! missing, so that a rollback of it fails and changes nothing.
//!
//! The body can end that transaction without knowing. A `begin` of its own that is dropped or fails makes
//! sqlx roll back one level too many, and some errors make SQLite roll back all of them. A drop cannot
//! wait to find out what happened, so each sequence here suits all those cases, and is sent unheard.

use sqlx::SqlStr;
use sqlx_core::transaction::{
    TransactionManager, begin_ansi_transaction_sql, commit_ansi_transaction_sql, rollback_ansi_transaction_sql,
};

use super::{Session, hand_over};
use crate::backend::sql::dialect::Dialect;

/// Each guarded transaction is two levels, and its rollback is up to eight statements. A drop of them all must
/// fit in the 50 places of sqlx's queue.
const MAX_DEPTH: usize = 11;

impl<H, DB: Dialect> Session<H, DB> {
    /// Before the body. Where the depth is always known, a rollback goes by that and needs no guard.
    /// Gives what the adapter's `add_guard` does.
    pub(super) async fn add_guard(&mut self) -> sqlx::Result<i64> {
        if !DB::DEPTH_LAGS {
            return Ok(0);
        }
        if self.depth > MAX_DEPTH {
            let problem = "transactions are nested too deeply: SQLite takes five functions in the caller's transaction";
            return Err(sqlx::Error::InvalidArgument(problem.to_owned()));
        }
        DB::TransactionManager::begin(self.connection(), None).await?;
        self.is_guarded = true;
        let release = commit_ansi_transaction_sql(self.top());
        DB::add_guard(self.connection(), release).await
    }

    /// Puts the missing savepoint back, so that one rollback takes its level away and undoes nothing.
    pub(super) fn remove_guard(&mut self) {
        if std::mem::take(&mut self.is_guarded) {
            self.send(begin_ansi_transaction_sql(self.depth));
            DB::TransactionManager::start_rollback(self.connection());
        }
    }

    /// Rolls back by hand, and then gives sqlx empty levels to count down. If it saw that the transaction
    /// has ended, it would forget the caller's, whose `commit` would then return `Ok`.
    pub(super) fn roll_back_guarded(&mut self, levels: usize) {
        self.send(rollback_ansi_transaction_sql(self.depth));
        if self.depth == 1 {
            // There is no caller's, so sqlx may see that, and count from zero.
            return DB::TransactionManager::start_rollback(self.connection());
        }
        self.send(commit_ansi_transaction_sql(self.depth));
        for below in (self.depth - 1..).take(levels) {
            self.send(begin_ansi_transaction_sql(below));
        }
        (0..levels).for_each(|_| DB::TransactionManager::start_rollback(self.connection()));
        if levels > 0 {
            self.send(commit_ansi_transaction_sql(self.depth));
        }
    }

    /// sqlx has seen that the caller's transaction has ended, and forgotten it. Its `commit` must fail.
    pub(super) async fn count_callers_levels_again(&mut self) -> sqlx::Result<()> {
        for _ in 1..self.depth {
            DB::TransactionManager::begin(self.connection(), None).await?;
        }
        DB::run(self.connection(), "ROLLBACK").await
    }

    fn send(&mut self, sql: SqlStr) {
        hand_over(DB::run(self.connection(), sql));
    }
}
