//! Why an attempt left its operation without an outcome.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::Class;

/// Why an operation's outcome is unknown, or why its undo failed. It is stored in the record.
///
/// ```
/// use resilience::UnknownCause;
///
/// fn provider_answered(cause: &UnknownCause) -> bool {
///     matches!(cause, UnknownCause::Error { .. })
/// }
/// assert_eq!(UnknownCause::LostLease.as_str(), "lost_lease");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UnknownCause {
    /// A time limit or a deadline stopped the body.
    Timeout,
    /// The body, a step or an undo gave an error.
    #[non_exhaustive]
    Error {
        /// The error's kind and `no_effect`. It is [`Class::NONE`] for an error that has no class.
        #[serde(with = "stored_class")]
        class: Class,
        /// What the error displayed, up to 1,000 bytes. It is there only with `report_error`.
        text: Option<String>,
    },
    /// The body panicked.
    Panic,
    /// The call or the step was dropped, as when its client disconnects.
    Cancelled,
    /// The owner crashed, stalled or could not reach the store, and its lease ran out.
    LostLease,
    /// A transaction ended under its body, or its commit got no answer.
    TransactionInDoubt,
    /// A saga has to undo a step that its rerun did not reach, so it has no undo for that step.
    UndoMissing,
    /// The body reached a new step before one that an earlier attempt ran, as after a deploy that renames a step.
    #[non_exhaustive]
    StepsChanged {
        /// The label of the step that ran, and that the body did not reach.
        missing: String,
        /// The label of the step that was not let start.
        new: String,
    },
    /// The body gave an outcome although its saga had neither finished nor been undone.
    SagaAbandoned,
    /// The record is from a release that stored no cause.
    #[default]
    NotRecorded,
}

impl UnknownCause {
    const MAX_TEXT_BYTES: usize = 1000;

    pub(crate) fn error(class: Class, text: Option<String>) -> Self {
        let capped = |mut text: String| {
            let end = (0..=Self::MAX_TEXT_BYTES).rfind(|end| text.is_char_boundary(*end));
            text.truncate(end.unwrap_or_default());
            text
        };
        Self::Error { class: class.with_retry_after(None), text: text.map(capped) }
    }

    /// The variant's name in snake case, such as `lost_lease`.
    #[must_use]
    pub const fn as_str(&self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Error { .. } => "error",
            Self::Panic => "panic",
            Self::Cancelled => "cancelled",
            Self::LostLease => "lost_lease",
            Self::TransactionInDoubt => "transaction_in_doubt",
            Self::UndoMissing => "undo_missing",
            Self::StepsChanged { .. } => "steps_changed",
            Self::SagaAbandoned => "saga_abandoned",
            Self::NotRecorded => "not_recorded",
        }
    }
}

/// As `timeout` or `error (transient): connection reset`.
impl fmt::Display for UnknownCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())?;
        if let Self::StepsChanged { missing, new } = self {
            return write!(f, ": the body reached the new step {new:?} before {missing:?}");
        }
        let Self::Error { class, text } = self else { return Ok(()) };
        let effect = if class.no_effect() { ", no_effect" } else { "" };
        write!(f, " ({}{effect})", stored_class::name(*class))?;
        text.iter().try_for_each(|text| write!(f, ": {text}"))
    }
}

/// By name, so that stored records do not depend on how a `Class` is packed.
mod stored_class {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::error::Class;

    const NAMES: [(Class, &str); 5] = [
        (Class::TRANSIENT, "transient"),
        (Class::THROTTLED, "throttled"),
        (Class::CONFLICT, "conflict"),
        (Class::PERMANENT, "permanent"),
        (Class::REFUSED, "refused"),
    ];

    pub(super) fn name(class: Class) -> &'static str {
        NAMES.iter().find(|(named, _)| named.kind() == class.kind()).map_or("unclassified", |(_, name)| name)
    }

    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    pub(super) fn serialize<S: Serializer>(class: &Class, serializer: S) -> Result<S::Ok, S::Error> {
        (name(*class), class.no_effect()).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Class, D::Error> {
        let (stored, no_effect) = <(String, bool)>::deserialize(deserializer)?;
        let class = NAMES.iter().find(|(_, name)| *name == stored).map_or(Class::NONE, |(class, _)| *class);
        Ok(class.with_no_effect(no_effect))
    }
}
