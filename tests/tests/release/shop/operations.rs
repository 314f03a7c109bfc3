//! The operations that need only a key store.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use resilience::{Recovery, Registry, Uuid, idempotent};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::model::{Delivery, Failed, Order, Receipt, Tagged, Untagged};
use super::{Ending, Shop};

pub(crate) const CUSTOMER: u64 = 7;

#[idempotent(name = "charge", key = key, scope = CUSTOMER, skip(shop, ending), on_unknown = refuse, lease = "10m",
             record_err = Failed::decline, release_when = Failed::had_no_effect)]
pub(crate) async fn charge(shop: &Shop, key: &str, order: &Order, ending: Ending) -> Result<Receipt, Failed> {
    shop.work("charge", ending, Receipt::of(order)).await
}

/// Arguments for `tip`, of which each is other input than the rest.
pub(crate) const TIPS: [(u64, u64, Option<u64>, bool); 5] =
    [(0, 0, None, false), (0, 0, Some(0), false), (0, 0, None, true), (1, 2, None, false), (2, 1, None, false)];

#[idempotent(name = "tip", key = key, scope = ("user", -1), skip(shop), on_unknown = refuse)]
pub(crate) async fn tip(
    shop: &Shop,
    key: Uuid,
    cook: u64,
    waiter: u64,
    cap: Option<u64>,
    cash: bool,
) -> Result<u64, Failed> {
    shop.work("tip", Ending::Succeed, cook + waiter).await
}

#[idempotent(name = "echo", key = key, scope = (), fingerprint = key, on_unknown = refuse)]
pub(crate) async fn echo<T>(shop: &Shop, key: &str, value: T) -> Result<T, Failed>
where
    T: Serialize + DeserializeOwned + PartialEq + Debug + Send,
{
    shop.work("echo", Ending::Succeed, value).await
}

/// Calls `echo` with a value of each shape. For each, whether it came back equal.
pub(crate) async fn echo_all(shop: &Shop) -> Vec<(&'static str, Result<bool, Failed>)> {
    macro_rules! each {
        ($($key:literal: $value:expr),* $(,)?) => {
            vec![$(($key, Box::pin(echo(shop, $key, $value)).await.map(|back| PartialEq::eq(&back, &$value)))),*]
        };
    }
    each! {
        "unit": (),
        "one": 1_u64,
        "negative": i64::MIN,
        "wide": u128::MAX,
        "float": 0.1_f32,
        "false": false,
        "char": '\u{e9}',
        "text": String::from("a\0b"),
        "bytes": vec![0_u8, 255],
        "none": None::<u8>,
        "some": Some(0_u8),
        "tuple": (201_u16, Order::full()),
        "list": vec![Order::default(), Order::full()],
        "unit-variant": Delivery::Collect,
        "newtype-variant": Delivery::Table(3),
        "result": Err::<u8, String>("no".into()),
        "untagged": Untagged::Text("5".into()),
        "tagged": Tagged::Paid { cents: 5 },
        "duration": Duration::new(1, 2),
        "address": std::net::Ipv4Addr::LOCALHOST,
        "uuid": Uuid::from_u128(9),
        "json": serde_json::json!({ "a": [1, -2, 0.5, null, "x"], "b": {} }),
    }
}

/// The time of the first claim is among a record's bytes, where no loader can shift it. Hence the `ttl`.
#[idempotent(name = "checkout", key = key, scope = CUSTOMER, skip(shop, ending), on_unknown = rerun, operation = op,
             lease = "10m", ttl = "36500d", release_when = Failed::had_no_effect, keep_input = (key, order))]
pub(crate) async fn checkout(shop: &Shop, key: &str, order: &Order, ending: Ending) -> Result<Checkout, Failed> {
    let first = (op.derived_key("reserve"), order.clone());
    let (reference, reserved) = op.step("reserve", shop.work("reserve", Ending::Succeed, first)).await?;
    let receipt = op.step("pay", shop.work("pay", ending, Receipt::of(&reserved))).await?;
    Ok((reference == op.derived_key("reserve"), receipt))
}

/// Whether the derived key is still the first attempt's, and the receipt.
pub(crate) type Checkout = (bool, Receipt);

pub(crate) fn checkout_recovery(shop: &Arc<Shop>, ending: Ending) -> Recovery {
    let shop = Arc::clone(shop);
    let finish = move |(key, order): (String, Order)| {
        let shop = Arc::clone(&shop);
        async move { checkout(&shop, &key, &order, ending).await }
    };
    Recovery::new(Registry::current().idempotent("checkout").unwrap(), finish).after(Duration::ZERO)
}

#[idempotent(name = "refund", key = key, scope = CUSTOMER, skip(shop, ending),
             on_unknown = reconcile(shop.work("look up", Ending::Succeed, Some(cents)).await))]
pub(crate) async fn refund(shop: &Shop, key: u64, cents: u64, ending: Ending) -> Result<u64, Failed> {
    shop.work("refund", ending, cents).await
}
