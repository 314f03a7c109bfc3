//! Outcomes that come back exactly, and those that cannot come back.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;

use resilience::{ErrorKind, Idempotent, OnUnknown, Uuid};
use resilience_tests::AppError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{Act, MODES, Process, assert_refused, plain_policy};

const LIMIT: usize = 1 << 20;

async fn rerun<T: Serialize + DeserializeOwned + PartialEq>(
    policy: &Idempotent,
    body: impl FnOnce() -> T,
) -> Result<T, AppError> {
    policy.call(&(), &"key", &()).run(OnUnknown::rerun(), |_| async { Ok(body()) }).await
}

/// What the first caller gets, and what the second does. The body must not run for the second.
async fn twice<T: Serialize + DeserializeOwned + PartialEq>(value: T) -> (T, Result<T, AppError>) {
    let (policy, _) = plain_policy("outcomes");
    (rerun(&policy, || value).await.unwrap(), rerun(&policy, || panic!("the body ran again")).await)
}

async fn assert_replays<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    let (original, replay) = twice(value).await;
    assert_eq!(replay, Ok(original));
}

async fn assert_lost<T: Serialize + DeserializeOwned + PartialEq + Clone>(value: T, cause: &str) {
    let (original, replay) = twice(value.clone()).await;
    assert!(original == value);
    let replay = replay.map(drop);
    assert_refused(&replay, ErrorKind::Store, true);
    assert!(replay.unwrap_err().to_string().contains(cause));
}

#[tokio::test(start_paused = true)]
async fn empty_and_extreme_values_replay_exactly() {
    assert_replays(()).await;
    assert_replays(None::<u8>).await;
    assert_replays(Some(0)).await;
    assert_replays(0).await;
    assert_replays(false).await;
    assert_replays(String::new()).await;
    assert_replays(String::from("\0é\u{10ffff}")).await;
    assert_replays(Vec::<u8>::new()).await;
    assert_replays((u128::MAX, i128::MIN, u64::MAX, i64::MIN)).await;
}

#[tokio::test(start_paused = true)]
async fn floats_replay_bit_for_bit() {
    for value in [f64::NAN, -f64::NAN, -0.0, f64::INFINITY, f64::MIN_POSITIVE, 0.1 + 0.2] {
        assert_eq!(twice(value).await.1.map(f64::to_bits), Ok(value.to_bits()));
    }
    assert_eq!(twice(0.1_f32).await.1.map(f32::to_bits), Ok(0.1_f32.to_bits()));
}

#[tokio::test(start_paused = true)]
async fn compound_values_replay_exactly() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Method {
        Card { token: Uuid },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Receipt {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        id: Uuid,
        method: Method,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Envelope {
        #[serde(flatten)]
        receipt: Receipt,
    }
    let receipt = Receipt { note: None, id: Uuid::from_u128(1), method: Method::Card { token: Uuid::max() } };
    assert_replays(Envelope { receipt }).await;
    assert_replays(BTreeMap::from([((1, 2), 'a'), ((2, 1), 'b')])).await;
    assert_replays((0..50).collect::<HashSet<_>>()).await;
    assert_replays(vec![3, 1, 2]).await;
    assert_replays(Err::<u8, _>(String::from("an inner error"))).await;
    assert_replays(serde_json::json!({ "a": [1, -1, 1.0, null, "x"], "b": {} })).await;
}

#[tokio::test(start_paused = true)]
async fn a_value_that_the_encoding_would_alter_is_never_replayed_as_another() {
    for value in [Some(None), Some(Some(()))] {
        match twice(value).await {
            (original, Ok(replay)) => assert_eq!(replay, original),
            (_, refused) => assert_refused(&refused, ErrorKind::Store, true),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_untagged_variant_is_never_replayed_as_its_twin() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Inline {
        Paid { id: u32 },
        Declined { id: u32 },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Paid(u32);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Declined(u32);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Wrapping {
        Paid(Paid),
        Declined(Declined),
    }
    assert_replays(Inline::Paid { id: 1 }).await;
    assert_lost(Inline::Declined { id: 1 }, "serialization").await;
    assert_replays(vec![Wrapping::Paid(Paid(1))]).await;
    assert_lost(vec![Wrapping::Declined(Declined(1))], "serialization").await;
    assert_replays(std::borrow::Cow::Borrowed("comes back owned")).await;
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_cannot_be_encoded_or_decoded_reaches_only_its_caller() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    enum OneWay {
        #[serde(skip_serializing)]
        In,
        #[serde(skip_deserializing)]
        Out,
    }
    assert_lost(OneWay::In, "serialization").await;
    assert_lost(OneWay::Out, "serialization").await;
}

#[tokio::test(start_paused = true)]
async fn an_outcome_over_the_limit_reaches_only_its_caller() {
    assert!(twice("x".repeat(LIMIT - 16)).await.1.is_ok_and(|text| text.len() == LIMIT - 16));
    assert_lost("x".repeat(LIMIT + 1), "1 MiB").await;
}

#[tokio::test(start_paused = true)]
async fn an_outcome_of_an_earlier_type_is_an_error_that_does_not_quote_it() {
    let (policy, _) = plain_policy("retyped");
    rerun(&policy, || String::from("secret")).await.unwrap();
    let refused = rerun(&policy, || 1_u32).await;
    assert_refused(&refused, ErrorKind::Store, true);
    assert!(!format!("{refused:?}").contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_is_an_error_and_is_left_as_it_is() {
    for mode in MODES {
        for act in [Act::Succeed, Act::Fail] {
            let process = Process::new(mode);
            let _ = process.pay(act).await;
            let (_, whole) = process.store.latest_record().await;
            let from_a_later_release = [&[u8::MAX], &whole[1..]].concat();
            let cut_short = (0..whole.len()).map(|length| &whole[..length]);
            for damaged in cut_short.chain([&from_a_later_release[..], b"\x01garbage"]) {
                process.store.overwrite_latest(damaged).await;
                assert_refused(&process.pay(Act::Succeed).await, ErrorKind::Store, true);
                process.registry.flush().await;
                assert_eq!(process.store.latest_record().await.1, damaged);
            }
            assert_eq!(process.bank.runs(), 1);
        }
    }
}
