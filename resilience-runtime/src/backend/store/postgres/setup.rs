//! What a `PostgresStore` makes and finds out when it opens.

use crate::backend::key_store::{STORE_WAIT, StoreError};
use crate::backend::sql::{Pool, Session, SqlResult, bounded};
use crate::backend::store::pools::new_or_returned;
use crate::backend::store::table;

/// Whether we may call the batch function, whether it caps its subtransactions, whether it is ours to make, and whether
/// transactions are serializable by default.
///
/// Any role that can create in the schema could have taken the function's name, so its owner must have the table's
/// owner's rights. And only that owner makes it, whose migrations could not replace another's.
const STATE: &str = "SELECT
        coalesce(has_function_privilege(p.oid, 'EXECUTE') AND pg_has_role(proowner, relowner, 'MEMBER'), false)::int::bigint,
        coalesce(prosrc LIKE '%max_subtransactions%', false)::int::bigint,
        (pg_get_userbyid(relowner) = current_user AND coalesce(proowner, relowner) = relowner)::int::bigint,
        (current_setting('default_transaction_isolation') = 'serializable')::int::bigint
    FROM pg_class LEFT JOIN pg_proc p ON p.oid = to_regprocedure(quote_ident(current_schema())
        || '.resilience_swap_batch(bytea[], bytea[], bytea[], bytea[], boolean[], bigint[], bigint)')
    WHERE pg_class.oid = 'resilience_records'::regclass";

#[derive(Clone, Copy)]
pub(super) struct Setup {
    /// Whether we may call `resilience_swap_batch`.
    pub(super) has_function: bool,
    /// That of an earlier release takes a subtransaction for each write, once a row is locked.
    pub(super) function_is_current: bool,
    /// What a request read at that level could make the application's transactions fail.
    pub(super) defaults_to_serializable: bool,
}

impl Setup {
    /// Makes the tables if they are missing, and brings the batch function up to date if this role can.
    pub(super) async fn of(pool: &dyn Pool, schema: &'static str) -> Result<Self, StoreError> {
        table::schema(schema).migrate(pool).await?;
        let mut session = new_or_returned(pool).await?;
        let state = bounded(STORE_WAIT, session.connection().query(STATE, &[])).await?.swap_remove(0);
        let [has_function, is_capped, is_ours_to_make, defaults_to_serializable] =
            [0, 1, 2, 3].map(|column| matches!(state.number(column), Ok(Some(1))));
        let was_made = is_ours_to_make && !is_capped && bounded(STORE_WAIT, make_function(&mut session)).await.is_ok();
        session.release();
        let function_is_current = was_made || (has_function && is_capped);
        if !function_is_current {
            tracing::info!(
                target: "resilience",
                event = "batch_function_missing",
                "`resilience_swap_batch` is missing, outdated, barred to this role or not of the table's owner, so \
                 writes cost more: run `PostgresStore::SCHEMA` as that owner"
            );
        }
        Ok(Self { has_function: has_function || was_made, function_is_current, defaults_to_serializable })
    }
}

async fn make_function(session: &mut Session) -> SqlResult<()> {
    session.begin(session.dialect().begin_migration()).await?;
    session.connection().script(include_str!("../../../../sql/postgres-batch.sql")).await?;
    session.commit().await
}
