//! Where `transaction(..)` gets its connection.

use sqlx::Pool;
use sqlx::pool::PoolConnection;

use crate::backend::sql::Dialect;
use crate::idempotency::transaction::ConnectionSource;

#[diagnostic::on_unimplemented(
    message = "`transaction(conn)` needs a connection, and `{Self}` is not one",
    label = "must be a `&mut` connection, transaction or pooled connection of SQLite or PostgreSQL",
    note = "for a pool, write `transaction(tx = pool)`; each database needs its feature of `resilience`"
)]
pub trait Connected {
    type Database: Dialect;
    fn connection(&mut self) -> &mut <Self::Database as sqlx::Database>::Connection;
}

macro_rules! connected {
    ($($(#[$cfg:meta])* $ty:ty $(where $parameter:ident)? => $database:ty;)*) => {$(
        $(#[$cfg])*
        #[diagnostic::do_not_recommend]
        impl$(<$parameter: Dialect>)? Connected for $ty {
            type Database = $database;

            fn connection(&mut self) -> &mut <$database as sqlx::Database>::Connection {
                self
            }
        }
    )*};
}

connected! {
    #[cfg(feature = "sqlite")]
    sqlx::SqliteConnection => sqlx::Sqlite;
    #[cfg(feature = "postgres")]
    sqlx::PgConnection => sqlx::Postgres;
    sqlx::Transaction<'_, DB> where DB => DB;
    PoolConnection<DB> where DB => DB;
}

/// `transaction(tx = pool)`.
#[must_use]
pub fn on_pool<DB: Dialect>(pool: &Pool<DB>) -> ConnectionSource<'_, PoolConnection<DB>, DB> {
    ConnectionSource::pool(pool)
}

/// `transaction(conn)`.
pub fn on_connection<C: Connected>(connection: &mut C) -> ConnectionSource<'static, &mut C, C::Database> {
    ConnectionSource::borrowed(connection, |connection| connection.connection())
}
