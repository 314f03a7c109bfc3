//! `RESILIENCE__KIND__NAME__OPTION=value`.

use std::collections::HashMap;

use super::Found;
use super::option::{check_length, kind_named, set};
use crate::registry::any_policy::empty_layer;
use crate::settings::{Assignment, Source};
use crate::table::PolicyKind;

const FORM: &str = "write `RESILIENCE__KIND__NAME__OPTION`, with two underscores between the parts";

pub(super) fn read(
    variables: impl Iterator<Item = (String, String)>,
    names: &dyn Fn(PolicyKind) -> Vec<String>,
    found: &mut Found,
) {
    let mut spellings = HashMap::new();
    for (variable, value) in variables {
        let lower = variable.to_lowercase();
        let assignment = match lower.strip_prefix("resilience__") {
            Some(parts) => assignment(parts, &value, |kind, name| {
                resolve(spellings.entry(kind).or_insert_with(|| by_spelling(names(kind))), name)
            }),
            None if is_near_miss(&lower) => Err(FORM.to_owned()),
            None => continue,
        };
        match assignment {
            Ok(assignment) => found.assignments.push(Assignment { origin: Some(variable), ..assignment }),
            Err(problem) => found.report(Some(&variable), &problem),
        }
    }
}

fn assignment(
    parts: &str,
    value: &str,
    resolve: impl FnOnce(PolicyKind, &str) -> Result<String, String>,
) -> Result<Assignment, String> {
    let (kind, rest) = parts.split_once("__").ok_or(FORM)?;
    let (name, option) = rest.rsplit_once("__").ok_or(FORM)?;
    let kind = kind_named(kind)?;
    check_length(name)?;
    let (name, mut layer) = (resolve(kind, name)?, empty_layer(kind));
    set(&mut layer, &name, option, Some(value))?;
    Ok(Assignment { name, layer, source: Source::Env, origin: None })
}

/// A variable has no case and no punctuation, so `EU_PAYMENTS` stands for `eu-payments`.
fn spelling(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_")
}

fn by_spelling(names: Vec<String>) -> HashMap<String, Vec<String>> {
    let mut spellings = HashMap::<_, Vec<_>>::new();
    for name in names {
        spellings.entry(spelling(&name)).or_default().push(name);
    }
    spellings
}

/// A name that the program does not have is left for the registry to report.
fn resolve(spellings: &HashMap<String, Vec<String>>, written: &str) -> Result<String, String> {
    match spellings.get(&spelling(written)).map(Vec::as_slice) {
        Some([name]) => Ok(name.clone()),
        Some(names) => Err(format!("this could mean any of {names:?}: set it in a file, or rename one")),
        None => Ok(written.to_owned()),
    }
}

/// Whether a variable that is not ours names a kind and one of its options, as ours do.
fn is_near_miss(variable: &str) -> bool {
    let Some(rest) = variable.strip_prefix("resilience_") else { return false };
    let has_option = |kind| empty_layer(kind).table.rows.iter().any(|row| rest.ends_with(row.name));
    PolicyKind::ALL.iter().copied().filter(|kind| rest.starts_with(kind.as_str())).any(has_option)
}
