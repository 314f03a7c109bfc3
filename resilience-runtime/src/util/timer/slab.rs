//! A fixed slab of wakers, for the calls that share one timer.
//!
//! The timer starts a new round and then takes the wakers. A call registers its waker and then reads the round. So a
//! call is either woken, or sees that its round has ended.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::util::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::util::sync::{AtomicBool, AtomicU32, AtomicWaker};

/// How many slots a call tries before it sets a timer of its own.
const PROBES: usize = 4;

/// Waking it wakes every call on it, and starts a new round.
#[derive(Debug)]
pub(super) struct WakerSlab {
    round: AtomicU32,
    slots: Box<[WakerSlot]>,
}

#[derive(Debug, Default)]
struct WakerSlot {
    /// Set only by the slab's own thread, and cleared by whichever thread the call ends on.
    taken: AtomicBool,
    /// Stays until the round ends, so that a task's next call need not clone it again.
    waker: AtomicWaker,
}

/// One call's slot, for one round.
#[derive(Debug)]
pub(super) struct Registration {
    slab: Arc<WakerSlab>,
    slot: u16,
    round: u32,
}

impl WakerSlab {
    pub(super) fn new(slots: u16) -> Arc<Self> {
        Arc::new(Self { round: AtomicU32::new(0), slots: (0..slots).map(|_| WakerSlot::default()).collect() })
    }

    #[inline]
    pub(super) fn round(&self) -> u32 {
        self.round.load(Acquire)
    }

    /// Only one thread may call this. It looks from `cursor` on, and leaves that at the slot it took.
    #[inline]
    pub(super) fn take_slot(self: &Arc<Self>, cursor: &mut u16, round: u32) -> Option<Registration> {
        for _ in 0..PROBES {
            let taken = &self.slots[usize::from(*cursor)].taken;
            if !taken.load(Acquire) {
                taken.store(true, Relaxed);
                return Some(Registration { slab: Arc::clone(self), slot: *cursor, round });
            }
            *cursor = if usize::from(*cursor) + 1 == self.slots.len() { 0 } else { *cursor + 1 };
        }
        None
    }
}

impl Wake for WakerSlab {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.round.fetch_add(1, AcqRel);
        for slot in &self.slots {
            // In this order: whoever registered the waker had taken the slot by then.
            if let Some(waker) = slot.waker.take().filter(|_| slot.taken.load(Acquire)) {
                waker.wake();
            }
        }
    }
}

impl Registration {
    /// True if `waker` will be woken when the round ends. False if it has ended.
    #[inline]
    pub(super) fn wait(&self, waker: &Waker) -> bool {
        self.slab.slots[usize::from(self.slot)].waker.register(waker);
        self.slab.round() == self.round
    }
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        self.slab.slots[usize::from(self.slot)].taken.store(false, Release);
    }
}
