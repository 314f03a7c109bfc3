//! What a body runs its queries on, and what `enqueue` takes.

use std::ops::{Deref, DerefMut};

use crate::backend::sql::driver::send_and_forget;

/// A body's `tx` on tokio-postgres. It derefs to the pool's client, so it has `query`, `execute`, `prepare_cached` and
/// every other method that takes `&self`.
///
/// It is not deadpool's `Transaction`, whose `BEGIN` cannot share a round trip. Let helpers take a `&Client` or an
/// `&impl GenericClient`. To nest a transaction in it, use [`savepoint`](Self::savepoint).
///
/// ```
/// use deadpool_postgres::GenericClient;
/// use resilience::driver::TokioPostgresTransaction;
///
/// async fn balance(on: &impl GenericClient) -> Result<i64, tokio_postgres::Error> {
///     Ok(on.query_one("SELECT cents FROM wallets", &[]).await?.get(0))
/// }
///
/// async fn is_empty(tx: &TokioPostgresTransaction) -> Result<bool, tokio_postgres::Error> {
///     Ok(balance(tx.client()).await? == 0)
/// }
/// ```
#[derive(Debug)]
pub struct TokioPostgresTransaction(pub(super) deadpool_postgres::Client);

impl TokioPostgresTransaction {
    /// The client that the transaction is open on, for a helper that is generic over its client.
    pub fn client(&self) -> &deadpool_postgres::Client {
        &self.0
    }

    /// Begins a nested transaction. Unless it is committed, its drop rolls back its writes and leaves the others.
    ///
    /// # Errors
    /// As any query.
    ///
    /// # Cancellation
    /// No write is undone, and none of the later ones is affected.
    pub async fn savepoint(&mut self) -> Result<TokioPostgresSavepoint<'_>, tokio_postgres::Error> {
        TokioPostgresSavepoint::begin(self).await
    }
}

/// A transaction inside a body's `tx`, which it derefs to.
///
/// ```
/// async fn note(tx: &mut resilience::driver::TokioPostgresTransaction) -> Result<(), tokio_postgres::Error> {
///     let nested = tx.savepoint().await?;
///     nested.execute("INSERT INTO notes VALUES ('paid')", &[]).await?;
///     nested.commit().await
/// }
/// ```
#[derive(Debug)]
pub struct TokioPostgresSavepoint<'a> {
    tx: &'a mut TokioPostgresTransaction,
    /// Its own, because one whose `SAVEPOINT` was dropped midway stays behind. `None` once it is committed.
    name: Option<String>,
}

impl<'a> TokioPostgresSavepoint<'a> {
    async fn begin(tx: &'a mut TokioPostgresTransaction) -> Result<Self, tokio_postgres::Error> {
        let name = format!("resilience_{}", fastrand::u64(..));
        tx.batch_execute(&format!("SAVEPOINT {name}")).await?;
        Ok(Self { tx, name: Some(name) })
    }

    /// Keeps its writes, which commit when the outer transaction does.
    ///
    /// # Errors
    /// As any query. After a statement in it has failed, it is rolled back instead.
    ///
    /// # Cancellation
    /// Once this has been polled, the writes are kept.
    pub async fn commit(mut self) -> Result<(), tokio_postgres::Error> {
        let Some(name) = self.name.take() else { return Ok(()) };
        let released = self.tx.batch_execute(&format!("RELEASE {name}")).await;
        self.name = released.is_err().then_some(name);
        released
    }
}

/// One poll hands the request to the connection's task, ahead of any later one.
impl Drop for TokioPostgresSavepoint<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let script = format!("ROLLBACK TO {name}; RELEASE {name}");
            send_and_forget(Box::pin(async { Ok(self.tx.batch_execute(&script).await?) }));
        }
    }
}

impl Deref for TokioPostgresSavepoint<'_> {
    type Target = TokioPostgresTransaction;

    fn deref(&self) -> &TokioPostgresTransaction {
        self.tx
    }
}

impl DerefMut for TokioPostgresSavepoint<'_> {
    fn deref_mut(&mut self) -> &mut TokioPostgresTransaction {
        self.tx
    }
}

impl Deref for TokioPostgresTransaction {
    type Target = deadpool_postgres::Client;

    fn deref(&self) -> &deadpool_postgres::Client {
        &self.0
    }
}

/// What [`enqueue`](crate::outbox::Outbox::enqueue) takes a reference to on tokio-postgres: a body's `tx`, or a
/// transaction or client of deadpool-postgres or of tokio-postgres.
pub trait TokioPostgresClient: Sync {
    /// The client that the transaction is open on.
    fn as_client(&self) -> &tokio_postgres::Client;
}

impl TokioPostgresClient for TokioPostgresTransaction {
    fn as_client(&self) -> &tokio_postgres::Client {
        self
    }
}

impl TokioPostgresClient for TokioPostgresSavepoint<'_> {
    fn as_client(&self) -> &tokio_postgres::Client {
        self
    }
}

impl TokioPostgresClient for deadpool_postgres::Transaction<'_> {
    fn as_client(&self) -> &tokio_postgres::Client {
        self.client()
    }
}

impl TokioPostgresClient for deadpool_postgres::Client {
    fn as_client(&self) -> &tokio_postgres::Client {
        self
    }
}

impl TokioPostgresClient for tokio_postgres::Transaction<'_> {
    fn as_client(&self) -> &tokio_postgres::Client {
        self.client()
    }
}

impl TokioPostgresClient for tokio_postgres::Client {
    fn as_client(&self) -> &Self {
        self
    }
}
