//! A claim and its outcome on PostgreSQL, as they are written without this library.

use anyhow::ensure;
use sha2::{Digest, Sha256};
use sqlx::{PgExecutor, query, query_as};

use crate::keys::Receipt;

/// It has the same key as ours, and the index that purging needs.
pub(super) const TABLE: &str = "
    CREATE TABLE own_records (
        id bytea PRIMARY KEY, fingerprint bytea NOT NULL, outcome bytea,
        written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
        expires_at timestamptz NOT NULL DEFAULT clock_timestamp() + interval '24 hours'
    );
    CREATE INDEX ON own_records (expires_at)";

pub(super) const CLAIM: &str = "INSERT INTO own_records (id, fingerprint) VALUES ($1, $2) ON CONFLICT DO NOTHING";
pub(super) const FINISH: &str = "UPDATE own_records SET outcome = $2 WHERE id = $1";

pub(super) struct Record {
    pub(super) id: [u8; 32],
    pub(super) fingerprint: [u8; 32],
}

impl Record {
    pub(super) fn of(name: &str, order: u64, cents: u64) -> anyhow::Result<Self> {
        let id = Sha256::digest(rmp_serde::to_vec(&(name, order))?).into();
        Ok(Self { id, fingerprint: Sha256::digest(rmp_serde::to_vec(&(order, cents))?).into() })
    }

    /// False if the key is taken.
    pub(super) async fn claim(&self, on: impl PgExecutor<'_>) -> sqlx::Result<bool> {
        let claim = query(CLAIM);
        Ok(claim.bind(self.id).bind(self.fingerprint).execute(on).await?.rows_affected() == 1)
    }

    pub(super) async fn replay(&self, on: impl PgExecutor<'_>) -> anyhow::Result<Receipt> {
        let read = query_as("SELECT fingerprint, outcome FROM own_records WHERE id = $1");
        let (first, outcome): ([u8; 32], Vec<u8>) = read.bind(self.id).fetch_one(on).await?;
        ensure!(first == self.fingerprint, "the key was used with another input");
        Ok(rmp_serde::from_slice(&outcome)?)
    }

    pub(super) async fn finish(&self, on: impl PgExecutor<'_>, receipt: &Receipt) -> anyhow::Result<()> {
        let record = query(FINISH);
        record.bind(self.id).bind(rmp_serde::to_vec_named(receipt)?).execute(on).await?;
        Ok(())
    }
}
