//! For a test that needs a process to itself.

use std::process::Command;

const MARK: &str = "RESILIENCE_TEST_OWN_PROCESS";

pub(crate) fn is_own_process() -> bool {
    std::env::var_os(MARK).is_some()
}

/// Runs the calling test alone in a new process, where it must pass.
pub(crate) fn run_in_own_process(variables: &[(&str, &str)]) {
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--include-ignored", &test]).env(MARK, "").envs(variables.iter().copied());
    let report = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}
