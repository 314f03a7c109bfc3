//! What the attributes add to a user's builds, measured on generated crates in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::ensure;

use crate::Run;
use crate::race::{Sample, interleave};

const FUNCTIONS: usize = 200;
const ROUNDS: usize = 3;

/// One way to write a program. In `function`, `NAME` stands for its name and `BODY` for its work.
struct Style {
    name: &'static str,
    dependencies: &'static str,
    function: &'static str,
}

const ANNOTATED: &str = r#"
    #[resilience::fallback(Ok(0))]
    #[resilience::retry]
    #[resilience::circuit_breaker]
    #[resilience::timeout("10s")]
    #[resilience::bulkhead]
    async fn NAME(n: u64) -> std::io::Result<u64> { BODY }"#;

macro_rules! our_dependency {
    ($rest:literal) => {
        concat!(
            "resilience = { package = 'resilience-runtime', path = '",
            env!("CARGO_MANIFEST_DIR"),
            "/../resilience-runtime'",
            $rest,
            " }"
        )
    };
}

const STYLES: [Style; 4] = [
    Style { name: "bare", dependencies: "", function: "async fn NAME(n: u64) -> std::io::Result<u64> { BODY }" },
    Style {
        name: "by-hand",
        dependencies: r#"
            backon = { version = "1", default-features = false, features = ["std", "tokio-sleep"] }
            recloser = "1""#,
        function: "
            async fn NAME(n: u64) -> std::io::Result<u64> {
                use backon::{ExponentialBuilder, Retryable};
                use std::{io::Error, sync::LazyLock, time::Duration};
                static BREAKER: LazyLock<recloser::AsyncRecloser> =
                    LazyLock::new(|| recloser::Recloser::default().into());
                static PERMITS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(25);
                let attempt = || BREAKER.call(async move {
                    tokio::time::timeout(Duration::from_secs(10), async move {
                        let _permit = PERMITS.try_acquire().map_err(Error::other)?;
                        BODY
                    }).await?
                });
                Ok(attempt.retry(ExponentialBuilder::new().with_jitter()).await.unwrap_or(0))
            }",
    },
    Style { name: "light", dependencies: our_dependency!(", default-features = false"), function: ANNOTATED },
    Style { name: "annotated", dependencies: our_dependency!(""), function: ANNOTATED },
];

/// A generated crate, with a target folder of its own.
struct Program {
    style: &'static Style,
    folder: PathBuf,
}

impl Program {
    fn create(parent: &Path, style: &'static Style) -> anyhow::Result<Self> {
        let program = Self { style, folder: parent.join(style.name) };
        fs::create_dir_all(program.folder.join("src"))?;
        let Style { name, dependencies, .. } = style;
        let manifest = format!(
            "[workspace]\n[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n\
             tokio = {{ version = '1', features = ['rt', 'sync', 'time'] }}\n{dependencies}\n"
        );
        fs::write(program.folder.join("Cargo.toml"), manifest)?;
        // The versions that this benchmark was built with, which are already downloaded.
        fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock"), program.folder.join("Cargo.lock"))?;
        Ok(program)
    }

    /// `main` calls every function, or the compiler would make no code for them. An edit changes the first.
    fn write(&self, functions: usize, edit: usize) {
        let function = |index: usize| {
            let addend = if index == 0 { edit } else { index };
            let body = format!("tokio::task::yield_now().await; std::io::Result::Ok(n + {addend})");
            self.style.function.replace("NAME", &format!("f{index}")).replace("BODY", &body)
        };
        let call = |index| format!("runtime.block_on(f{index}(1)).unwrap();");
        let source = format!(
            "{}\nfn main() {{\n\
             let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();\n{}\n}}\n",
            (0..functions).map(function).collect::<Vec<_>>().join("\n"),
            (0..functions).map(call).collect::<Vec<_>>().join("\n"),
        );
        fs::write(self.folder.join("src/main.rs"), source).expect("the folder is writable");
    }

    /// The seconds that it took.
    fn cargo(&self, arguments: &[&str]) -> f64 {
        let mut command = Command::new(env!("CARGO"));
        command.args(arguments).args(["--offline", "--quiet"]).current_dir(&self.folder);
        // A compiler cache would make a clean build a copy.
        command.env("CARGO_TARGET_DIR", self.folder.join("target")).env("RUSTC_WRAPPER", "");
        let start = Instant::now();
        let status = command.status().expect("cargo starts");
        assert!(status.success(), "cargo {arguments:?} failed on the {} program", self.style.name);
        start.elapsed().as_secs_f64()
    }

    fn packages(&self) -> anyhow::Result<usize> {
        let arguments = ["tree", "--offline", "--prefix", "none", "--no-dedupe"];
        let output = Command::new(env!("CARGO")).args(arguments).current_dir(&self.folder).output()?;
        ensure!(output.status.success(), "cargo tree failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(str::from_utf8(&output.stdout)?.lines().collect::<std::collections::HashSet<_>>().len() - 1)
    }
}

pub(crate) fn measure(run: &Run) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let programs = STYLES.iter().map(|style| Program::create(folder.path(), style)).collect::<Result<Vec<_>, _>>()?;
    let time = |title: &str, step: &mut dyn FnMut(&Program) -> f64| {
        let seconds = interleave(run.options.rounds_or(ROUNDS), programs.len(), |index| step(&programs[index]));
        print_seconds(title, &seconds);
    };

    time("clean debug build, with tokio and one function", &mut |program| {
        program.write(1, 0);
        program.cargo(&["clean"]);
        program.cargo(&["build"])
    });
    for program in &programs {
        println!("  {}: {} dependencies", program.style.name, program.packages()?);
        // So that the dependencies are checked before anything is timed.
        program.cargo(&["check"]);
    }
    let mut edits = 0;
    for command in ["check", "build"] {
        time(&format!("cargo {command} of {FUNCTIONS} functions, with the dependencies built"), &mut |program| {
            program.write(FUNCTIONS, 0);
            program.cargo(&["clean", "--package", program.style.name]);
            program.cargo(&[command])
        });
        time(&format!("cargo {command} of {FUNCTIONS} functions, after an edit to one"), &mut |program| {
            edits += 1;
            program.write(FUNCTIONS, edits);
            program.cargo(&[command])
        });
    }
    Ok(())
}

fn print_seconds(title: &str, seconds: &[Sample]) {
    println!("\n{title}\n  {:<12} {:>9} {:>7} {:>14}", "", "median s", "spread", "added to bare");
    for (style, sample) in STYLES.iter().zip(seconds) {
        let (median, spread) = (sample.median(), sample.spread() * 100.0);
        println!("  {:<12} {median:>9.2} {spread:>6.0}% {:>+14.2}", style.name, median - seconds[0].median());
    }
}
