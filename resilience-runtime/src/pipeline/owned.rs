//! A bulkhead's permit for work that no one future spans.

use super::call::Call;
use super::held::Held;
use crate::error::{Error, On};
use crate::policy::bulkhead::Bulkhead;

/// A place in a bulkhead, from [`Bulkhead::acquire`]. Dropping it gives the place back.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sockets = resilience::Bulkhead::new("sockets", |b| b.limit(1))?;
/// let permit = sockets.acquire().await?;
/// assert!(sockets.acquire().await.is_err());
/// drop(permit);
/// assert!(sockets.acquire().await.is_ok());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "the permit goes back as soon as it is dropped"]
pub struct BulkheadPermit {
    _held: Box<Held>,
}

impl Bulkhead {
    /// Waits for a permit as [`call`](Self::call) does, and hands it over. It can go to another task or thread.
    ///
    /// # Errors
    /// `Overloaded`, or `Timeout` at a client's deadline.
    ///
    /// # Cancellation
    /// Dropping this gives up the place in the queue.
    pub async fn acquire(&self) -> Result<BulkheadPermit, Error> {
        let mut attempt = Call::through(self, On::NOTHING).attempt();
        attempt.admit_early().await?;
        Ok(BulkheadPermit { _held: Box::new(attempt.hold().until_dropped()) })
    }
}
