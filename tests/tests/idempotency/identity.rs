//! Which calls share a record, and for how long.

use resilience::{ErrorKind, Key, Uuid, idempotent};
use resilience_tests::{isolated, ms};
use serde::{Serialize, Serializer};
use tokio::time::{advance, sleep};

use crate::support::{Act, Bank, MODES, Mode, Paid, Process, TTL, assert_refused, offer, plain_policy};

#[idempotent(name = "by_text", key = key, scope = scope, skip(bank), on_unknown = refuse)]
async fn by_text(bank: &Bank, scope: impl Key, key: impl Key) -> Paid {
    bank.run(Act::Succeed).await
}

#[derive(Key)]
struct Newtype<T>(T);

#[tokio::test(start_paused = true)]
async fn a_first_call_takes_two_round_trips_and_a_replay_one() {
    for mode in MODES {
        let (a, b) = Process::pair(mode);
        assert_eq!(a.pay(Act::SucceedAfter(ms(50))).await, Ok(1));
        assert_eq!(b.pay(Act::Succeed).await, Ok(1));
        sleep(TTL).await;
        assert_eq!((a.store.round_trips(), b.store.round_trips()), (2, 1));
        assert_eq!((a.bank.runs(), a.bank.inquiries()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn name_scope_and_key_each_make_another_record() {
    #[idempotent(name = "by_other_name", key = 1, scope = "ann", skip(bank), on_unknown = refuse)]
    async fn by_other_name(bank: &Bank) -> Paid {
        bank.run(Act::Succeed).await
    }
    let (_registry, bank) = (isolated(), Bank::default());
    for _ in 0..2 {
        assert_eq!(by_text(&bank, "ann", 1).await, Ok(1));
        assert_eq!(by_text(&bank, "ann", 2).await, Ok(2));
        assert_eq!(by_text(&bank, "bob", 1).await, Ok(3));
        assert_eq!(by_text(&bank, (), 1).await, Ok(4));
        assert_eq!(by_text(&bank, "", 1).await, Ok(5));
        assert_eq!(by_other_name(&bank).await, Ok(6));
    }
}

#[tokio::test(start_paused = true)]
async fn keys_and_scopes_are_taken_as_text() {
    let (_registry, bank) = (isolated(), Bank::default());
    assert_eq!(by_text(&bank, 7_u8, 42_u64).await, Ok(1));
    assert_eq!(by_text(&bank, "7", "42").await, Ok(1));
    assert_eq!(by_text(&bank, Newtype(7_i128), Newtype(Newtype(String::from("42")))).await, Ok(1));
    assert_eq!(by_text(&bank, 7, "042").await, Ok(2));

    let uuid = Uuid::from_u128(0xfeed);
    assert_eq!(by_text(&bank, (uuid, -1), uuid).await, Ok(3));
    assert_eq!(by_text(&bank, (uuid.to_string(), "-1"), uuid.to_string()).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn parts_never_run_together() {
    let (_registry, bank) = (isolated(), Bank::default());
    by_text(&bank, "a", "bc").await.unwrap();
    by_text(&bank, "ab", "c").await.unwrap();
    by_text(&bank, ("a", "b"), "c").await.unwrap();
    by_text(&bank, "a", ("b", "c")).await.unwrap();
    by_text(&bank, "a", ("bc", "")).await.unwrap();
    by_text(&bank, (), ("a", "b", "c")).await.unwrap();
    for separator in [":", "\0", ",", ".", "/"] {
        by_text(&bank, "a", ["b", "c"].join(separator)).await.unwrap();
    }
    assert_eq!(bank.runs(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_1_to_255_bytes() {
    let (policy, store) = plain_policy("sizes");
    for key in [String::new(), "k".repeat(256), "é".repeat(128)] {
        assert_refused(&offer(&policy, &(), &key, &(), 1).await, ErrorKind::InvalidKey, false);
    }
    let long_in_all = ("k".repeat(200), "k".repeat(56));
    assert_refused(&offer(&policy, &(), &long_in_all, &(), 1).await, ErrorKind::InvalidKey, false);
    assert_eq!(store.round_trips(), 0);
    for key in ["k".to_owned(), "k".repeat(255)] {
        assert_eq!(offer(&policy, &(), &key, &(), 1).await, Ok(1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_key_or_a_long_scope_is_refused() {
    let (_registry, bank) = (isolated(), Bank::default());
    let refusals = [by_text(&bank, (), ()).await, by_text(&bank, "s".repeat(1025), "key").await];
    for refusal in &refusals {
        assert_refused(refusal, ErrorKind::InvalidKey, false);
    }
    assert_eq!(bank.runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_lasts_ttl_from_its_completion_however_often_it_is_replayed() {
    let process = Process::new(Mode::Refuse);
    assert_eq!(process.pay(Act::SucceedAfter(ms(60_000))).await, Ok(1));
    advance(TTL.saturating_sub(ms(1))).await;
    assert_eq!(process.pay(Act::Succeed).await, Ok(1));
    advance(ms(2)).await;
    assert_eq!(process.pay_with("key", 999, Act::Succeed).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_redacts_or_skips_itself_still_tells_customers_apart() {
    #[derive(Key)]
    struct ApiKey {
        secret: &'static str,
    }
    impl Serialize for ApiKey {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_str("[REDACTED]")
        }
    }
    #[derive(Key, Serialize)]
    struct Secret(#[serde(skip)] u32, #[serde(skip)] u32);
    let (_registry, bank) = (isolated(), Bank::default());
    for _ in 0..2 {
        assert_eq!(by_text(&bank, ApiKey { secret: "ann" }, "1").await, Ok(1));
        assert_eq!(by_text(&bank, ApiKey { secret: "bob" }, "1").await, Ok(2));
        assert_eq!(by_text(&bank, Secret(1, 2), "1").await, Ok(3));
        assert_eq!(by_text(&bank, Secret(2, 1), "1").await, Ok(4));
    }
    assert_eq!(by_text(&bank, (1, 2), "1").await, Ok(3));
}
