//! What a sweep says when a case goes wrong.

use std::fmt;

/// A longer story loses its middle.
const MOST_LINES: usize = 40;

/// What went wrong in a [`Sweep`](super::Sweep), as a short story. `Debug` prints the same, so that `unwrap` shows it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// use resilience::testing::Sweep;
///
/// let violation = Sweep::new(|effects| effects.apply("mail")).run().await.unwrap_err();
/// assert!(violation.to_string().starts_with("\"mail\" happened twice."));
/// # }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Violation {
    problem: String,
    remedy: &'static str,
    pub(super) story: Vec<String>,
    pub(super) case: String,
}

impl Violation {
    pub(super) fn new(problem: impl Into<String>, remedy: &'static str) -> Self {
        Self { problem: problem.into(), remedy, story: Vec::new(), case: String::new() }
    }

    /// The case's name, for [`Sweep::only`](super::Sweep::only). `None` if it took no fault to go wrong.
    #[must_use]
    pub fn case(&self) -> Option<&str> {
        Some(self.case.as_str()).filter(|case| !case.is_empty())
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}.", self.problem)?;
        let left_out = MOST_LINES / 2..self.story.len().saturating_sub(MOST_LINES / 2);
        for (index, line) in self.story.iter().enumerate() {
            if !left_out.contains(&index) {
                writeln!(f, "{line}")?;
            } else if index == left_out.start {
                writeln!(f, "        ({} more lines)", left_out.len())?;
            }
        }
        write!(f, "What to change: {}", self.remedy.replace(". ", ".\n    "))?;
        self.case().map_or(Ok(()), |case| write!(f, "\nTo run this case alone, add `.only({case:?})` to the sweep."))
    }
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Violation {}
