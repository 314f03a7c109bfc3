//! The classes of deadpool's errors. Each driver registers those of its own pool.

use deadpool::managed::PoolError;

use crate::error::{Class, Classify};

impl<E: Classify> Classify for PoolError<E> {
    fn classify(&self) -> Class {
        match self {
            Self::Timeout(_) => Class::TRANSIENT.with_no_effect(true),
            Self::Backend(error) => error.classify(),
            Self::Closed | Self::PostCreateHook(_) => Class::TRANSIENT,
            Self::NoRuntimeSpecified => Class::PERMANENT,
        }
    }
}
