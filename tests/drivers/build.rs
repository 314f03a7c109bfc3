//! Makes a module of each program in the manual's wallet recipe, named after its heading.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const PAGE: &str = "../../docs/recipes/wallet.md";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PAGE}");
    let mut modules = String::new();
    for section in fs::read_to_string(PAGE)?.split("\n## ") {
        let name = section.lines().next().unwrap_or_default().replace('-', "_");
        for block in section.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            // Functions in one program cannot share a name, and the test calls `run`.
            let block = block.replace("name = \"debit\"", &format!("name = \"{name}\""));
            writeln!(modules, "mod on_{name} {{\n{}}}", block.replace("async fn run(", "pub(super) async fn run("))?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("wallet.rs"), modules)?)
}
