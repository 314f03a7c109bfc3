//! Which probes the code that is being polled runs inside of.

use std::cell::RefCell;

/// A breaker's address and epoch.
pub(super) type ProbeId = (usize, u64);

thread_local! {
    /// Gone for a call that another thread-local's destructor makes.
    static PROBES: RefCell<Vec<ProbeId>> = const { RefCell::new(Vec::new()) };
}

/// Holds for one poll of a probe's body.
pub(crate) struct Probing(());

impl Probing {
    pub(super) fn enter(probe: ProbeId) -> Self {
        let _ = PROBES.try_with(|probes| probes.borrow_mut().push(probe));
        Self(())
    }

    pub(super) fn is_inside(probe: ProbeId) -> bool {
        PROBES.try_with(|probes| probes.borrow().contains(&probe)).unwrap_or(false)
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        let _ = PROBES.try_with(|probes| probes.borrow_mut().pop());
    }
}
