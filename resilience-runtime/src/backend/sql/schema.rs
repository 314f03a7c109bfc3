//! Makes our tables, beside an application's own migrations and safely from many processes at once.

use std::time::Duration;

use super::checkout::Checkout;
use super::driver::Pool;
use super::session::Session;
use super::value::Param;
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

impl Schema {
    pub(crate) async fn migrate(&self, pool: &dyn Pool) -> Result<(), StoreError> {
        let late = || format!("the `{}` tables could not be checked or made within {MIGRATION_WAIT:?}", self.component);
        within(MIGRATION_WAIT, Box::pin(self.make_if_missing(pool))).await.ok_or_else(|| StoreError::new(late()))?
    }

    /// Reads first, so that a role with no right to create tables can use ones that were made by hand.
    async fn make_if_missing(&self, pool: &dyn Pool) -> Result<(), StoreError> {
        let Self { component, version, sql } = *self;
        let mut session = Checkout::of(pool).session(None).await?;
        if self.find(&mut session).await? == Found::Whole {
            session.release();
            return Ok(());
        }
        session.begin(session.dialect().begin_migration()).await?;
        // Another process, perhaps of another release, may have made them while this one waited.
        let found = self.find(&mut session).await?;
        if found != Found::Whole {
            session.connection().script(sql).await.map_err(|error| {
                StoreError::new(if found == Found::WithoutVersion {
                    format!(
                        "the `{component}` tables have no version row, as after a restore without data, and it cannot \
                         be added ({error}): run `INSERT INTO resilience_schema VALUES ('{component}', {version})`"
                    )
                } else {
                    format!("cannot make the `{component}` tables (`SCHEMA` makes them by hand): {error}")
                })
            })?;
            self.find(&mut session).await?;
        }
        Ok(session.commit().await?)
    }

    /// Another version is an error.
    async fn find(&self, session: &mut Session) -> Result<Found, StoreError> {
        const VERSION: &str = "SELECT version FROM resilience_schema WHERE component = $1";
        let Self { component, version, .. } = *self;
        let (dialect, on) = (session.dialect(), session.connection());
        let has_table = dialect.has_table(on, &format!("resilience_{component}")).await?;
        if !dialect.has_table(on, "resilience_schema").await? {
            return Ok(Found::Nothing);
        }
        match on.query(VERSION, &[Param::text(component)]).await?.pop().map(|row| row.get::<i64>(0)).transpose()? {
            Some(found) if found == version => Ok(Found::Whole),
            Some(found) => Err(StoreError::new(format!(
                "the `{component}` tables are at version {found}, and this release of resilience knows version {version}"
            ))),
            None => Ok(if has_table { Found::WithoutVersion } else { Found::Nothing }),
        }
    }
}

#[derive(PartialEq, Eq)]
enum Found {
    Nothing,
    WithoutVersion,
    Whole,
}
