//! What works without the default features, and what the compiler says of the rest.

use std::process::Command;
use std::time::Duration;

use resilience::{Error, Fallback, bulkhead, circuit_breaker, fallback, rate_limit, retry, timeout};

#[fallback(Ok(45))]
#[retry(attempts = 2)]
#[timeout("2s")]
#[circuit_breaker(per = order)]
#[rate_limit(rate = "10/s")]
#[bulkhead]
async fn minutes(order: u64) -> Result<u32, Error> {
    std::future::pending().await
}

#[tokio::test(start_paused = true)]
async fn the_other_policies_work() {
    let start = tokio::time::Instant::now();
    assert_eq!(minutes(7).await, Ok(45));
    assert_eq!(start.elapsed().as_secs(), 4);
}

#[test]
fn using_what_is_switched_off_names_its_feature() {
    trybuild::TestCases::new().compile_fail("tests/cases/*.rs");
    let refused = Fallback::new("eta", |options| options.last_good(Duration::from_secs(30))).unwrap_err();
    assert!(refused.to_string().contains("the `last_good` feature"), "{refused}");
}

#[test]
fn the_build_has_at_most_26_crates() {
    let tree = "tree --offline -p resilience-runtime --no-default-features --edges normal,build --prefix none";
    let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let crates: std::collections::BTreeSet<_> = text.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    assert!((3..=26).contains(&crates.len()), "{crates:#?}");
}
