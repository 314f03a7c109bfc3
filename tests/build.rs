//! Makes doctests of every page of the manual, so that none can be left out, and the gRPC service of the example.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[path = "../examples/build.rs"]
mod grpc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    grpc::main()?;
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let mut pages = vec![("readme".to_owned(), root.join("README.md"))];
    for (prefix, folder) in [("page", "docs"), ("attribute", "resilience-macros/docs")] {
        println!("cargo::rerun-if-changed=../{folder}");
        collect_pages(prefix, &root.join(folder), &mut pages)?;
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

/// Adds each page under `folder`, with a module name made of its path, such as `page_recipes_payment`.
fn collect_pages(prefix: &str, folder: &Path, pages: &mut Vec<(String, PathBuf)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = format!("{prefix}_{}", path.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_"));
        if path.is_dir() {
            collect_pages(&name, &path, pages)?;
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push((name, path));
        }
    }
    Ok(())
}
