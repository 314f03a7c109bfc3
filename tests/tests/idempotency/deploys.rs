//! A record that one release of a program wrote, met by the next.

use std::collections::BTreeMap;
use std::fmt::Debug;

use resilience::{ErrorKind, OnUnknown, Recovery, idempotent};
use resilience_tests::{AppError, FaultyStore, kind_of, secs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fingerprint::agree;
use crate::support::{Paid, plain_policy, registry_on};

trait Outcome: Serialize + DeserializeOwned + PartialEq + Debug {}
impl<T: Serialize + DeserializeOwned + PartialEq + Debug> Outcome for T {}

/// `None` for `Store`.
async fn replayed_as<New: Outcome>(old: impl Outcome) -> Option<New> {
    let (policy, _) = plain_policy("retyped");
    policy.call::<AppError>(&(), "key", &()).run(OnUnknown::rerun(), |_| async { Ok(old) }).await.unwrap();
    let replay = policy.call(&(), "key", &()).run(OnUnknown::rerun(), |_| async { panic!("the body ran again") }).await;
    assert!(replay.is_ok() || kind_of(&replay) == Some(ErrorKind::Store), "{replay:?}");
    replay.ok()
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u64,
    #[serde(default)]
    cents: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flattened {
    #[serde(flatten)]
    rest: BTreeMap<u32, u64>,
}

#[tokio::test(start_paused = true)]
async fn an_old_outcome_may_gain_defaulted_fields_or_lose_some() {
    assert_eq!(replayed_as(json!({ "id": 7 })).await, Some(Order { id: 7, cents: 0 }));
    assert_eq!(replayed_as(json!({ "id": 7, "cents": 5, "tags": [1] })).await, Some(Order { id: 7, cents: 5 }));
    let flattened = || Flattened { rest: [(1, 5)].into() };
    assert_eq!(replayed_as(flattened()).await, Some(flattened()));
    assert_eq!(replayed_as(7_u8).await, Some(Some(7_u64)));
}

#[tokio::test(start_paused = true)]
async fn an_old_outcome_is_never_reinterpreted() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Status {
        Placed,
        Declined,
        Paid { id: u64 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Placed { order: Order },
    }
    assert_eq!(replayed_as::<Status>(1_u64).await, None);
    assert_eq!(replayed_as::<Vec<Option<Status>>>(vec![1]).await, None);
    assert_eq!(replayed_as::<Status>(json!({ "Paid": [7] })).await, None);
    assert_eq!(replayed_as::<Order>((7, 5)).await, None);
    assert_eq!(replayed_as::<Order>(BTreeMap::from([(0, 7), (1, 5)])).await, None);
    assert_eq!(replayed_as::<Tagged>((0, json!({ "id": 7 }))).await, None);
    assert_eq!(replayed_as::<Tagged>(json!({ "kind": "Placed", "order": [7, 5] })).await, None);
    assert_eq!(replayed_as::<f32>(0.1_f64).await, None);
    assert_eq!(replayed_as("Declined".to_owned()).await, Some(Status::Declined));
}

/// One release's function, in a registry of its own. It returns the release's number.
macro_rules! release {
    ($store:ident, $number:literal, ($($parameter:ident = $value:expr),*)) => {{
        #[idempotent(name = "deployed", key = 1, scope = (), on_unknown = refuse)]
        async fn pay($($parameter: impl Serialize),*) -> Paid {
            let _ = ($($parameter,)*);
            Ok($number)
        }
        registry_on($store.peer()).scope(pay($($value),*)).await
    }};
}

/// Whether the second list of arguments replays the first.
macro_rules! replays {
    ($before:tt, $after:tt) => {{
        let store = FaultyStore::new();
        assert_eq!(release!(store, 1, $before), Ok(1));
        let retry = release!(store, 2, $after);
        assert!(retry == Ok(1) || kind_of(&retry) == Some(ErrorKind::KeyReused), "{retry:?}");
        retry.is_ok()
    }};
}

#[tokio::test(start_paused = true)]
async fn an_honest_retry_replays_after_parameters_change() {
    assert!(replays!((to = 7, cents = 5), (to = 7, amount = 5)));
    assert!(replays!((to = 7, cents = 5), (payee = 7, amount = 5)));
    assert!(replays!((to = 7, cents = 5), (cents = 5, to = 7)));
    assert!(replays!((to = 7, cents = 5), (amount = 5, to = 7)));
    assert!(replays!((cents = 5), (cents = Some(5))));
    assert!(replays!((cents = 0), (cents = Some(0))));
    assert!(replays!(
        (cents = 5),
        (gift = false, amount = 5, tip = 0, note = "", tags = [0; 0].to_vec(), coupon = None::<u8>)
    ));
    assert!(replays!((cents = 5, gift = false), (cents = 5)));
}

#[tokio::test(start_paused = true)]
async fn other_arguments_are_refused_however_the_parameters_change() {
    assert!(!replays!((from = 1, to = 2), (from = 2, to = 1)));
    assert!(!replays!((from = 1, to = 2), (to = 1, from = 2)));
    assert!(!replays!((from = 1, to = 2), (sender = 2, payee = 1)));
    assert!(!replays!((debit = 0, credit = 5), (out = 5, back = 0)));
    assert!(!replays!((cents = 5), (amount = 6)));
    assert!(!replays!((cents = 5), (cents = 5, gift = true)));
    assert!(!replays!((cents = 5, gift = true), (cents = 5)));
    assert!(!replays!((cents = 5), (cents = 5, tip = Some(0))));
    assert!(!replays!((tip = None::<u8>), (tip = Some(0))));
    assert!(!replays!((value = json!(0)), (value = json!(false))));
}

/// A struct with these fields, as a release has it.
macro_rules! fields {
    ($($(#[$attribute:meta])* $field:ident: $ty:ty = $value:expr),*) => {{
        #[derive(Serialize)]
        struct Request {
            $($(#[$attribute])* $field: $ty),*
        }
        Request { $($field: $value),* }
    }};
}

#[tokio::test(start_paused = true)]
async fn an_honest_retry_replays_after_a_field_is_added_or_made_optional() {
    #[derive(Default, Serialize)]
    struct Extras {
        wrap: bool,
    }
    let before = fields!(cents: u64 = 5);
    assert!(
        agree(&before, &fields!(cents: u64 = 5, gift: bool = false, tip: f64 = 0.0, note: &'static str = "")).await
    );
    assert!(agree(&before, &fields!(cents: u64 = 5, tags: Vec<u8> = vec![], meta: BTreeMap<u8, u8> = [].into())).await);
    assert!(agree(&before, &fields!(cents: u64 = 5, extras: Extras = Extras::default())).await);
    assert!(agree(&(7, 5), &(7, 5, None::<u8>, false)).await);
    assert!(agree(&before, &fields!(cents: Option<u64> = Some(5), gift: bool = false)).await);
    assert!(agree(&fields!(tip: u64 = 0), &fields!(tip: Option<u64> = Some(0))).await);
    assert!(agree(&vec![before], &vec![fields!(cents: u64 = 5, gift: bool = false)]).await);
}

#[tokio::test(start_paused = true)]
async fn an_empty_value_that_a_client_chose_still_counts() {
    type Map = BTreeMap<String, u8>;
    let entry = || Map::from([("soup".into(), 0)]);
    assert!(!agree(&fields!(tip: Option<u8> = None), &fields!(tip: Option<u8> = Some(0))).await);
    assert!(!agree(&fields!(a: u8 = 0, b: u8 = 5), &fields!(a: u8 = 5, b: u8 = 0)).await);
    assert!(!agree(&fields!(items: Map = entry()), &fields!(items: Map = Map::new())).await);
    let flattened = |rest| fields!(id: u8 = 1, #[serde(flatten)] rest: Map = rest);
    assert!(!agree(&flattened(entry()), &flattened(Map::new())).await);
    assert!(!agree(&json!({ "soup": 0 }), &json!({})).await);
    assert!(!agree(&vec![0, 5], &vec![5]).await);
    let holding = |value| fields!(value: serde_json::Value = value);
    let empties = [json!(0), json!(false), json!(""), json!([]), json!({}), json!(null)];
    for (index, first) in empties.iter().enumerate() {
        for second in &empties[..index] {
            assert!(!agree(&holding(first.clone()), &holding(second.clone())).await, "{first} and {second}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_recovery_finishes_what_the_release_before_began() {
    #[derive(Serialize, Deserialize)]
    struct Basket {
        dish: String,
        #[serde(default)]
        gift: bool,
    }
    #[idempotent(name = "redeployed", key = 1, scope = (), on_unknown = rerun, keep_input = (cents, &basket))]
    async fn before(cents: u32, basket: impl Serialize) -> Paid {
        Err(AppError::Transient)
    }
    #[idempotent(name = "redeployed", key = 1, scope = (), on_unknown = rerun, keep_input = (amount, &order))]
    async fn after(amount: u32, order: Basket) -> Paid {
        Ok(amount + u32::from(order.gift))
    }
    let store = FaultyStore::new();
    registry_on(store.peer()).scope(before(5, fields!(dish: &'static str = "soup"))).await.unwrap_err();
    let registry = registry_on(store);
    let policy = registry.idempotent("redeployed").unwrap();
    let recovery = Recovery::new(policy.clone(), |(amount, order)| after(amount, order)).after(secs(0));
    assert_eq!(registry.scope(recovery.run_once()).await, Ok(1));
    assert!(policy.unknown_records(None, 1).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_type_that_varies_its_own_fields_is_not_taken_for_a_deploy() {
    #[derive(Serialize)]
    struct Limits {
        max: u8,
    }
    #[derive(Serialize)]
    enum Change {
        SetLimit { cents: u8 },
        Close,
    }
    #[derive(PartialEq, Serialize)]
    #[serde(untagged)]
    enum Patch {
        Keep,
        Clear(Option<u8>),
        Set(u8),
    }
    fn keeps(patch: &Patch) -> bool {
        *patch == Patch::Keep
    }
    let limited = |limits| fields!(id: u8 = 1, #[serde(flatten)] limits: Option<Limits> = limits);
    assert!(!agree(&limited(None), &limited(Some(Limits { max: 0 }))).await);
    let changed = |change| fields!(id: u8 = 1, #[serde(flatten)] change: Change = change);
    assert!(!agree(&changed(Change::SetLimit { cents: 0 }), &changed(Change::Close)).await);
    let patched = |patch| fields!(id: u8 = 1, #[serde(skip_serializing_if = "keeps")] limit: Patch = patch);
    assert!(!agree(&patched(Patch::Keep), &patched(Patch::Set(0))).await);
    assert!(!agree(&patched(Patch::Clear(None)), &patched(Patch::Set(0))).await);
    assert!(!agree(&(0, 5), &(5, 0)).await);
    assert!(!agree(&(5, json!(0)), &(5, json!(false))).await);
}
