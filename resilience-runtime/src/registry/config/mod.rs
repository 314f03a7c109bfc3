//! Settings from a TOML file, from the application's own configuration, and from the environment.

mod env;
mod file;
mod option;
mod tree;

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

use self::tree::Node;
use crate::settings::Assignment;
use crate::table::PolicyKind;

/// Named policies' options, as a part of an application's own configuration.
///
/// It has the form of the configuration file: a table for each kind of policy, in it one for each
/// name, and in that the options. Deserializing checks the options and their values, and the registry
/// checks the names.
///
/// ```
/// use resilience::{PolicyKind, Registry, Settings};
///
/// let settings: Settings = toml::from_str("retry.stock.attempts = 5")?;
/// let registry = Registry::builder().declare(PolicyKind::Retry, "stock").settings(settings).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings(Vec<Assignment>);

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut found = Found::default();
        Node::<String>::deserialize(deserializer)?.read(&|_| None, &mut found);
        if found.problems.is_empty() {
            Ok(Self(found.assignments))
        } else {
            Err(de::Error::custom(found.problems.join("\n")))
        }
    }
}

/// A place that is read at start-up and at each reload.
#[derive(Clone, Debug)]
pub(crate) enum Input {
    File(PathBuf),
    Settings(Settings),
    /// The process's variables, or these.
    Env(Option<Vec<(String, String)>>),
}

#[derive(Debug, Default)]
pub(crate) struct Found {
    pub(crate) assignments: Vec<Assignment>,
    pub(crate) problems: Vec<String>,
    pub(crate) empty_files: Vec<String>,
}

/// `names` gives the names that the program has for a kind of policy.
pub(crate) fn read(inputs: &[Input], names: &dyn Fn(PolicyKind) -> Vec<String>) -> Found {
    let mut found = Found::default();
    for input in inputs {
        match input {
            Input::File(path) => file::read(path, &mut found),
            Input::Settings(settings) => found.assignments.extend_from_slice(&settings.0),
            Input::Env(Some(variables)) => env::read(variables.iter().cloned(), names, &mut found),
            Input::Env(None) => {
                let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
                env::read(std::env::vars_os().map(|(name, value)| (text(name), text(value))), names, &mut found);
            }
        }
    }
    found
}

impl Found {
    fn report(&mut self, origin: Option<&str>, problem: &str) {
        self.problems.push(origin.map_or_else(|| problem.to_owned(), |origin| format!("{origin}: {problem}")));
    }
}
