//! What a snapshot says of an idempotent function.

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
    /// The store's records whose outcome is unknown. `None` if it was not asked.
    pub unknown_records: Option<usize>,
    /// Whether there may be more: only a store's first 10,000 unfinished records are looked at.
    pub partly_counted: bool,
    /// Whether the store was asked and did not answer.
    pub store_failed: bool,
}
