//! Each file in `cases` holds one mistake, beside the compiler's whole answer to it.
//!
//! `TRYBUILD=overwrite cargo test -p resilience-ui-tests` writes the answers anew. Read them then:
//! each must point at the user's token, say what to write, and quote no source but the case's.

use std::fs;

#[test]
fn each_mistake_gets_its_message() {
    trybuild::TestCases::new().compile_fail("tests/cases/*/*.rs");
}

/// Such lines change with the toolchain's components, with features, or with any edit of the runtime.
#[test]
fn no_message_depends_on_other_source() {
    let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries("tests/cases".into()).flat_map(entries);
    let answers: Vec<_> = files.filter(|file| file.extension().is_some_and(|it| it == "stderr")).collect();
    assert!(answers.len() >= 60, "found only {} answers", answers.len());
    for answer in answers {
        let text = fs::read_to_string(&answer).unwrap();
        // One message cannot avoid quoting a signature there. trybuild drops its line numbers.
        let text = text.replace("$WORKSPACE/resilience-runtime/src/idempotency/macro_support/", "");
        // Nor can the message for a bound of a plain type's method.
        let text = text.replace("$WORKSPACE/resilience-runtime/src/pipeline/", "");
        // This list is the classifiers that a user can name, which only `tower` adds to.
        let text = text.replace("other types implement trait `Classifier<T, How>`", "");
        for foreign in ["$RUST", "$WORKSPACE", "$CARGO", "other types implement"] {
            assert!(!text.contains(foreign), "{} has `{foreign}`", answer.display());
        }
    }
}
