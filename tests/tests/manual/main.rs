//! The manual's links, the README's lists, and the architecture's layers.

mod layers;
mod page;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::page::Page;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Each page under `docs`, as the README links to it.
fn pages() -> BTreeSet<String> {
    let files = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|file| file.extension().is_some_and(|extension| extension == "md"))
        .map(|file| format!("docs/{}", file.file_name().unwrap().display()))
        .collect()
}

fn resolves(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.parent().unwrap().join(file) };
    target.exists() && (anchor.is_empty() || Page::read(&target).anchors.contains(anchor))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for name in pages().into_iter().chain(["README.md", "CHANGELOG.md"].map(String::from)) {
        let path = root().join(&name);
        for link in Page::read(&path).links {
            if !link.target.contains("://") && !resolves(&path, &link.target) {
                broken.push(format!("{name}: {}", link.target));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_link_to_a_missing_file_or_heading_does_not_resolve() {
    let readme = root().join("README.md");
    assert!(resolves(&readme, "docs/configuration.md#what-install-checks"));
    for link in ["docs/absent.md", "docs/configuration.md#absent", "#what-install-checks"] {
        assert!(!resolves(&readme, link), "{link}");
    }
}

#[test]
fn the_readmes_table_lists_every_page() {
    let links = Page::read(&root().join("README.md")).links.into_iter();
    let listed: BTreeSet<_> =
        links.filter(|link| link.in_table && link.section == "The manual").map(|link| link.target).collect();
    assert_eq!(listed, pages());
}

#[test]
fn the_readme_and_the_crates_front_page_list_every_feature() {
    let read = |file: &str| fs::read_to_string(root().join(file)).unwrap();
    let manifest: toml::Table = read("resilience-runtime/Cargo.toml").parse().unwrap();
    for file in ["README.md", "resilience-runtime/src/lib.rs"] {
        for feature in manifest["features"].as_table().unwrap().keys().filter(|feature| *feature != "default") {
            assert!(read(file).contains(&format!("| `{feature}` |")), "{file} lacks {feature}");
        }
    }
}
