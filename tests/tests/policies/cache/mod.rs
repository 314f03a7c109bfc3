//! `#[cache]` and its plain type.

mod crowds;
mod keys;
mod leaders;
mod plain;
mod races;
mod removing;
mod shapes;
mod values;

use resilience::status::{CacheStatus, Status};
use resilience::{Cache, PolicyKind, Registry};

fn named(name: &str) -> Cache {
    Registry::current().cache(name).unwrap()
}

fn status_of(name: &str) -> CacheStatus {
    match Registry::current().snapshot().get(PolicyKind::Cache, name).and_then(|policy| policy.status.clone()) {
        Some(Status::Cache(status)) => status,
        other => panic!("{name} has the status {other:?}"),
    }
}
