//! The primitives of our own concurrent code. `scripts/model-check` swaps them for loom's.

#[cfg(all(test, resilience_model))]
pub(crate) mod model;

pub(crate) use std::sync::atomic::Ordering;

#[cfg(not(all(test, resilience_model)))]
pub(crate) use {
    atomic_waker::AtomicWaker,
    parking_lot::Mutex,
    std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize},
    tokio::sync::oneshot,
};
#[cfg(all(test, resilience_model))]
pub(crate) use {
    loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize},
    model::{AtomicWaker, Mutex, oneshot},
};
