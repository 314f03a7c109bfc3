//! What a snapshot says of an idempotent function.

use super::inspect::UnfinishedCount;

/// An idempotent function's state.
///
/// ```
/// use resilience::{Registry, status::Status};
///
/// async fn warn_of_unknown_outcomes(registry: &Registry) {
///     for policy in registry.snapshot_with_stores().await.policies {
///         if let Some(Status::Idempotent(status)) = policy.status
///             && let Some(unknown @ 1..) = status.unknown_records
///         {
///             eprintln!("{} has {unknown} records to resolve", policy.name);
///         }
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct IdempotentStatus {
    /// Duplicates that wait in this process.
    pub waiting: usize,
    /// Recordings and detached calls that go on in the background.
    pub background: usize,
    /// The states that have unfinished operations, the most urgent first.
    pub unfinished: Vec<UnfinishedCount>,
    /// The records whose outcome is unknown. `None` if they were not counted, and then `unfinished` may lack any.
    pub unknown_records: Option<usize>,
    /// Whether there may be more: a store had over 10,000 unfinished records, or was too slow, or held one that
    /// cannot be read.
    pub partly_counted: bool,
    /// Whether the store was asked and did not answer.
    pub store_failed: bool,
}
