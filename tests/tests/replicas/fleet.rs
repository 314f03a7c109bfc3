//! The replicas' processes, as a test sees them. They end when it drops them.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use resilience_tests::secs;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::ledger::{self, Entry, Ledger, Micros, now};
use crate::protocol::{Load, Order, SETUP_VARIABLE, Setup, Status};
use crate::until;

/// How a load is divided.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Demand {
    Even,
    /// The first process has a hundred times the calls of each other one.
    Skewed,
}

pub(crate) struct Fleet {
    /// By number, with those that have gone.
    pub(crate) processes: Vec<Process>,
    folder: TempDir,
}

impl Fleet {
    /// Waits until they have all seen each other.
    pub(crate) async fn start(setup: &Setup, count: usize) -> Self {
        let mut fleet = Self { processes: Vec::new(), folder: tempfile::tempdir().unwrap() };
        for _ in 0..count {
            fleet.add(setup);
        }
        fleet.until_all("the members meet", |status| status.members == count && !status.is_lost).await;
        fleet
    }

    pub(crate) fn add(&mut self, setup: &Setup) -> &mut Process {
        let number = self.processes.len();
        self.processes
            .push(Process::start(Setup { ledger: self.folder.path().join(number.to_string()), ..setup.clone() }));
        &mut self.processes[number]
    }

    fn running(&mut self) -> impl Iterator<Item = &mut Process> {
        self.processes.iter_mut().filter(|process| process.is_running())
    }

    pub(crate) async fn tell_all(&mut self, order: Order) -> Vec<Status> {
        join_all(self.running().map(|process| process.tell(order))).await
    }

    /// Divides the load among the running processes, and spreads their calls over time.
    pub(crate) async fn offer(&mut self, load: Load, demand: Demand) {
        let weight = |place| if matches!((demand, place), (Demand::Skewed, 0)) { 100.0 } else { 1.0 };
        let count = self.running().count();
        let whole: f64 = (0..count).map(weight).sum();
        let offers = self.running().enumerate().map(|(place, process)| {
            let per_second = load.per_second * weight(place) / whole;
            let delay = Duration::from_secs_f64(place as f64 / count as f64 / per_second);
            process.tell(Order::Offer(Load { per_second, delay, ..load }))
        });
        join_all(offers).await;
    }

    pub(crate) async fn sum(&mut self, count: impl Fn(&Status) -> u64) -> u64 {
        self.tell_all(Order::Report).await.iter().map(count).sum()
    }

    pub(crate) async fn until_all(&mut self, what: &str, holds: impl Fn(&Status) -> bool) -> Duration {
        until(what, async || self.tell_all(Order::Report).await.iter().all(&holds)).await
    }

    /// Waits until this count has gone up in every running process.
    pub(crate) async fn until_each_counts(&mut self, what: &str, count: impl Fn(&Status) -> u64) -> Duration {
        let before: Vec<_> = self.tell_all(Order::Report).await.iter().map(&count).collect();
        until(what, async || {
            self.tell_all(Order::Report).await.iter().zip(&before).all(|(now, then)| count(now) > *then)
        })
        .await
    }

    /// Waits until the running processes have started so many more calls between them.
    pub(crate) async fn until_more_start(&mut self, more: u64) {
        let goal = self.sum(|status| status.calls.started).await + more;
        until("more calls start", async || self.sum(|status| status.calls.started).await >= goal).await;
    }

    pub(crate) fn ledger(&self) -> Ledger {
        self.processes.iter().flat_map(Process::entries).collect()
    }

    /// The calls that started, and those that a rate limit had refused by [`Order::Stop`].
    pub(crate) fn offered(&self) -> Ledger {
        let refused = self.processes.iter().flat_map(|process| ledger::read(&ledger::refusals_of(&process.ledger)));
        refused.chain(self.ledger().0).collect()
    }
}

pub(crate) struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    ledger: PathBuf,
    /// From just before it was frozen or ended, until it was thawed.
    absence: Option<(Micros, Micros)>,
}

impl Process {
    fn start(setup: Setup) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([crate::REPLICA_TEST, "--exact", "--ignored", "--nocapture"])
            .env(SETUP_VARIABLE, serde_json::to_string(&setup).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines, ledger: setup.ledger, absence: None }
    }

    fn is_running(&self) -> bool {
        self.absence.is_none_or(|(_, until)| until != Micros::MAX)
    }

    pub(crate) async fn tell(&mut self, order: Order) -> Status {
        let line = serde_json::to_string(&order).unwrap() + "\n";
        self.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.expect("the replica runs");
        loop {
            let line = timeout(secs(90), self.lines.next_line()).await.expect("the replica answers");
            // The other lines are the test harness's.
            if let Ok(status) = serde_json::from_str(&line.unwrap().expect("the replica runs")) {
                return status;
            }
        }
    }

    pub(crate) async fn leave(&mut self) {
        self.absence = Some((now(), Micros::MAX));
        drop(self.child.stdin.take());
        assert!(self.child.wait().await.unwrap().success());
    }

    pub(crate) async fn kill(&mut self) {
        self.absence = Some((now(), Micros::MAX));
        self.child.kill().await.unwrap();
    }

    pub(crate) async fn freeze(&mut self) {
        self.absence = Some((now(), Micros::MAX));
        self.signal("-STOP").await;
    }

    pub(crate) async fn thaw(&mut self) {
        self.absence.as_mut().unwrap().1 = now();
        self.signal("-CONT").await;
    }

    async fn signal(&self, signal: &str) {
        let id = self.child.id().unwrap().to_string();
        assert!(Command::new("kill").args([signal, &id]).status().await.unwrap().success());
    }

    /// A body counts as running only until its process stopped, since its lease runs out from then on.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        ledger::read(&self.ledger).into_iter().map(|entry| match self.absence {
            Some((from, until)) if entry.called < until => Entry { ended: entry.ended.min(from), ..entry },
            _ => entry,
        })
    }
}
