//! The server crashes under load. This module's name sorts first, so that it has few databases to recover.

use std::cell::Cell;

use futures_util::future::join_all;
use tokio::process::Command;

use crate::app::{DRIVERS, USUAL};
use crate::database::{Database, SERVER, until, variable};

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_restart_under_load_doubles_and_loses_nothing() {
    let _server = SERVER.write().await;
    let databases = join_all(DRIVERS.map(Database::new)).await;
    databases[0].run("CHECKPOINT").await;
    let (has_restarted, calls, failures) = (Cell::new(false), Cell::new(0), Cell::new(0));
    let load = join_all(databases.iter().map(async |db| {
        let (app, mut values) = (db.app(2).await, Vec::new());
        // One more call after the restart, however quick that was.
        let mut is_last = false;
        while !is_last {
            is_last = has_restarted.get();
            let key = values.len().to_string();
            until(async || {
                app.debit(&key, USUAL).await.map(|it| values.push(it)).map_err(|_| failures.update(|it| it + 1)).is_ok()
            })
            .await;
            calls.update(|it| it + 1);
        }
        for (key, value) in values.into_iter().enumerate() {
            db.assert_once(&key.to_string(), value).await;
        }
        db.assert_no_transaction().await;
    }));
    let restart = async {
        until(async || calls.get() >= 100).await;
        assert!(Command::new(variable("RESILIENCE_TEST_RESTART")).arg("postgres").status().await.unwrap().success());
        has_restarted.set(true);
    };
    tokio::join!(load, restart);
    assert!(failures.get() > 0, "the restart met no call");
}
