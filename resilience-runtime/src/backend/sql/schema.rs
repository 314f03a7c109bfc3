//! Makes our tables, beside an application's own migrations and safely from many processes at once.

use std::time::Duration;

use sqlx::Pool;

use super::dialect::Dialect;
use super::session::Session;
use crate::backend::key_store::StoreError;
use crate::util::timer::within;

/// With the wait for other processes that make the same tables.
const MIGRATION_WAIT: Duration = Duration::from_secs(60);

/// One component's tables.
#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) component: &'static str,
    pub(crate) version: i64,
    /// Does no harm when it runs twice, and ends by recording the version.
    pub(crate) sql: &'static str,
}

pub(crate) async fn migrate<DB: Dialect>(pool: &Pool<DB>, schema: &Schema) -> Result<(), StoreError> {
    let late = || format!("the `{}` tables could not be checked or made within {MIGRATION_WAIT:?}", schema.component);
    within(MIGRATION_WAIT, Box::pin(make_if_missing(pool, schema))).await.ok_or_else(|| StoreError::new(late()))?
}

/// Reads first, so that a role with no right to create tables can use ones that were made by hand.
async fn make_if_missing<DB: Dialect>(pool: &Pool<DB>, schema: &Schema) -> Result<(), StoreError> {
    let mut session = Session::pooled(pool).await?;
    if schema.is_there::<DB>(session.connection()).await? {
        return Ok(());
    }
    session.begin(Some(DB::BEGIN_MIGRATION)).await?;
    // Another process, perhaps of another release, may have made them while this one waited.
    if !schema.is_there::<DB>(session.connection()).await? {
        let Schema { component, version, sql } = *schema;
        let lacks_only_row = DB::has_table(session.connection(), "resilience_schema").await?
            && DB::has_table(session.connection(), &format!("resilience_{component}")).await?;
        DB::run(session.connection(), sql).await.map_err(|error| {
            StoreError::new(if lacks_only_row {
                format!(
                    "the `{component}` tables have no version row, as after a restore without data, and it cannot be \
                     added ({error}): run `INSERT INTO resilience_schema VALUES ('{component}', {version})`"
                )
            } else {
                format!("cannot make the `{component}` tables (`SCHEMA` makes them by hand): {error}")
            })
        })?;
        schema.is_there::<DB>(session.connection()).await?;
    }
    session.commit().await.map_err(|error| error.cause.into())
}

impl Schema {
    /// Another version is an error.
    async fn is_there<DB: Dialect>(&self, connection: &mut DB::Connection) -> Result<bool, StoreError> {
        let Self { component, version, .. } = *self;
        match DB::schema_version(connection, component).await? {
            Some(found) if found != version => Err(StoreError::new(format!(
                "the `{component}` tables are at version {found}, and this release of resilience knows version {version}"
            ))),
            found => Ok(found.is_some()),
        }
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::new(error)
    }
}
