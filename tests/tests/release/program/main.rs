//! The program that `scripts/check-release` builds twice: against commit 5e97a4e, and against this one.
//!
//! `write ADDRESS` fills an empty store, and `refuse ADDRESS` checks that all it holds is refused.

mod refuse;
#[path = "../shop/mod.rs"]
mod shop;
mod stalling;
mod write;

use std::sync::Arc;

use resilience::Registry;
use resilience::store::{KeyStore, RedisStore};
use sqlx::{Postgres, Sqlite};

use crate::shop::Shop;
use crate::shop::sql::Sql;
use crate::stalling::{Stall, Stalling};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (writes, address) = match &arguments[..] {
        [job, address] if job == "write" || job == "refuse" => (job == "write", address),
        _ => panic!("usage: release-program write|refuse FILE|URL"),
    };
    match address.split_once("://") {
        Some(("redis", _)) => drop(on_key_store(writes, RedisStore::connect(address).await.unwrap()).await),
        Some(_) => Box::pin(on_database::<Postgres>(writes, address)).await,
        None => Box::pin(on_database::<Sqlite>(writes, address)).await,
    }
    // As a crash would, so that the calls that hang stay running.
    std::process::exit(0);
}

async fn on_key_store(writes: bool, store: impl KeyStore) -> (Arc<Shop>, Arc<Stall>) {
    let (shop, stall) = (Arc::<Shop>::default(), Arc::<Stall>::default());
    Registry::builder().key_store(Stalling(store, Arc::clone(&stall))).install().unwrap();
    if writes {
        Box::pin(write::records(&shop)).await;
    } else {
        Box::pin(refuse::records(&shop)).await;
    }
    (shop, stall)
}

async fn on_database<DB: Sql>(writes: bool, address: &str) {
    let (store, pool) = DB::open(address).await;
    let (shop, stall) = on_key_store(writes, store).await;
    if writes {
        write::messages(&pool).await;
        write::transactions(&shop, &pool, &stall).await;
    } else {
        refuse::transactions(&shop, &pool).await;
        refuse::messages(&pool).await;
    }
}
