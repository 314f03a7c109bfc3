//! One written option, checked against its policy's table.

use crate::registry::any_policy::empty_layer;
use crate::settings::Layer;
use crate::table::PolicyKind;
use crate::util::spelling::nearest;

/// Options of the attributes that are code, or that say which policy is meant.
const ATTRIBUTE_ONLY: [&str; 9] =
    ["name", "on", "when", "when_ok", "per", "priority", "retry_after", "on_unknown", "store"];

/// The search for what a word meant takes over a hundred bytes of memory for each of its own.
const MAX_WORD: usize = 1024;

/// For a kind, a name or an option.
pub(super) fn check_length(word: &str) -> Result<(), String> {
    if word.len() > MAX_WORD { Err(format!("a key is longer than {MAX_WORD} bytes")) } else { Ok(()) }
}

pub(super) fn kind_named(written: &str) -> Result<PolicyKind, String> {
    check_length(written)?;
    let kind = PolicyKind::ALL.iter().copied().find(|kind| kind.as_str() == written);
    let names = PolicyKind::ALL.iter().map(|kind| kind.as_str());
    kind.ok_or_else(|| format!("{written:?} is not a kind of policy: {}", suggest(written, names)))
}

/// Sets `option` in `layer`, which is for the policy `name`.
pub(super) fn set(layer: &mut Layer, name: &str, option: &str, text: Option<&str>) -> Result<(), String> {
    check_length(option)?;
    let (kind, rows) = (layer.kind(), layer.table.rows);
    let policy = format!("{kind} `{}`", name.escape_debug());
    let Some(index) = rows.iter().position(|row| row.name == option) else {
        if ATTRIBUTE_ONLY.contains(&option) {
            return Err(format!("{policy}: `{option}` can be set only in an attribute"));
        }
        return Err(format!(
            "{policy} has no setting {option:?}: {}",
            suggest(option, rows.iter().map(|row| row.name))
        ));
    };
    if layer.sets(option) {
        return Err(format!("{policy}: `{option}` is set twice"));
    }
    let text = text.ok_or_else(|| format!("{policy}: `{option}` takes one number or string"))?;
    let value = (rows[index].read)(text.trim());
    let mut alone = empty_layer(kind);
    alone.values[index] = Some(value.map_err(|form| format!("{policy}: `{option}` must be {form}, not {text:?}"))?);
    if let Some(problem) = alone.range_problems(name).pop() {
        return Err(format!("{problem}, not {text:?}"));
    }
    layer.overlay(&alone);
    Ok(())
}

fn suggest(written: &str, choices: impl Iterator<Item = &'static str> + Clone) -> String {
    match nearest(written, choices.clone()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None => format!("the choices are `{}`", choices.collect::<Vec<_>>().join("`, `")),
    }
}
