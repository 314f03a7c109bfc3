//! Which probes the code that is being polled runs inside of.

use std::cell::RefCell;

/// A breaker's address and epoch.
pub(super) type ProbeId = (usize, u64);

thread_local! {
    static PROBES: RefCell<Vec<ProbeId>> = const { RefCell::new(Vec::new()) };
}

/// Holds for one poll of a probe's body.
pub(crate) struct Probing(());

impl Probing {
    pub(super) fn enter(probe: ProbeId) -> Self {
        PROBES.with_borrow_mut(|probes| probes.push(probe));
        Self(())
    }

    pub(super) fn is_inside(probe: ProbeId) -> bool {
        PROBES.with_borrow(|probes| probes.contains(&probe))
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        PROBES.with_borrow_mut(Vec::pop);
    }
}
