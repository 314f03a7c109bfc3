//! A payment function in each mode, and processes that call it over one store.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use resilience::store::KeyStore;
use resilience::{ErrorKind, Idempotent, Key, OnUnknown, Registry, idempotent};
use resilience_tests::{AppError, Fault, FaultyStore, kind_of, ms};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::sleep;

pub(crate) const LEASE: Duration = Duration::from_secs(30);
pub(crate) const TTL: Duration = Duration::from_hours(24);
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(5);
pub(crate) const STORE_WAIT: Duration = Duration::from_secs(5);
pub(crate) const MODES: [Mode; 3] = [Mode::Refuse, Mode::Rerun, Mode::Reconcile];

/// The number of the run that made it.
pub(crate) type Paid = Result<u32, AppError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Refuse,
    Rerun,
    Reconcile,
}

/// What a body does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Act {
    Succeed,
    SucceedAfter(Duration),
    /// An error that leaves the effect in doubt.
    Fail,
    /// An error that `release_when` accepts.
    Reject,
    RejectAfter(Duration),
    Hang,
    Panic,
}

/// The dependency, which counts what reaches it.
#[derive(Default)]
pub(crate) struct Bank {
    runs: AtomicU32,
    inquiries: AtomicU32,
    finding: Mutex<Option<Paid>>,
}

impl Bank {
    pub(crate) async fn run(&self, act: Act) -> Paid {
        let run = self.runs.fetch_add(1, Relaxed) + 1;
        if let Act::SucceedAfter(time) | Act::RejectAfter(time) = act {
            sleep(time).await;
        }
        match act {
            Act::Succeed | Act::SucceedAfter(_) => Ok(run),
            Act::Fail => Err(AppError::Transient),
            Act::Reject | Act::RejectAfter(_) => Err(AppError::Rejected),
            Act::Hang => pending().await,
            Act::Panic => panic!("the body panicked"),
        }
    }

    pub(crate) fn inquire(&self) -> Result<Option<u32>, AppError> {
        self.inquiries.fetch_add(1, Relaxed);
        self.finding.lock().clone().transpose()
    }

    pub(crate) fn answer_inquiries_with(&self, finding: Option<Paid>) {
        *self.finding.lock() = finding;
    }

    pub(crate) fn runs(&self) -> u32 {
        self.runs.load(Relaxed)
    }

    pub(crate) fn inquiries(&self) -> u32 {
        self.inquiries.load(Relaxed)
    }
}

pub(crate) fn is_rejection(error: &AppError) -> bool {
    *error == AppError::Rejected
}

/// What `record_err` keeps of [`AppError::Rejected`].
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Rejection {
    code: u8,
}

impl From<Rejection> for AppError {
    fn from(_: Rejection) -> Self {
        Self::Rejected
    }
}

pub(crate) fn as_rejection(error: &AppError) -> Option<Rejection> {
    is_rejection(error).then_some(Rejection { code: 51 })
}

macro_rules! payment {
    ($function:ident, $name:literal, $bank:ident, $($on_unknown:tt)*) => {
        #[idempotent(name = $name, key = key, scope = (), skip($bank, act), release_when = is_rejection,
                     on_unknown = $($on_unknown)*)]
        async fn $function($bank: &Bank, key: &str, cents: u64, act: Act) -> Paid {
            assert!(cents > 0 && !key.is_empty());
            $bank.run(act).await
        }
    };
}

payment!(refusing, "refusing", bank, refuse);
payment!(rerunning, "rerunning", bank, rerun);
payment!(reconciling, "reconciling", bank, reconcile(bank.inquire()));

/// A registry and a connection of its own.
pub(crate) struct Process {
    pub(crate) bank: Arc<Bank>,
    pub(crate) store: FaultyStore,
    pub(crate) registry: Registry,
    mode: Mode,
}

impl Process {
    pub(crate) fn new(mode: Mode) -> Self {
        Self::over(mode, Arc::default(), FaultyStore::new())
    }

    /// Two processes that share a store and a bank.
    pub(crate) fn pair(mode: Mode) -> (Self, Self) {
        let first = Self::new(mode);
        let second = first.peer();
        (first, second)
    }

    pub(crate) fn peer(&self) -> Self {
        Self::over(self.mode, Arc::clone(&self.bank), self.store.peer())
    }

    fn over(mode: Mode, bank: Arc<Bank>, store: FaultyStore) -> Self {
        Self { bank, registry: registry_on(store.clone()), store, mode }
    }

    pub(crate) fn pay(&self, act: Act) -> impl Future<Output = Paid> + use<> {
        self.pay_with("key", 100, act)
    }

    pub(crate) fn pay_with(&self, key: &str, cents: u64, act: Act) -> impl Future<Output = Paid> + use<> {
        let (bank, mode, key) = (Arc::clone(&self.bank), self.mode, key.to_owned());
        Box::pin(self.registry.scope(async move {
            match mode {
                Mode::Refuse => refusing(&bank, &key, cents, act).await,
                Mode::Rerun => rerunning(&bank, &key, cents, act).await,
                Mode::Reconcile => reconciling(&bank, &key, cents, act).await,
            }
        }))
    }

    pub(crate) async fn start(&self, act: Act) -> JoinHandle<Paid> {
        started(self.pay(act)).await
    }

    /// Begins a body, and is never heard from again.
    pub(crate) async fn crash_in_body(&self) {
        let call = self.start(Act::Hang).await;
        self.store.always(Fault::Hang);
        call.abort();
    }
}

pub(crate) fn registry_on(store: impl KeyStore) -> Registry {
    Registry::builder().key_store(store).build().unwrap()
}

/// Spawns `work`, and lets it run until it waits. That takes a millisecond.
pub(crate) async fn started<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let task = tokio::spawn(work);
    sleep(ms(1)).await;
    task
}

/// A plain policy with default options, and its store.
pub(crate) fn plain_policy(name: &'static str) -> (Idempotent, FaultyStore) {
    let store = FaultyStore::new();
    (Idempotent::new(name, store.clone(), |options| options).unwrap(), store)
}

/// A call whose body returns `value`.
pub(crate) async fn offer(
    policy: &Idempotent,
    scope: &impl Key,
    key: &impl Key,
    input: &impl Serialize,
    value: u32,
) -> Paid {
    policy.call(scope, key, input).run(OnUnknown::refuse(), |_| async { Ok(value) }).await
}

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(result: &Result<T, AppError>, kind: ErrorKind, may_have_run: bool) {
    assert_eq!(kind_of(result), Some(kind), "{result:?}");
    assert_eq!(result.as_ref().unwrap_err().policy().may_have_run(), may_have_run, "{result:?}");
}

#[track_caller]
pub(crate) fn assert_unknown<T: std::fmt::Debug>(result: &Result<T, AppError>) {
    assert_refused(result, ErrorKind::OutcomeUnknown, true);
}
