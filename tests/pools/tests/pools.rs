//! What the compiler says of a pool that has no driver, and which features bring in no sqlx.

use std::process::Command;

#[test]
fn an_unsupported_pool_names_the_supported_ones_and_their_features() {
    trybuild::TestCases::new().compile_fail("tests/cases/*.rs");
}

#[test]
fn only_the_features_for_sqlx_and_sea_orm_bring_in_sqlx() {
    for (features, has_sqlx) in [("diesel,tokio-postgres", false), ("sea-orm", true)] {
        let tree = format!("tree --offline -p resilience-runtime --features {features} --edges normal --prefix none");
        let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(String::from_utf8(output.stdout).unwrap().contains("\nsqlx"), has_sqlx, "{features}");
    }
}
