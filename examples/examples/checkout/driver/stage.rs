//! One service, with dependencies and databases of its own.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use reqwest::Client;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};
use tempfile::TempDir;
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::customer::{Customer, View, Visit, browse};
use super::process::{Launch, Process, Version};
use super::scenes::Scene;
use crate::fakes::{Fakes, Seen};
use crate::service::{CustomerId, KEYS_FILE, orders};

const HOLD_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Stage {
    /// A restart changes the port, and holds the lock meanwhile. This stands in for a load balancer.
    pub(super) url: Arc<RwLock<String>>,
    pub(super) fakes: Arc<Fakes>,
    client: Client,
    launch: Launch,
    // In this order, so that the process has ended when its folder is deleted.
    process: Process,
    folder: TempDir,
}

pub(super) struct Played {
    pub(super) visits: Vec<Visit>,
    pub(super) views: Vec<View>,
    pub(super) seen: Seen,
}

impl Stage {
    pub(crate) async fn start(version: Version) -> anyhow::Result<Self> {
        let client = Client::builder().no_proxy().build()?;
        let (fakes, endpoints) = Fakes::start().await?;
        let folder = TempDir::with_prefix("checkout-").context("cannot make a temporary folder")?;
        let launch = Launch { version, folder: folder.path().to_owned(), endpoints };
        let (process, url) = Process::start(&launch).await?;
        Ok(Self { url: Arc::new(RwLock::new(url)), fakes, client, launch, process, folder })
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Customers arrive on schedule, however slowly the earlier ones are served.
    pub(super) async fn play(&mut self, scene: &Scene, first_customer: u32) -> anyhow::Result<Played> {
        for &fault in scene.faults {
            self.fakes.switch_on(fault, scene.fault_lasts);
        }
        let unlocking = match scene.keys_locked_for {
            Some(span) => Some(tokio::spawn(self.lock_keys(span).await?)),
            None => None,
        };
        let start = Instant::now();
        let mut visits = JoinSet::new();
        let mut browsers = JoinSet::new();
        let group = 1 + scene.browsers_each;
        let people = scene.customers * group;
        for n in 0..people {
            sleep_until(start + scene.arriving_over * n / people).await;
            let (client, url) = (self.client.clone(), Arc::clone(&self.url));
            if n % group == 0 {
                visits.spawn(Customer::new(CustomerId(first_customer + n / group), client, url).visit(scene.habit));
            } else {
                browsers.spawn(browse(scene.page, client, url));
            }
        }
        if scene.kills_service {
            self.crash_during_held_call(scene).await?;
        }
        let visits = visits.join_all().await;
        let views = browsers.join_all().await;
        if let Some(unlocking) = unlocking {
            unlocking.await??;
        }
        self.end_faults(scene);
        Ok(Played { visits, views, seen: self.fakes.take_seen() })
    }

    fn end_faults(&self, scene: &Scene) {
        scene.faults.iter().for_each(|&fault| self.fakes.switch_off(fault));
    }

    /// Gives the future that unlocks them. The unprotected service has its keys among its orders.
    async fn lock_keys(&self, span: Duration) -> sqlx::Result<impl Future<Output = sqlx::Result<()>> + use<>> {
        let file = match self.launch.version {
            Version::Unprotected => orders::FILE,
            Version::Protected => KEYS_FILE,
        };
        let mut connection = SqliteConnectOptions::new().filename(self.folder().join(file)).connect().await?;
        connection.execute("BEGIN IMMEDIATE").await?;
        Ok(async move {
            sleep(span).await;
            connection.close().await
        })
    }

    /// The stalled gateway keeps its answer back, so the service cannot have finished, however late the kill is.
    async fn crash_during_held_call(&mut self, scene: &Scene) -> anyhow::Result<()> {
        let held = async {
            while !self.fakes.has_held_a_call() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(HOLD_WAIT, held).await.context("the service made no charge or refund to be killed during")?;

        let mut url = self.url.write().await;
        self.process.kill()?;
        self.end_faults(scene);
        (self.process, *url) = Process::start(&self.launch).await?;
        Ok(())
    }
}
