//! A replay is the first answer, or an error: outcomes, recorded errors and steps, compared with their copies.

use std::collections::HashMap;

use resilience::{ByDebug, ErrorKind, Failure, Lossy, OnUnknown, idempotent};
use resilience_tests::{AppError, isolated, kind_of};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::{assert_refused, plain_policy};

fn redact<S: Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("[REDACTED]")
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn round<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(value.round())
}

/// The same cases for a type that has only `PartialEq`, only `Debug`, or both.
macro_rules! cases {
    ($module:ident, $name:literal, $step_name:literal: $($derive:ident),*) => {
        mod $module {
            use super::*;

            #[derive(Clone, $($derive,)* Serialize, Deserialize)]
            #[serde(untagged)]
            enum Movement {
                Charged(u64),
                Refunded(u64),
            }

            #[derive(Clone, $($derive,)* Serialize, Deserialize)]
            enum Outcome {
                Moved(Option<Movement>),
                Issued(#[serde(serialize_with = "redact")] String),
                Flagged {
                    #[serde(skip_serializing, default)]
                    is_fraud: bool,
                },
                Priced(#[serde(serialize_with = "round")] f64),
                Measured(f64),
                Counted(HashMap<u8, u8>),
            }

            /// With whether it comes back as it was.
            fn outcomes() -> impl Iterator<Item = (usize, (Outcome, bool))> {
                let outcomes = [
                    (Outcome::Moved(Some(Movement::Charged(5))), true),
                    (Outcome::Moved(Some(Movement::Refunded(5))), false),
                    (Outcome::Issued("sk_live".into()), false),
                    (Outcome::Flagged { is_fraud: false }, true),
                    (Outcome::Flagged { is_fraud: true }, false),
                    (Outcome::Priced(2.0), true),
                    (Outcome::Priced(2.4), false),
                    (Outcome::Measured(f64::NAN), true),
                    (Outcome::Counted((0..50).map(|n| (n, n)).collect()), true),
                ];
                outcomes.into_iter().enumerate()
            }

            #[idempotent(name = $name, key = case, scope = (), skip(outcome), on_unknown = rerun)]
            async fn whole(case: usize, outcome: Option<Outcome>) -> Result<Outcome, AppError> {
                Ok(outcome.expect("the body ran again"))
            }

            #[idempotent(name = $step_name, key = case, scope = (), skip(outcome), on_unknown = rerun, operation = op)]
            async fn in_a_step(case: usize, outcome: Option<Outcome>) -> Result<(), AppError> {
                let is_first = outcome.is_some();
                op.step("move", async { Ok(outcome.expect("the step ran again")) }).await?;
                if is_first { Err(AppError::Transient) } else { Ok(()) }
            }

            #[tokio::test(start_paused = true)]
            async fn an_outcome_or_a_step_that_would_come_back_altered_gives_store() {
                let _registry = isolated();
                for (case, (outcome, replays)) in outcomes() {
                    let expected = (!replays).then_some(ErrorKind::Store);
                    assert!(whole(case, Some(outcome.clone())).await.is_ok());
                    assert_eq!(kind_of(&whole(case, None).await), expected, "outcome {case}");
                    assert_eq!(in_a_step(case, Some(outcome)).await, Err(AppError::Transient));
                    assert_eq!(kind_of(&in_a_step(case, None).await), expected, "step {case}");
                }
            }
        }
    };
}

cases!(by_eq, "by_eq", "step_by_eq": PartialEq);
cases!(by_debug, "by_debug", "step_by_debug": Debug);
cases!(by_both, "by_both", "step_by_both": PartialEq, Debug);

/// As secrets usually are, it is hidden from both `Serialize` and `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Secret(#[serde(serialize_with = "redact")] String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[REDACTED]")
    }
}

#[tokio::test(start_paused = true)]
async fn equality_goes_before_debug_and_debug_decides_beside_a_nan() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Reading(f64, #[serde(skip)] u8);
    #[idempotent(name = "secret", key = 1, scope = (), on_unknown = refuse)]
    async fn secret() -> Result<Secret, AppError> {
        Ok(Secret("sk_live".into()))
    }
    #[idempotent(name = "reading", key = 1, scope = (), on_unknown = refuse)]
    async fn reading() -> Result<Reading, AppError> {
        Ok(Reading(f64::NAN, 1))
    }
    let _registry = isolated();
    assert!(secret().await.is_ok() && reading().await.is_ok());
    assert_refused(&secret().await, ErrorKind::Store, true);
    assert_refused(&reading().await, ErrorKind::Store, true);
}

#[tokio::test(start_paused = true)]
async fn a_recorded_error_is_compared_too() {
    #[derive(Debug, thiserror::Error)]
    enum PayError {
        #[error("declined")]
        Declined(Secret),
        #[error(transparent)]
        Policy(#[from] resilience::Error),
    }
    impl From<Secret> for PayError {
        fn from(secret: Secret) -> Self {
            Self::Declined(secret)
        }
    }
    #[idempotent(name = "secret_error", key = 1, scope = (), on_unknown = refuse,
                 record_err = |error| if let PayError::Declined(why) = error { Some(why.clone()) } else { None })]
    async fn pay() -> Result<(), PayError> {
        Err(Secret("stolen".into()).into())
    }
    let _registry = isolated();
    assert!(matches!(pay().await, Err(PayError::Declined(_))));
    assert!(matches!(pay().await, Err(PayError::Policy(error)) if error.kind() == ErrorKind::Store));
}

#[derive(Serialize, Deserialize)]
struct Quote {
    cents: u64,
    #[serde(skip)]
    from_cache: bool,
}

#[tokio::test(start_paused = true)]
async fn lossy_accepts_the_round_trip_as_it_is_and_needs_no_comparison() {
    #[idempotent(name = "lossy", key = 1, scope = (), skip(fails), on_unknown = rerun, operation = op, lossy)]
    async fn quote(fails: bool) -> Result<(Quote, Quote), AppError> {
        let stepped = op.step("quote", async { Ok(Quote { cents: 5, from_cache: true }) }).await?;
        if fails { Err(AppError::Transient) } else { Ok((stepped, Quote { cents: 6, from_cache: true })) }
    }
    let seen = |(a, b): (Quote, Quote)| (a.cents, a.from_cache, b.cents, b.from_cache);
    let _registry = isolated();
    assert!(quote(true).await.is_err());
    assert_eq!(quote(false).await.map(seen), Ok((5, false, 6, true)));
    assert_eq!(quote(false).await.map(seen), Ok((5, false, 6, false)));
}

async fn replay_of<T: Serialize + DeserializeOwned + resilience::Comparable>(value: T) -> Result<T, AppError> {
    let (policy, _) = plain_policy("compared");
    let call = || policy.call::<AppError>(&(), "key", &());
    assert!(call().run(OnUnknown::rerun(), |_| async { Ok(value) }).await.is_ok());
    call().run(OnUnknown::rerun(), |_| async { panic!("the body ran again") }).await
}

#[tokio::test(start_paused = true)]
async fn the_plain_type_compares_by_equality_unless_a_wrapper_says_otherwise() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Flag(u8, #[serde(skip)] bool);
    assert_refused(&replay_of(Secret("sk_live".into())).await, ErrorKind::Store, true);
    assert!(matches!(replay_of(ByDebug(Flag(1, false))).await, Ok(ByDebug(Flag(1, false)))));
    assert_refused(&replay_of(ByDebug(Flag(1, true))).await, ErrorKind::Store, true);
    assert!(matches!(replay_of(Lossy(Flag(1, true))).await, Ok(Lossy(Flag(1, false)))));
}

#[tokio::test(start_paused = true)]
async fn a_response_need_only_serialize_alike() {
    #[idempotent(name = "json_quote", key = 1, scope = (), skip(cents), on_unknown = refuse)]
    async fn quote(cents: u64) -> Result<axum::Json<Quote>, Failure<()>> {
        Ok(axum::Json(Quote { cents, from_cache: true }))
    }
    let _registry = isolated();
    for cents in [5, 6] {
        assert_eq!(quote(cents).await.map(|quote| quote.cents), Ok(5));
    }
}

#[tokio::test(start_paused = true)]
async fn raw_json_replays_to_the_letter() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Reply {
        bodies: Vec<Option<Box<RawValue>>>,
    }
    #[idempotent(name = "raw", key = 1, scope = (), skip(json), on_unknown = refuse)]
    async fn forward(json: &str) -> Result<Reply, AppError> {
        Ok(Reply { bodies: vec![Some(RawValue::from_string(json.into()).unwrap())] })
    }
    let (_registry, first) = (isolated(), r#"{"b": 1.50,  "a": [1]}"#);
    for json in [first, "null"] {
        assert_eq!(forward(json).await.unwrap().bodies[0].as_ref().unwrap().get(), first);
    }
}

fn nested(depth: usize) -> Value {
    let wrap = |inner, level| if level % 2 == 0 { Value::Array(vec![inner]) } else { Value::from_iter([("a", inner)]) };
    (0..depth).fold(json!(1), wrap)
}

/// A test's thread has 2 MiB of stack, as tokio's workers do.
#[tokio::test(start_paused = true)]
async fn a_value_that_nests_too_deeply_is_an_error_and_no_overflow() {
    #[idempotent(name = "deep", key = outcome, scope = (), on_unknown = rerun, keep_input = &input)]
    async fn echo(outcome: usize, input: Value) -> Result<Value, AppError> {
        drop(input);
        Ok(nested(outcome))
    }
    let _registry = isolated();
    for _ in 0..2 {
        assert!(echo(200, nested(199)).await == Ok(nested(200)));
    }
    for depth in [201, 1000] {
        assert!(echo(depth, json!(1)).await.is_ok());
        let refused = echo(depth, json!(1)).await.map(drop);
        assert_refused(&refused, ErrorKind::Store, true);
        assert!(refused.unwrap_err().to_string().contains("200 levels"));
    }
    assert_refused(&echo(1, nested(1000)).await, ErrorKind::InvalidKey, false);
}

#[tokio::test(start_paused = true)]
async fn an_equality_that_compares_only_an_id_hides_no_change() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Order {
        id: u8,
        #[serde(skip_deserializing)]
        total: u64,
    }
    impl PartialEq for Order {
        fn eq(&self, other: &Self) -> bool {
            self.id == other.id
        }
    }
    assert_refused(&replay_of(Order { id: 1, total: 1250 }).await, ErrorKind::Store, true);
}

#[tokio::test(start_paused = true)]
async fn an_option_around_each_level_is_no_level_of_its_own() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Node {
        next: Option<Box<Node>>,
    }
    let chain = |length| (1..length).fold(Node { next: None }, |next, _| Node { next: Some(next.into()) });
    assert!(replay_of(chain(200)).await.is_ok());
    assert_eq!(kind_of(&replay_of(chain(201)).await), Some(ErrorKind::Store));
}

#[tokio::test(start_paused = true)]
async fn a_step_may_name_its_type_and_another_op_is_left_alone() {
    struct Machine;
    impl Machine {
        #[expect(clippy::unused_self, reason = "it must be a method")]
        fn step(self, by: u64) -> u64 {
            by
        }
    }
    #[idempotent(name = "turbofish", key = 1, scope = (), on_unknown = rerun, operation = op, lossy)]
    async fn quote() -> Result<u64, AppError> {
        let cents = [Machine].into_iter().map(|op| op.step(5)).sum();
        Ok(op.step::<Vec<Quote>>("quote", async { Ok(vec![Quote { cents, from_cache: true }]) }).await?[0].cents)
    }
    let _registry = isolated();
    assert_eq!(quote().await, Ok(5));
}
