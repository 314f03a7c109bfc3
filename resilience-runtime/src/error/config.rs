//! The error for invalid settings.

use std::fmt;

/// Everything that is wrong with a set of settings.
///
/// ```
/// let error = resilience::Bulkhead::new("reports", |b| b.limit(0)).unwrap_err();
/// assert_eq!(error.problems(), ["bulkhead `reports`: `limit` must be from 1 to 1000000"]);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError {
    problems: Vec<String>,
}

impl ConfigError {
    /// `Ok` if there are no problems.
    pub(crate) fn check(mut problems: Vec<String>) -> Result<(), Self> {
        problems.sort_by_cached_key(|problem| (place_of(problem), problem.clone()));
        problems.dedup();
        if problems.is_empty() { Ok(()) } else { Err(Self { problems }) }
    }

    pub(crate) fn one(problem: String) -> Self {
        Self { problems: vec![problem] }
    }

    /// One sentence for each problem.
    #[must_use]
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// The file and line that a problem starts with, so that line 9 sorts before line 10.
fn place_of(problem: &str) -> Option<(String, usize)> {
    let (file, line) = problem.split_once(": ")?.0.rsplit_once(':')?;
    Some((file.to_owned(), line.parse().ok()?))
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("invalid resilience settings:")?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n  - {problem}"))
    }
}

/// As `Display`, because `main` and `unwrap` print errors this way.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}
