//! Operations with steps on PostgreSQL, beside the same workflow in the `dbos` crate.

use dbos::{Config, DBOS, RunOptions};
use resilience::idempotent;
use serde::{Deserialize, Serialize};

use super::database::Distance::{Loopback, OneMillisecond};
use super::database::{Database, Server};
use super::{clients, compare, noise};
use crate::Run;
use crate::keys::{CENTS, Expect, Keys, Receipt};

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Shape {
    steps: usize,
    /// Of each step's value.
    bytes: usize,
}

impl Shape {
    fn receipt(self, order: u64, bytes: usize) -> Receipt {
        assert_eq!(bytes, self.steps * self.bytes, "every step gives its value");
        Receipt::issue(order, CENTS, Expect::FirstCall)
    }
}

#[idempotent(name = "steps", store = "sql", key = order, scope = (), on_unknown = rerun, operation = op, effects = steps)]
async fn checkout(order: u64, shape: Shape) -> anyhow::Result<Receipt> {
    let mut bytes = 0;
    for step in 0..shape.steps {
        bytes += op.step(&format!("step {step}"), async { Ok(noise(shape.bytes)) }).await?.len();
    }
    Ok(shape.receipt(order, bytes))
}

async fn checkout_in_dbos((order, shape): (u64, Shape)) -> dbos::Result<Receipt> {
    let mut bytes = 0;
    for step in 0..shape.steps {
        bytes += dbos::step(&format!("step {step}"), || async move { Ok(noise(shape.bytes)) }).await?.len();
    }
    Ok(shape.receipt(order, bytes))
}

pub(super) fn measure(run: &mut Run, server: &Server) -> anyhow::Result<()> {
    let (small, large) = (Shape { steps: 3, bytes: 32 }, Shape { steps: 20, bytes: 4096 });
    for (what, shape, callers, distance, calls) in [
        ("3 small steps, 64 callers", small, 64, Loopback, 512),
        ("3 small steps, 64 callers", small, 64, OneMillisecond, 256),
        ("3 small steps, 1 caller", small, 1, Loopback, 100),
        ("20 steps of 4 KiB, 64 callers", large, 64, Loopback, 64),
    ] {
        let title = format!("PostgreSQL, {what}{}", distance.label());
        server.with_database(distance, &[], |database| race(run, database, &title, shape, callers, calls))?;
    }
    Ok(())
}

fn race(
    run: &mut Run,
    database: &Database<'_>,
    title: &str,
    shape: Shape,
    callers: u32,
    calls: u64,
) -> anyhow::Result<()> {
    let (keys, runtime, registry) = (Keys::default(), database.runtime, database.registry.clone());
    let dbos = DBOS::new(Config { app_version: Some("1".to_owned()), ..Config::new("bench", &database.url) });
    let workflow = dbos.register_workflow("checkout", checkout_in_dbos)?;
    runtime.block_on(dbos.launch())?;
    let ours = move |order| registry.scope(checkout(order, shape));
    let theirs = move |order: u64| {
        let workflow = workflow.clone();
        async move {
            let key = order.to_string();
            let options = RunOptions { workflow_id: Some(&key), ..RunOptions::default() };
            Ok(workflow.run_with((order, shape), options).await?)
        }
    };
    let contenders =
        [clients("resilience", runtime, &keys, callers, ours), clients("dbos", runtime, &keys, callers, theirs)];
    compare(run, title, calls, contenders, Some(2.0));
    runtime.block_on(dbos.shutdown());
    Ok(())
}
