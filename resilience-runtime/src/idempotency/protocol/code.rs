//! What is known of the code that names an operation's steps.
//!
//! The attribute reads the steps in its function's body. It cannot read those of a helper or of the plain type, nor a
//! label that comes from elsewhere. Such code is known to be unchanged only within one build of the program.

use std::fs::File;
use std::io::{self, Read};
use std::panic::Location;
use std::sync::LazyLock;

use crate::backend::key_store::Version;
use crate::util::canonical::hash_lists;

/// Where a step is called. `None` for one in the body that the attribute has read.
pub(crate) type StepSite = Option<&'static Location<'static>>;

/// What the attribute has read of a body.
#[derive(Debug)]
pub struct Code {
    /// Of the body's tokens.
    pub digest: u64,
    /// One for each step in the body.
    pub labels: &'static [LabelPattern],
    /// Whether a label can change while the body stays the same.
    pub has_outside_labels: bool,
    /// Whether the body can reach a step while another waits, as in `join!`.
    pub is_concurrent: bool,
}

/// The labels that one step in a body can have, and when it is reached.
#[derive(Debug)]
pub struct LabelPattern {
    /// The whole of a literal, or the text before the computed part.
    pub prefix: &'static str,
    /// The text after the computed part. `None` for a literal.
    pub suffix: Option<&'static str>,
    /// Whether a body that succeeds may have passed it by, as in an `if` or a loop.
    pub is_conditional: bool,
    /// Whether it runs for each of many items, whose order may differ between attempts.
    pub repeats: bool,
}

impl Code {
    pub(crate) const UNREAD: Self = Self { digest: 0, labels: &[], has_outside_labels: true, is_concurrent: true };

    /// Equal only for code that names its steps alike.
    pub(super) fn version(&self) -> u64 {
        static BUILD: LazyLock<u64> = LazyLock::new(|| build_id().unwrap_or_else(|_| digest([&Version::fresh().0])));
        if self.has_outside_labels { self.digest ^ *BUILD } else { self.digest }
    }

    pub(super) fn has_literal(&self, label: &str) -> bool {
        self.labels.iter().any(|pattern| pattern.suffix.is_none() && pattern.matches(label))
    }

    /// The steps that can have `label`. One that has it as a literal rules out those that compute theirs.
    pub(super) fn patterns_of(&self, label: &str) -> impl Iterator<Item = &LabelPattern> {
        let is_literal = self.has_literal(label);
        self.labels.iter().filter(move |pattern| pattern.suffix.is_none() == is_literal && pattern.matches(label))
    }
}

impl LabelPattern {
    pub(super) fn matches(&self, label: &str) -> bool {
        let rest = label.strip_prefix(self.prefix);
        rest.is_some_and(|rest| self.suffix.map_or(rest.is_empty(), |suffix| rest.ends_with(suffix)))
    }

    pub(super) fn has_text(&self) -> bool {
        !self.prefix.is_empty() || self.suffix != Some("")
    }
}

pub(super) fn site_id(site: &Location<'_>) -> u64 {
    digest([site.file().as_bytes(), &site.line().to_be_bytes(), &site.column().to_be_bytes()])
}

/// A digest of the executable's headers, where linkers put an id of the build. An ELF file may lack that id, and its
/// time of writing then stands in for it.
///
/// No id of our own can take its place. One that a macro made would stay the same when a helper in another crate
/// changes, and the plain type has no macro. One for each process would send unchanged code to a person after a crash.
fn build_id() -> io::Result<u64> {
    const HEADER_BYTES: u64 = 16 * 1024;
    const GNU_BUILD_ID_NOTE: &[u8] = b"\x03\0\0\0GNU\0";

    let file = File::open(std::env::current_exe()?)?;
    let (metadata, mut headers) = (file.metadata()?, Vec::new());
    file.take(HEADER_BYTES).read_to_end(&mut headers)?;
    let has_note = headers.windows(GNU_BUILD_ID_NOTE.len()).any(|bytes| bytes == GNU_BUILD_ID_NOTE);
    let written = if has_note || !headers.starts_with(b"\x7fELF") { None } else { Some(metadata.modified()?) };
    Ok(digest([&headers, &metadata.len().to_be_bytes(), format!("{written:?}").as_bytes()]))
}

fn digest<const N: usize>(parts: [&[u8]; N]) -> u64 {
    let hash = hash_lists([parts]);
    u64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}
