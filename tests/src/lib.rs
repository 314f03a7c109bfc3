//! What the tests share. The manual's code is compiled as this crate's doctests.

#![allow(clippy::must_use_candidate, clippy::missing_panics_doc, clippy::missing_errors_doc, reason = "test support")]

pub mod cutting_proxy;
mod faulty_store;
mod log;
pub mod own_redis;
mod recovery;
pub mod servers;
mod slow_store;

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/manual.rs"));

use std::time::Duration;

use resilience::store::MemoryStore;
pub use resilience::testing::StoreFault as Fault;
use resilience::{Class, Classify, Entered, ErrorKind, Registry};

pub use crate::faulty_store::FaultyStore;
pub use crate::log::{Log, Logged};
pub use crate::recovery::assert_recovers;
pub use crate::slow_store::{Health, SlowStore};

/// A fresh registry with a `MemoryStore`, entered on this thread.
pub fn isolated() -> Entered {
    Registry::builder().key_store(MemoryStore::new()).build().unwrap().enter()
}

/// So many milliseconds.
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// So many seconds.
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// An application's error type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppError {
    /// A policy ended the call.
    #[error(transparent)]
    Policy(#[from] resilience::Error),
    /// The dependency failed, and may do better next time.
    #[error("transient")]
    Transient,
    /// The dependency answered, with a no.
    #[error("rejected")]
    Rejected,
}

/// Only `Transient` has a class, so the other variants show what becomes of errors with none.
impl Classify for AppError {
    fn classify(&self) -> Class {
        if self.is_transient() { Class::TRANSIENT } else { Class::NONE }
    }
}

impl AppError {
    /// For `when`.
    pub fn is_transient(&self) -> bool {
        *self == Self::Transient
    }

    /// The policy's error. Panics on any other.
    #[track_caller]
    pub fn policy(&self) -> &resilience::Error {
        match self {
            Self::Policy(error) => error,
            other => panic!("expected a policy's error, and got {other:?}"),
        }
    }
}

/// The kind of the policy's error that `result` holds, if it holds one.
pub fn kind_of<T>(result: &Result<T, AppError>) -> Option<ErrorKind> {
    match result {
        Err(AppError::Policy(error)) => Some(error.kind()),
        _ => None,
    }
}
