//! Keeps the largest folders free of circles of imports, among their files and sub-folders at any depth.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::manual::layers::files_in;
use crate::manual::root;

/// The statements of a file, without its comments and its tests.
fn statements(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines: Vec<_> = code.lines().map(str::trim).filter(|line| !line.starts_with(['/', '#'])).collect();
    lines.join(" ").split(';').map(|statement| statement.trim().to_owned()).collect()
}

/// The paths in a statement. `a::{b, c}` gives `a::b` and `a::c`.
fn paths(statement: &str) -> Vec<String> {
    let (mut paths, mut prefixes) = (Vec::new(), vec![String::new()]);
    for piece in statement.split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c)) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let path = format!("{}{word}", prefixes.last().unwrap());
        if piece.ends_with("::{") {
            prefixes.push(path);
        } else if !word.is_empty() {
            paths.push(path);
        }
        if piece.ends_with('}') && prefixes.len() > 1 {
            prefixes.pop();
        }
    }
    paths
}

fn is_reexport(statement: &str) -> bool {
    statement.starts_with("pub") && statement.split(' ').nth(1) == Some("use")
}

fn file_of(module: &Path) -> Option<PathBuf> {
    [module.with_extension("rs"), module.join("mod.rs")].into_iter().find(|file| file.is_file())
}

/// The file that defines what `path` names in `file`, past any re-exports. `None` for a name that was imported.
fn definition(file: &Path, path: &str) -> Option<PathBuf> {
    let mut module = if file.ends_with("mod.rs") { file.parent()?.to_owned() } else { file.with_extension("") };
    let mut found = None;
    for name in path.split("::").filter(|_| path.contains("::")) {
        match name {
            "crate" => module = root().join("resilience-runtime/src"),
            "super" => module = module.parent()?.to_owned(),
            "self" => {}
            _ if file_of(&module.join(name)).is_some() => module.push(name),
            _ => {
                let found: PathBuf = found?;
                let statements = statements(&found);
                let mut exported = statements.iter().filter(|it| is_reexport(it)).flat_map(|it| paths(it));
                let original = exported.find(|path| path.ends_with(&format!("::{name}")));
                return original.map_or(Some(found.clone()), |path| definition(&found, &path));
            }
        }
        found = file_of(&module);
    }
    found
}

/// Each import within `folder`, between the two entries of the deepest folder that has both of its ends.
fn imports(folder: &str) -> BTreeSet<(PathBuf, PathBuf)> {
    let (folder, mut imports) = (root().join("resilience-runtime/src").join(folder), BTreeSet::new());
    for file in files_in(&folder).iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
        let named = statements(file).into_iter().filter(|it| !is_reexport(it)).flat_map(|it| paths(&it));
        for target in named.filter_map(|path| definition(file, &path)).filter(|target| target != file) {
            let (Ok(from), Ok(to)) = (file.strip_prefix(&folder), target.strip_prefix(&folder)) else { continue };
            let depth = from.iter().zip(to).take_while(|(from, to)| from == to).count() + 1;
            imports.insert((from.iter().take(depth).collect(), to.iter().take(depth).collect()));
        }
    }
    imports
}

/// What is left once every import that begins or ends a chain is taken away.
fn in_circles(mut imports: BTreeSet<(PathBuf, PathBuf)>) -> BTreeSet<(PathBuf, PathBuf)> {
    loop {
        let all = imports.clone();
        imports.retain(|(from, to)| all.iter().any(|it| it.1 == *from) && all.iter().any(|it| it.0 == *to));
        if imports == all {
            return imports;
        }
    }
}

#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    for folder in ["idempotency", "backend/sql"] {
        assert_eq!(in_circles(imports(folder)), BTreeSet::new(), "in {folder}");
    }
}

#[test]
fn one_import_more_would_show_as_a_circle() {
    for (low, high) in [("policy.rs", "inspect"), ("encoding/strict.rs", "encoding/outcome_types.rs")] {
        let mut imports = imports("idempotency");
        imports.insert((low.into(), high.into()));
        assert!(in_circles(imports).contains(&(low.into(), high.into())), "{low}");
    }
}
