//! Records without an outcome, as an earlier release stored them. Every later one must carry them on.

use resilience::store::{KeyStore, SqliteStore, Version, Write};
use resilience::{ErrorKind, OnUnknown, Recovery, Registry, idempotent};
use resilience_tests::{AppError, FaultyStore, secs};
use tokio::time::sleep;

use crate::golden::{assert_golden, hex, stored_bytes};
use crate::support::{Act, Bank, LEASE, Paid, TTL, assert_refused, is_rejection, registry_on, started};

const UNFINISHED: &str = include_str!("../../golden/format-1/unfinished_records.txt");

#[idempotent(name = "golden_open", key = "key", scope = ("shop", 7), fingerprint = (), on_unknown = rerun,
             operation = op, release_when = is_rejection)]
async fn open(step: Option<u32>, act: Act) -> Paid {
    let placed = match step {
        Some(value) => op.step("place", async { Ok(value) }).await?,
        None => 0,
    };
    Bank::default().run(act).await.map(|_| placed)
}

#[idempotent(name = "golden_kept", key = key, scope = (), skip(act), on_unknown = rerun, keep_input = (key, cents))]
async fn kept(key: String, cents: u32, act: Act) -> Paid {
    Bank::default().run(act).await.map(|_| cents)
}

/// The record that `call` leaves, with constants in place of its random versions and its first claim's time.
async fn left_by(call: impl Future<Output = Paid> + Send + 'static) -> String {
    let store = FaultyStore::new();
    let _task = started(registry_on(store.clone()).scope(call)).await;
    let (_, mut record) = store.latest_record().await;
    let is_two_versions = |bytes: &[u8]| bytes[..2] == [0xc4, 16] && bytes[18..20] == [0xc4, 16];
    if let Some(at) = record.windows(36).rposition(is_two_versions) {
        record[at + 2..at + 18].fill(0x11);
        record[at + 20..at + 36].fill(0x22);
        // Seconds and nanoseconds, each in as few bytes as it needs.
        if let [0x92, time @ ..] = &record[at + 36..] {
            let width = |marker: u8| if marker < 0xcc { 1 } else { 1 + (1 << (marker - 0xcc)) };
            let length = width(time[0]) + width(time[width(time[0])]);
            record.splice(at + 37..at + 37 + length, [0xce, 0xff, 0xff, 0xff, 0xff, 0]);
        }
    }
    hex(&record)
}

#[tokio::test(start_paused = true)]
async fn they_are_written_as_before() {
    let cases = [
        ("running", left_by(open(None, Act::Hang)).await),
        ("unknown", left_by(open(None, Act::Fail)).await),
        ("released with steps", left_by(open(Some(41), Act::Reject)).await),
        ("kept input", left_by(kept("key".into(), 1250, Act::Fail)).await),
        ("vacant", left_by(open(None, Act::Reject)).await),
    ];
    assert_golden(include_str!("../../golden/format-2/unfinished_records.txt"), &cases);
}

/// A registry whose store has the golden record, under the id that `call` uses.
async fn holding(case: &str, call: impl Future<Output = Paid>) -> Registry {
    let store = FaultyStore::new();
    let registry = registry_on(store.clone());
    registry.scope(call).await.unwrap();
    let write = Write { version: Version::fresh(), value: &stored_bytes(UNFINISHED, case), keep: TTL, listed: true };
    store.swap(store.latest_id(), Some(store.latest_record().await.0), write).await.unwrap();
    registry
}

#[tokio::test(start_paused = true)]
async fn a_running_record_holds_for_its_lease() {
    let _entered = holding("running", open(None, Act::Succeed)).await.enter();
    assert_refused(&open(None, Act::Succeed).await, ErrorKind::InProgress, true);
    sleep(LEASE).await;
    assert_eq!(open(Some(2), Act::Succeed).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_record_is_listed() {
    let policy = holding("unknown", open(None, Act::Succeed)).await.idempotent("golden_open").unwrap();
    let listed = policy.unknown_records(None, 2).await.unwrap();
    assert_eq!([listed[0].scope(), listed[0].key()].concat(), ["shop", "7", "key"]);
}

#[tokio::test(start_paused = true)]
async fn a_released_record_keeps_its_steps_and_a_vacant_one_has_none() {
    for (case, placed) in [("released with steps", 41), ("vacant", 2)] {
        let _entered = holding(case, open(None, Act::Succeed)).await.enter();
        assert_eq!(open(Some(2), Act::Succeed).await, Ok(placed));
    }
}

#[tokio::test(start_paused = true)]
async fn kept_input_is_recovered() {
    let _entered = holding("kept input", kept("key".into(), 1, Act::Succeed)).await.enter();
    let policy = Registry::current().idempotent("golden_kept").unwrap();
    let recovery = Recovery::new(policy, |(key, cents)| kept(key, cents, Act::Succeed)).after(secs(0));
    assert_eq!(recovery.run_once().await, Ok(1));
    assert_eq!(kept("key".into(), 1250, Act::Fail).await, Ok(1250));
}

#[tokio::test]
async fn transaction_step_ids() {
    let folder = tempfile::tempdir().unwrap();
    let database = SqliteStore::open(folder.path().join("steps.db")).await.unwrap();
    let policy = holding("unknown", open(None, Act::Succeed)).await.idempotent("golden_open").unwrap();
    let call = policy.call::<AppError>(&("shop", 7), "key", &());
    let step =
        async |op: resilience::Operation<_>| op.transaction_step("place", database.pool(), async |_| Ok(())).await;
    call.run(OnUnknown::rerun(), step).await.unwrap();
    let id: Vec<u8> = sqlx::query_scalar("SELECT id FROM resilience_records").fetch_one(database.pool()).await.unwrap();
    assert_golden(include_str!("../../golden/step_ids.txt"), &[("a step of the unknown record", hex(&id))]);
}
