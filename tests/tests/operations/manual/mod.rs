//! The manual's links, lists and quoted messages, and the architecture's layers.

mod circles;
mod layers;
mod links;
mod messages;
mod page;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::manual::page::Page;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(file: &str) -> String {
    fs::read_to_string(root().join(file)).expect(file)
}

/// Each file under `path`, named from the repository's root. Build output and symbolic links are left out.
fn files_under(path: &str) -> Vec<String> {
    let entries = fs::read_dir(root().join(path)).expect(path).map(Result::unwrap);
    let files = entries.flat_map(|entry| {
        let name = entry.file_name().into_string().unwrap();
        let inner = if path.is_empty() { name.clone() } else { format!("{path}/{name}") };
        match entry.file_type().unwrap() {
            kind if kind.is_symlink() || ["target", ".git"].contains(&name.as_str()) => Vec::new(),
            kind if kind.is_dir() => files_under(&inner),
            _ => vec![inner],
        }
    });
    files.collect()
}

fn has_extension(file: &str, wanted: &str) -> bool {
    Path::new(file).extension().is_some_and(|extension| extension == wanted)
}

fn pages_under(folder: &str) -> BTreeSet<String> {
    files_under(folder).into_iter().filter(|file| has_extension(file, "md")).collect()
}

#[test]
fn the_readme_lists_every_page() {
    let links = Page::read(&root().join("README.md")).links.into_iter();
    let listed: BTreeSet<_> =
        links.filter(|link| link.in_table && link.section == "The manual").map(|link| link.target).collect();
    assert_eq!(listed, pages_under("docs"));
}

#[test]
fn the_manual_and_the_crates_front_page_list_every_feature() {
    let manifest: toml::Table = read("resilience-runtime/Cargo.toml").parse().unwrap();
    for file in ["docs/reference/features.md", "resilience-runtime/src/lib.rs"] {
        for feature in manifest["features"].as_table().unwrap().keys().filter(|feature| *feature != "default") {
            assert!(read(file).contains(&format!("| `{feature}` |")), "{file} lacks {feature}");
        }
    }
}
