//! Makes doctests of every page of the manual, so that none can be left out, and the gRPC service of the example.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "../examples/build.rs"]
mod grpc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    grpc::main()?;
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let mut pages = vec![("readme".to_owned(), root.join("README.md"))];
    for (prefix, folder) in [("page", "docs"), ("attribute", "resilience-macros/docs")] {
        println!("cargo::rerun-if-changed=../{folder}");
        for entry in fs::read_dir(root.join(folder))? {
            let path = entry?.path();
            if let (Some(stem), true) = (path.file_stem(), path.extension().is_some_and(|ext| ext == "md")) {
                pages.push((format!("{prefix}_{}", stem.to_string_lossy().replace('-', "_")), path));
            }
        }
    }
    pages.sort();
    let mut modules = String::new();
    for (name, path) in pages {
        writeln!(modules, "#[doc = include_str!({:?})]\nmod {name} {{}}", path.display().to_string())?;
    }
    let out = PathBuf::from(env::var("OUT_DIR")?).join("manual.rs");
    fs::write(out, modules)?;
    Ok(())
}
