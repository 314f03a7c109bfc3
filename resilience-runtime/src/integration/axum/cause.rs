//! Finds a policy's error among the causes of another.

use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use crate::error::Error;

/// A chain of causes can be a circle.
const MOST_CAUSES: usize = 100;

pub(super) fn policy_error_in(error: &(dyn StdError + 'static)) -> Option<Error> {
    let mut causes = std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
        // Its `source` skips what it wraps, as that of a pointer does.
        Some(error) => Some(error.get_ref()?),
        None => cause.source(),
    })
    .take(MOST_CAUSES);
    let found = causes.find_map(|cause| {
        let boxed = || cause.downcast_ref::<Box<Error>>().map(AsRef::as_ref);
        let shared = || cause.downcast_ref::<Arc<Error>>().map(AsRef::as_ref);
        cause.downcast_ref::<Error>().or_else(boxed).or_else(shared)
    });
    found.cloned()
}
