//! One saga, as a function that only clients finish and as one that recovery workers finish too.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use resilience::{Operation, Recovery, Registry, Saga, idempotent, timeout};
use resilience_tests::ms;
use serde::{Deserialize, Serialize};
use sqlx::Pool;
use tokio::time::sleep;

use super::decisions::LEDGER;
use super::ledger::{Entry, Step};
pub(crate) use super::providers::Failed;
use super::providers::{Providers, Value};
use crate::operations::{Books, outcome};
use crate::protocol::{LEASE, Outcome};

pub(crate) struct Shop<DB: Books> {
    pub(crate) folder: PathBuf,
    pub(crate) pool: Pool<DB>,
    pub(crate) in_recovery: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Decline;

impl From<Decline> for Failed {
    fn from(_: Decline) -> Self {
        Self::Declined
    }
}

fn as_decline(error: &Failed) -> Option<Decline> {
    matches!(error, Failed::Declined).then_some(Decline)
}

#[idempotent(name = "saga", key = key, scope = (), skip(shop), lease = LEASE, max_wait = "50ms", operation = op,
             effects = steps, on_unknown = rerun, record_err = as_decline)]
#[timeout("4s")]
pub(crate) async fn retried<DB: Books>(shop: &Shop<DB>, key: u64, order: u32) -> Result<Outcome, Failed> {
    checkout(&op, shop, order).await
}

#[idempotent(name = "recovered", key = key, scope = (), skip(shop), lease = LEASE, max_wait = "50ms", operation = op,
             effects = steps, on_unknown = rerun, record_err = as_decline, keep_input = (key, order))]
#[timeout("4s")]
pub(crate) async fn recovered<DB: Books>(shop: &Shop<DB>, key: u64, order: u32) -> Result<Outcome, Failed> {
    checkout(&op, shop, order).await
}

pub(crate) async fn look<DB: Books>(shop: &Shop<DB>, key: u64, order: u32) -> anyhow::Result<Outcome> {
    let policy = Registry::current().idempotent("recovered")?;
    if policy.finished_record(&(), &key).await?.is_none() {
        anyhow::bail!("no recovery has finished {:?}", policy.unfinished_record(&(), &key).await?);
    }
    Ok(recovered(shop, key, order).await?)
}

pub(crate) fn start_recovery<DB: Books>(folder: PathBuf, pool: Pool<DB>) -> anyhow::Result<()> {
    let shop = Arc::new(Shop { folder, pool, in_recovery: true });
    let recovery = Recovery::new(Registry::current().idempotent("recovered")?, move |(key, order)| {
        let shop = Arc::clone(&shop);
        async move { Box::pin(recovered(&shop, key, order)).await }
    });
    // A wait that doubles with each kill would outlast the test.
    let recovery = recovery.after(Duration::ZERO).max_attempts(1000);
    // With no such wait, `run` would write ten times a second to each record that a slow call has yet to claim.
    tokio::spawn(async move {
        loop {
            sleep(ms(fastrand::u64(0..800))).await;
            let _ = recovery.run_once().await;
        }
    });
    Ok(())
}

async fn checkout<DB: Books>(op: &Operation<Failed>, shop: &Shop<DB>, order: u32) -> Result<Outcome, Failed> {
    let providers = Providers::of(&shop.folder, order);
    let saga = Box::pin(op.saga(|saga| steps(saga, &providers, &shop.pool)));
    let result = LEDGER.scope(providers.ledger.clone(), saga).await;
    if shop.in_recovery && matches!(result, Ok(_) | Err(Failed::Declined)) {
        providers.ledger.note(Entry::Recovered);
    }
    result.map(outcome)
}

async fn steps<'a, DB: Books>(
    saga: Saga<'a, Failed>,
    providers: &'a Providers,
    pool: &'a Pool<DB>,
) -> Result<Vec<i64>, Failed> {
    let write = |label, step| {
        let undo = move |tx, value| providers.undo_write(step, tx, value);
        limited(providers, saga.transaction_step(label, pool, move |tx| providers.write(step, tx), undo))
    };
    let request = |label, step| {
        let (key, undo_key) = (saga.derived_key(label), saga.derived_key(&format!("undo {label}")));
        let undo = move |value| providers.undo_request(step, undo_key, value);
        limited(providers, saga.step(label, providers.request(step, key), undo))
    };
    let placed = write("place", Step::Place).await?;
    let (reserved, charged) = tokio::try_join!(request("reserve", Step::Reserve), request("charge", Step::Charge))?;
    let confirmed = write("confirm", Step::Confirm).await?;
    Ok(vec![placed, reserved, charged, confirmed, request("book", Step::Book).await?])
}

/// Gives one step in six a limit that can end it anywhere: in its work, its commit or a write of the record.
async fn limited(providers: &Providers, step: impl Future<Output = Result<Value, Failed>>) -> Result<i64, Failed> {
    let limit = if fastrand::u8(0..6) == 0 { ms(fastrand::u64(0..80)) } else { Duration::MAX };
    let Ok(result) = tokio::time::timeout(limit, step).await else {
        providers.ledger.note(Entry::TimedOut);
        // A rerun would get past this step, so only the recorded decision keeps it from going on.
        return Err(if fastrand::bool() { Failed::Declined } else { Failed::NoReply });
    };
    result.map(|(receipt, _)| receipt)
}
