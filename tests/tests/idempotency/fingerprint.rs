//! Which inputs count as the same.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, DefaultHasher, Hasher};

use fastrand::Rng;
use resilience::{ErrorKind, idempotent};
use resilience_tests::{AppError, isolated, kind_of};
use serde::{Serialize, Serializer};

use crate::support::{Act, Bank, LEASE, MODES, Paid, Process, assert_refused, offer, plain_policy};

/// Whether a call with `second` replays the outcome of one with `first`.
pub(crate) async fn agree(first: &impl Serialize, second: &impl Serialize) -> bool {
    let (policy, _) = plain_policy("inputs");
    offer(&policy, &(), &"key", first, 1).await.unwrap();
    let again = offer(&policy, &(), &"key", second, 2).await;
    assert!(again == Ok(1) || kind_of(&again) == Some(ErrorKind::KeyReused), "{again:?}");
    again.is_ok()
}

/// Pins the order in which a hash table iterates.
#[derive(Clone, Copy)]
struct Seeded(u64);

impl BuildHasher for Seeded {
    type Hasher = DefaultHasher;

    fn build_hasher(&self) -> DefaultHasher {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.0);
        hasher
    }
}

fn set_of(seed: u64, items: impl IntoIterator<Item = u32>) -> HashSet<u32, Seeded> {
    let mut set = HashSet::with_hasher(Seeded(seed));
    set.extend(items);
    set
}

#[tokio::test(start_paused = true)]
async fn other_input_is_refused_in_each_state_and_changes_nothing() {
    for mode in MODES {
        for state in ["complete", "running", "lapsed", "unknown"] {
            let (a, b) = Process::pair(mode);
            let act = match state {
                "complete" => Act::Succeed,
                "unknown" => Act::Fail,
                _ => Act::Hang,
            };
            let _call = a.start(act).await;
            if state == "lapsed" {
                a.store.jump_clock(LEASE * 2);
            }
            let before = a.store.latest_record().await;
            for process in [&a, &b] {
                assert_refused(&process.pay_with("key", 999, Act::Succeed).await, ErrorKind::KeyReused, false);
                process.registry.flush().await;
            }
            assert_eq!(a.store.latest_record().await, before, "{mode:?}, {state}");
            assert_eq!((a.bank.runs(), a.bank.inquiries()), (1, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_covers_self_and_every_argument_but_those_skipped() {
    #[derive(Serialize)]
    struct Account(u32);
    impl Account {
        #[idempotent(name = "transfer", key = "key", scope = (), skip(trace), on_unknown = refuse)]
        async fn transfer(&self, to: u32, (cents, fee): (u32, u32), trace: u32) -> Paid {
            Ok(self.0 + to + cents + fee + trace)
        }
    }
    let _registry = isolated();
    assert_eq!(Account(1).transfer(2, (3, 4), 0).await, Ok(10));
    assert_eq!(Account(1).transfer(2, (3, 4), 50).await, Ok(10));
    for (from, to, amounts) in [(9, 2, (3, 4)), (1, 9, (3, 4)), (1, 2, (3, 9)), (1, 2, (4, 3)), (2, 1, (3, 4))] {
        assert_refused(&Account(from).transfer(to, amounts, 0).await, ErrorKind::KeyReused, false);
    }
}

#[tokio::test(start_paused = true)]
async fn an_argument_that_only_holds_the_key_is_still_covered() {
    #[idempotent(name = "by_field", key = order.0, scope = (), on_unknown = refuse)]
    async fn by_field(order: (u32, u32)) -> Paid {
        Ok(order.1)
    }
    let _registry = isolated();
    assert_eq!(by_field((1, 100)).await, Ok(100));
    assert_refused(&by_field((1, 200)).await, ErrorKind::KeyReused, false);
}

#[tokio::test(start_paused = true)]
async fn an_expression_takes_the_place_of_the_arguments() {
    #[idempotent(name = "invite", key = "key", scope = (), fingerprint = email.to_lowercase(), on_unknown = refuse)]
    async fn invite(bank: &Bank, email: &str) -> Paid {
        bank.run(Act::Succeed).await
    }
    let (_registry, bank) = (isolated(), Bank::default());
    assert_eq!(invite(&bank, "A@example.com").await, Ok(1));
    assert_eq!(invite(&bank, "a@example.com").await, Ok(1));
    assert_refused(&invite(&bank, "b@example.com").await, ErrorKind::KeyReused, false);
}

#[tokio::test(start_paused = true)]
async fn fields_go_by_name_and_none_is_left_out() {
    #[derive(Serialize)]
    struct Before {
        from: u32,
        to: u32,
    }
    #[derive(Serialize)]
    struct After {
        #[expect(clippy::option_option, reason = "an explicit null differs from no field")]
        note: Option<Option<u8>>,
        to: u64,
        from: u64,
    }
    #[derive(Serialize)]
    struct Flattened {
        #[serde(flatten)]
        rest: After,
    }
    let before = Before { from: 1, to: 2 };
    assert!(agree(&before, &After { note: None, to: 2, from: 1 }).await);
    assert!(agree(&before, &Flattened { rest: After { note: None, to: 2, from: 1 } }).await);
    assert!(!agree(&before, &After { note: None, to: 1, from: 2 }).await);
    assert!(!agree(&before, &After { note: Some(None), to: 2, from: 1 }).await);
}

#[tokio::test(start_paused = true)]
async fn a_none_that_is_no_field_counts() {
    assert!(!agree(&vec![None, Some(1)], &vec![Some(1)]).await);
    assert!(!agree(&(None::<u8>, Some(1)), &(Some(1), None::<u8>)).await);
    assert!(!agree(&HashMap::from([("a", None::<u8>)]), &HashMap::<&str, u8>::new()).await);
}

#[tokio::test(start_paused = true)]
async fn the_order_of_a_hash_table_does_not_count_and_that_of_a_list_does() {
    let (first, second) = (set_of(1, 0..20), set_of(2, 0..20));
    let (first_order, second_order): (Vec<_>, Vec<_>) = (first.iter().collect(), second.iter().collect());
    assert!(!agree(&first_order, &second_order).await);
    assert!(agree(&first, &second).await);
    assert!(!agree(&first, &set_of(1, 1..21)).await);

    let map_of_sets = |seed| {
        let mut map = HashMap::with_hasher(Seeded(seed));
        map.extend((0..20).map(|size| (size, set_of(seed, 0..size))));
        map
    };
    assert!(map_of_sets(1).keys().ne(map_of_sets(2).keys()));
    assert!(agree(&map_of_sets(1), &map_of_sets(2)).await);
    assert!(!agree(&vec![set_of(1, [1]), set_of(1, [2])], &vec![set_of(1, [2]), set_of(1, [1])]).await);
}

#[tokio::test(start_paused = true)]
async fn floats_agree_when_equal_or_both_nan() {
    assert!(agree(&0.0, &-0.0).await);
    assert!(agree(&f64::NAN, &-f64::NAN).await);
    assert!(!agree(&1.0, &1.0_f64.next_up()).await);
}

#[tokio::test(start_paused = true)]
async fn input_that_cannot_be_serialized_is_refused_without_quoting_it() {
    struct Opaque;
    impl Serialize for Opaque {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("secret"))
        }
    }
    let (policy, store) = plain_policy("opaque");
    let refused: Result<_, AppError> = offer(&policy, &(), &"key", &vec![Opaque], 1).await;
    assert_refused(&refused, ErrorKind::InvalidKey, false);
    assert!(!format!("{refused:?}").contains("secret"));
    assert_eq!(store.round_trips(), 0);
}

/// Its tables get fresh hashers each time that one is grown.
#[derive(Debug, PartialEq, Serialize)]
enum Tree {
    Leaf,
    Number(i64),
    Text(String),
    List(Vec<Tree>),
    Pair(Box<Tree>, Box<Tree>),
    Set(HashSet<String>),
    Map(HashMap<String, Option<Tree>>),
    Sorted(BTreeMap<(u8, u8), Tree>),
    Fields { left: Option<Box<Tree>>, right: Option<Box<Tree>> },
}

/// Makes a tree from a list of small choices, so that one changed choice makes a near miss.
fn grow(choices: &mut impl Iterator<Item = u8>, depth: u8) -> Tree {
    let (kind, size) = (choices.next().unwrap_or(0), choices.next().unwrap_or(0) % 4);
    let text = |choice: u8| ["", "n", ".", "s", "n.", "\0"][usize::from(choice) % 6].to_owned();
    let mut child = || grow(choices, depth.saturating_sub(1));
    let present = |tree: Tree| (tree != Tree::Leaf).then_some(tree);
    match if depth == 0 { kind % 3 } else { kind } {
        0 => Tree::Leaf,
        1 => Tree::Number(i64::from(size) - 1),
        2 => Tree::Text(text(size)),
        3 => Tree::List((0..size).map(|_| child()).collect()),
        4 => Tree::Pair(child().into(), child().into()),
        5 => Tree::Map((0..size).map(|index| (text(index), present(child()))).collect()),
        6 => Tree::Sorted((0..size).map(|index| ((index, size), child())).collect()),
        7 => Tree::Fields { left: present(child()).map(Box::new), right: present(child()).map(Box::new) },
        _ => Tree::Set(choices.take(size.into()).map(text).collect()),
    }
}

#[tokio::test(start_paused = true)]
async fn random_values_agree_exactly_when_they_are_equal() {
    let (policy, _) = plain_policy("trees");
    let mut equal_pairs = 0;
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let mut choices: Vec<_> = (0..60).map(|_| rng.u8(..9)).collect();
        let first = grow(&mut choices.iter().copied(), 3);
        choices[rng.usize(..8)] = rng.u8(..9);
        let second = grow(&mut choices.iter().copied(), 3);
        offer(&policy, &(), &seed, &first, 1).await.unwrap();
        let expected = (first != second).then_some(ErrorKind::KeyReused);
        assert_eq!(kind_of(&offer(&policy, &(), &seed, &second, 2).await), expected, "{first:?} and {second:?}");
        equal_pairs += u32::from(first == second);
    }
    assert!((200..800).contains(&equal_pairs), "{equal_pairs} equal pairs test only one side");
}

#[tokio::test(start_paused = true)]
async fn every_element_of_a_long_sequence_counts() {
    let long = vec![7_u8; 20_000];
    assert!(agree(&long, &long.clone()).await);
    for index in [0, 10_000, 19_999] {
        let mut other = long.clone();
        other[index] = 8;
        assert!(!agree(&long, &other).await, "{index}");
    }
}
