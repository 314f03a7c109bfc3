//! Worker processes that call the same keys, and are killed. A worker is this program, running [`WORKER_TEST`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::sleep;

use crate::app::{self, USUAL};
use crate::database::{Database, on_each_driver};

const WORKER_TEST: &str = "processes::duplicates_from_two_processes_run_once";
const ORDERS: &str = "RESILIENCE_TEST_WORKER";
const CALLERS: u32 = 3;

/// Calls each key, and prints the value that it got.
async fn serve_if_asked() {
    let Ok(orders) = std::env::var(ORDERS) else { return };
    let [driver, url, start, end] = orders.split(' ').collect::<Vec<_>>()[..] else { panic!("{orders}") };
    let (app, keys): (_, Range<u32>) =
        (app::open(driver, url, CALLERS).await, start.parse().unwrap()..end.parse().unwrap());
    let call = async |key: u32| println!("\ndone {key} {}", app.debit(&key.to_string(), USUAL).await.unwrap());
    stream::iter(keys).for_each_concurrent(CALLERS as usize, call).await;
    std::process::exit(0);
}

struct Worker(Child, Lines<BufReader<ChildStdout>>);

impl Worker {
    fn start(db: &Database, keys: Range<u32>) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([WORKER_TEST, "--exact", "--ignored", "--nocapture"]).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child =
            command.env(ORDERS, format!("{} {} {} {}", db.driver, db.url, keys.start, keys.end)).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    /// The next key that it was answered for, with the value.
    async fn next(&mut self) -> Option<(u32, i64)> {
        loop {
            let line = self.1.next_line().await.unwrap()?;
            if let Some((key, value)) = line.strip_prefix("done ").and_then(|rest| rest.split_once(' ')) {
                return Some((key.parse().unwrap(), value.parse().unwrap()));
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn duplicates_from_two_processes_run_once() {
    serve_if_asked().await;
    on_each_driver(async |db| {
        join_all([0..60, 0..60].map(async |keys| {
            let (mut worker, mut answers) = (Worker::start(db, keys), 0);
            while let Some((key, value)) = worker.next().await {
                db.assert_once(&key.to_string(), value).await;
                answers += 1;
            }
            assert!(answers == 60 && worker.0.wait().await.unwrap().success(), "{answers} answers");
        }))
        .await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn killed_workers_double_and_lose_nothing() {
    let kills: u32 = std::env::var("RESILIENCE_TEST_KILLS").map_or(8, |kills| kills.parse().unwrap());
    on_each_driver(async |db| {
        let (app, mut random) = (db.app(1).await, fastrand::Rng::with_seed(7));
        let (mut answers, mut next_key, mut unanswered) = (BTreeMap::new(), 0, 0);
        for _ in 0..kills {
            // It starts at the first key that had no answer, as a client's retry would.
            let mut worker = Worker::start(db, next_key..next_key + 10_000);
            let mut answer = Some(worker.next().await.expect("the worker failed"));
            sleep(Duration::from_millis(random.u64(0..20))).await;
            assert!(worker.0.try_wait().unwrap().is_none(), "the worker failed");
            worker.0.kill().await.unwrap();
            while let Some((key, value)) = answer {
                assert_eq!(*answers.entry(key).or_insert(value), value, "{key} got two answers");
                answer = worker.next().await;
            }
            while answers.contains_key(&next_key) {
                next_key += 1;
            }
            db.assert_no_transaction().await;
            let committed =
                sqlx::query_scalar::<_, i64>("SELECT count(*) FROM debits").fetch_one(&db.admin).await.unwrap();
            unanswered += u32::from(usize::try_from(committed).unwrap() > answers.len());
        }
        for (key, value) in &answers {
            db.assert_once(&key.to_string(), *value).await;
        }
        // The calls that the last kill met.
        for key in next_key..=answers.last_key_value().unwrap().0 + CALLERS {
            db.assert_once(&key.to_string(), app.debit(&key.to_string(), USUAL).await.unwrap()).await;
        }
        println!("{}: {kills} kills, {} keys, {unanswered} kills left a commit unanswered", db.driver, answers.len());
    })
    .await;
}
