//! Whatever tokens the attributes are given, they answer with code or an error, and never panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use crate::attr::Policy;
use crate::tokens::route::{follow, search};
use crate::tokens::scan::find_word;
use crate::tokens::{is_word, regroup, trees};
use crate::{collect, hidden_call};

const ROUNDS: u64 = 3000;

const OPTIONS: &[(Policy, &str)] = &[
    (Policy::Timeout, r#""1m 30s", total = LIMIT, crate = a::b"#),
    (Policy::Fallback, r#"|cause| format!("{id}{self:?}"), on = [error, overloaded], when = self.f"#),
    (Policy::Fallback, r#"last_good = "1m", skip(self), map_err = |e| e"#),
    (Policy::Retry, "attempts = 1 + 2, jitter = 1, when_ok = id, retry_after_ok = f"),
    (Policy::CircuitBreaker, r#"name = "n", window = 10, min_calls = 5, per = id"#),
    (Policy::Cache, r#"ttl = "1m", stale = "1h", weight = |v| 1, when_ok = f, skip(self)"#),
    (Policy::Hedge, r#"after = "5ms", budget = 0.1, copies = 3"#),
    (Policy::RateLimit, r#"rate = "5/10s", burst = 2"#),
    (Policy::Bulkhead, "limit = 1, queue = 2, priority = critical"),
    (Policy::Idempotent, r#"name = "n", key = &id, scope = (), on_unknown = reconcile(f(op)), operation = op, detach"#),
    (Policy::Idempotent, r#"name = "n", key = id, scope = (a, b), transaction(tx = self.pool), record_err = f"#),
];

const FUNCTIONS: &[&str] = &[
    "pub async fn f<T>(&mut self, mut id: T, (a, _b): (u8, u8)) -> Result<impl A, E> { #![x] g(self, id, a) }",
    "async fn f(self: Pin<&mut Self>, #[cfg(x)] id: &str) { fn g() {} use self::h; self.i(id) }",
    "async fn f(self, id: u8) -> R { let __tracing_instrument_future = async move { async move { self }.await }; }",
    "fn f(&self, (id, a): P) -> impl Future<Output = R> { let mut b = self.b(a); Box::pin(async move { id + b }.boxed()) }",
    "fn f(&mut self, id: u8) -> BoxFuture<'_, Result<impl Stream<Item = R>, E>> { return self.g(id); }",
    "fn f(id: u8) -> impl TryStream<Ok = A, Error = B> { g(id) }",
    "fn f(self, id: u8, __arg2: P) -> Pin<Box<dyn Future<Output = R> + 'async_trait>> { Box::pin(async move {
        let __self = self; let (a, b) = { let __arg2 = __arg2; __arg2 }; let __ret: R = { id }; __ret }) }",
];

const ODD_TOKENS: &str = r#"
    , = == - | || :: : ; . .. # ! & < > _ 'a () [] {} self Self r#type async move fn é __self __resilience_policies
    0 1e999 0xff 2s 1.5s 1f32 999999999999999999999999999999999999999999 b"1s" 'c' true "" "é" "/" "1/" "0/0s" "1/é"
    "99999999999999999999999y" "18446744073709551615s 1000ms" "18446744073709551615s 999999999ns 1ns" "0.5ns"
"#;

fn tokens(text: &str) -> TokenStream {
    text.parse().unwrap()
}

fn mutated(rng: &mut Rng, stream: TokenStream, spare: &[TokenTree]) -> TokenStream {
    let mut trees = trees(stream);
    let other = spare[rng.usize(..spare.len())].clone();
    if trees.is_empty() {
        return other.into();
    }
    let (at, end) = (rng.usize(..trees.len()), trees.len());
    match (rng.u8(..8), trees[at].clone()) {
        (0..6, TokenTree::Group(group)) => trees[at] = regroup(&group, mutated(rng, group.stream(), spare)).into(),
        (0, _) => drop(trees.remove(at)),
        (1, _) => trees.insert(at, other),
        (2, _) => trees.swap(at, rng.usize(..end)),
        (3, _) => trees.truncate(at),
        (4 | 6, _) => {
            let fragment = trees.drain(at..end.min(at + rng.usize(..4))).collect();
            trees.insert(at, Group::new(Delimiter::None, fragment).into());
        }
        _ => trees[at] = other,
    }
    trees.into_iter().collect()
}

/// Applies the attributes as rustc would, and then expands the hidden call if there is one.
fn expanded(attributes: &[(Policy, TokenStream)], item: TokenStream) -> Option<TokenStream> {
    let item = attributes.iter().fold(item, |item, (policy, options)| collect::attribute(*policy, options, &item));
    let item = Group::new(Delimiter::Brace, item);
    let input = |tokens: &[TokenTree]| Some(tokens.iter().rposition(|it| is_word(Some(it), hidden_call::MARKER))? + 2);
    Some(hidden_call::expand(follow(&item, &search(&item, &input)?)?.stream()))
}

#[test]
fn no_tokens_make_the_attributes_panic() {
    let mut spare = trees(tokens(ODD_TOKENS));
    spare.extend(OPTIONS.iter().flat_map(|(_, options)| tokens(options)));
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        let vary = |rng: &mut Rng, text| match rng.u8(..16) {
            0 => (0..rng.u8(..12)).map(|_| spare[rng.usize(..spare.len())].clone()).collect(),
            1..8 => (0..rng.u8(1..4)).fold(tokens(text), |stream, _| mutated(rng, stream, &spare)),
            _ => tokens(text),
        };
        let chosen: Vec<_> = (0..rng.u8(1..4)).map(|_| OPTIONS[rng.usize(..OPTIONS.len())]).collect();
        let attributes: Vec<_> = chosen.into_iter().map(|(policy, options)| (policy, vary(rng, options))).collect();
        let function = FUNCTIONS[rng.usize(..FUNCTIONS.len())];
        let item = vary(rng, function);
        let Ok(output) = catch_unwind(AssertUnwindSafe(|| expanded(&attributes, item.clone()))) else {
            let written: Vec<_> = attributes.iter().map(|(policy, options)| format!("{policy:?}({options})")).collect();
            panic!("seed {seed}: {written:?} on {item}");
        };
        match output {
            Some(code) if find_word(code.clone(), "compile_error").is_none() => accepted += 1,
            _ => refused += 1,
        }
    }
    assert!(accepted.min(refused) > ROUNDS / 10, "{accepted} accepted and {refused} refused: too lopsided a sample");
}

#[test]
fn no_odd_value_makes_an_option_panic() {
    for &policy in Policy::ALL {
        for ((name, _), value) in
            policy.options().flat_map(|row| tokens(ODD_TOKENS).into_iter().map(move |it| (row, it)))
        {
            let mut options = tokens(&format!("{name} ="));
            options.extend([value]);
            assert!(expanded(&[(policy, options)], tokens("async fn f() {}")).is_some());
        }
    }
}
