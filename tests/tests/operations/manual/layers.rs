//! Keeps the runtime's imports as `docs/project/architecture.md` draws them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::manual::root;

/// From the top down.
fn documented() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/project/architecture.md")).unwrap();
    let rows = page.split_once("| Layer | Job |").unwrap().1.lines().skip(2);
    let cells = rows.take_while(|row| row.starts_with('|')).map(|row| row.split('|').nth(1).unwrap());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

pub(super) fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Each module, with each word that follows `crate::` in its code.
fn imports() -> BTreeSet<(String, String)> {
    let source = root().join("resilience-runtime/src");
    let mut imports = BTreeSet::new();
    for file in files_in(&source).into_iter().filter(|file| !file.ends_with("lib.rs")) {
        let top = Path::new(file.strip_prefix(&source).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().display().to_string();
        imports.insert((module.clone(), module.clone()));
        let text = fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for path in line.split("crate::").skip(1).filter(|path| !path.starts_with("__resilience")) {
                let name = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                // A path from the policy table has no name here. The others are at the root, for users' code to name.
                if !["", "status", "__private", "register_class"].contains(&name) {
                    imports.insert((module.clone(), name.to_owned()));
                }
            }
        }
    }
    imports
}

#[test]
fn a_module_imports_only_those_listed_after_it() {
    let (order, imports) = (documented(), imports());
    let place = |module: &String| order.iter().position(|listed| listed == module);
    let upward: Vec<_> = imports.iter().filter(|(from, to)| place(from).is_none() || place(to) < place(from)).collect();
    assert!(upward.is_empty(), "{upward:?}");
    assert!(order.iter().all(|module| imports.contains(&(module.clone(), module.clone()))), "{order:?}");
}
