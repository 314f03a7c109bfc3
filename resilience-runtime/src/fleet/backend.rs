//! The three things that a fleet can do. Each is atomic, concerns one key, and goes by the fleet's own clock.

use std::fmt;
use std::time::Duration;

use futures_core::future::BoxFuture;

use super::clock::Micros;
use super::debit::{Debit, Debited};
use super::leases::{Holding, Lease};

/// After this a request counts as failed, and its connection is replaced. Calls have stopped waiting long before.
pub(super) const ANSWER_WAIT: Duration = Duration::from_secs(3);

/// The fleet's time with its reply, or why there is none. A request that failed may still have run.
pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<(Micros, T), Failure>>;

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) trait Backend: fmt::Debug + Send + Sync {
    fn debit<'a>(&'a self, key: &'a str, debit: &'a Debit) -> Answer<'a, Debited>;

    /// Replies with all that is held afterwards.
    fn lease<'a>(&'a self, key: &'a str, lease: &'a Lease) -> Answer<'a, Vec<Holding>>;

    /// Replies with the record as it is afterwards.
    fn swap<'a>(&'a self, key: &'a str, swap: &'a Swap) -> Answer<'a, Vec<u8>>;
}

/// Replaces a record if it is still `expected`. An absent record is empty, and equal values only read.
#[derive(Debug)]
pub(crate) struct Swap {
    pub(crate) expected: Vec<u8>,
    pub(crate) new: Vec<u8>,
    pub(crate) keep_for: Duration,
}

pub(crate) trait Request: Send + Sync {
    type Reply: Send;

    fn send<'a>(&'a self, backend: &'a dyn Backend, key: &'a str) -> Answer<'a, Self::Reply>;
}

macro_rules! requests {
    ($($Request:ident: $method:ident -> $Reply:ty),*) => {$(
        impl Request for $Request {
            type Reply = $Reply;

            fn send<'a>(&'a self, backend: &'a dyn Backend, key: &'a str) -> Answer<'a, $Reply> {
                backend.$method(key, self)
            }
        }
    )*};
}

requests!(Debit: debit -> Debited, Lease: lease -> Vec<Holding>, Swap: swap -> Vec<u8>);
