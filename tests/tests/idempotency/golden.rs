//! Values that stored data depends on. The files stand for what another process, or an earlier
//! release, computed. If one of these fails, existing records would be missed or misread.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use resilience::{ErrorKind, Key, OnUnknown, Uuid, idempotent};
use resilience_tests::{AppError, FaultyStore, kind_of};
use serde::{Deserialize, Serialize};

use crate::support::{as_rejection, offer, plain_policy, registry_on};

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

pub(crate) fn stored_bytes(file: &str, case: &str) -> Vec<u8> {
    let (_, text) = lines_of(file).find(|(name, _)| *name == case).unwrap();
    (0..text.len()).step_by(2).map(|index| u8::from_str_radix(&text[index..index + 2], 16).unwrap()).collect()
}

fn lines_of(file: &str) -> impl Iterator<Item = (&str, &str)> {
    file.lines().map(|line| line.split_once(' ').map(|(value, case)| (case, value)).unwrap())
}

#[track_caller]
pub(crate) fn assert_golden(file: &str, cases: &[(&str, String)]) {
    let computed: Vec<_> = cases.iter().map(|(case, value)| format!("{value} {case}")).collect();
    assert!(file.lines().eq(&computed), "this release computes:\n{}\n", computed.join("\n"));
}

async fn record_id(name: &'static str, scope: impl Key, key: impl Key) -> String {
    let (policy, store) = plain_policy(name);
    offer(&policy, &scope, &key, &(), 1).await.unwrap();
    hex(&store.latest_id().0)
}

#[tokio::test(start_paused = true)]
async fn record_ids() {
    let cases = [
        ("no scope", record_id("charge", (), "key").await),
        ("text", record_id("charge", "ann", "key").await),
        ("another name", record_id("refund", "ann", "key").await),
        ("integers", record_id("charge", -7, u128::MAX).await),
        ("uuid", record_id("charge", (), Uuid::from_u128(0xabc)).await),
        ("tuples", record_id("charge", ("shop", 7), ("é", 42)).await),
    ];
    assert_golden(include_str!("../../golden/record_ids.txt"), &cases);
}

async fn derived_key(scope: impl Key, key: impl Key, label: &str) -> String {
    let (policy, _) = plain_policy("charge");
    let call = policy.call::<AppError>(&scope, &key, &());
    call.run(OnUnknown::refuse(), |op| async move { Ok(op.derived_key(label).to_string()) }).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn derived_keys() {
    let cases = [
        ("text", derived_key("ann", "key", "charge").await),
        ("another label", derived_key("ann", "key", "refund").await),
        ("empty label", derived_key("ann", "key", "").await),
        ("no scope, tuple key", derived_key((), ("é", 42), "charge").await),
    ];
    assert_golden(include_str!("../../golden/derived_keys.txt"), &cases);
}

#[idempotent(name = "golden_input", key = key, scope = (), on_unknown = refuse)]
async fn with_input(key: &str, input: impl Serialize, coupon: Option<u8>) -> Result<(), AppError> {
    Ok(())
}

/// The completed record, which is little more than the fingerprint. First it checks that `input` still matches
/// the fingerprint that format 1 has for `case`.
async fn fingerprint(case: &'static str, input: impl Serialize) -> (&'static str, String) {
    let store = FaultyStore::new();
    let _entered = registry_on(store.clone()).enter();
    with_input("key", &input, None).await.unwrap();
    let (_, record) = store.latest_record().await;
    let version_1 = stored_bytes(include_str!("../../golden/format-1/fingerprints.txt"), case);
    let (start, unit) = (b"\x01\x81\xa8Complete\x92\xc4\x20", b"\x81\xa5Value\xc4\x01\xc0");
    store.overwrite_latest(&[start, &version_1[..], unit].concat()).await;
    assert_eq!(with_input("key", &input, None).await, Ok(()), "{case}");
    assert_eq!(kind_of(&with_input("key", &input, Some(0)).await), Some(ErrorKind::KeyReused), "{case}");
    (case, hex(&record))
}

#[tokio::test(start_paused = true)]
async fn fingerprints() {
    #[derive(Serialize)]
    enum Variant {
        Unit,
        Newtype(u8),
        Tuple(u8, u8),
        Struct { b: u8, a: Option<u8>, c: Option<u8> },
    }
    let variants =
        [Variant::Unit, Variant::Newtype(1), Variant::Tuple(1, 2), Variant::Struct { b: 1, a: Some(2), c: None }];
    let cases = [
        fingerprint("nothing", None::<u8>).await,
        fingerprint("unit", ()).await,
        fingerprint("integer", 42).await,
        fingerprint("scalars", (true, i128::MIN, 1.5, f64::NAN, 'é', "text")).await,
        fingerprint("bytes", c"bytes").await,
        fingerprint("uuid", Uuid::from_u128(0xabc)).await,
        fingerprint("list", vec![Some(2), None, Some(1)]).await,
        fingerprint("variants", variants).await,
        fingerprint("hash set", (0..20).collect::<HashSet<_>>()).await,
        fingerprint("hash map", (0..20).map(|n| (n.to_string(), n)).collect::<HashMap<_, _>>()).await,
        fingerprint("long list", (0..20_000).collect::<Vec<_>>()).await,
    ];
    assert_golden(include_str!("../../golden/format-2/fingerprints.txt"), &cases);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Receipt {
    id: Uuid,
    cents: u64,
}

type Charged = Result<Option<Option<Receipt>>, AppError>;

#[idempotent(name = "golden_outcome", key = 1, scope = (), skip(outcome), on_unknown = refuse,
             record_err = as_rejection)]
async fn with_outcome(outcome: Charged) -> Charged {
    outcome
}

const COMPLETED: [&str; 2] = [
    include_str!("../../golden/format-1/completed_records.txt"),
    include_str!("../../golden/format-2/completed_records.txt"),
];

fn outcomes() -> [(&'static str, Charged); 3] {
    let receipt = Receipt { id: Uuid::from_u128(0xabc), cents: 1250 };
    [("value", Ok(Some(Some(receipt)))), ("error", Err(AppError::Rejected)), ("unencodable", Ok(Some(None)))]
}

#[tokio::test(start_paused = true)]
async fn completed_records_are_written_as_before() {
    let mut cases = Vec::new();
    for (case, outcome) in outcomes() {
        let store = FaultyStore::new();
        let _ = registry_on(store.clone()).scope(with_outcome(outcome)).await;
        cases.push((case, hex(&store.latest_record().await.1)));
    }
    assert_golden(COMPLETED[1], &cases);
}

#[tokio::test(start_paused = true)]
async fn completed_records_from_before_are_replayed() {
    let store = FaultyStore::new();
    let _entered = registry_on(store.clone()).enter();
    with_outcome(Ok(None)).await.unwrap();
    for (file, (case, outcome)) in COMPLETED.into_iter().flat_map(|file| outcomes().map(|case| (file, case))) {
        store.overwrite_latest(&stored_bytes(file, case)).await;
        match (case, with_outcome(Ok(None)).await) {
            ("unencodable", replay) => assert!(replay.unwrap_err().to_string().contains("cannot be replayed")),
            (_, replay) => assert_eq!(replay, outcome),
        }
    }
}
