//! The policies of either gRPC layer.

use std::fmt;
use std::sync::Arc;

use http::Request;
use http::request::Parts;

use crate::pipeline::Pipeline;
use crate::util::digest::Digest;

type Per = dyn Fn(&Parts) -> Digest + Send + Sync;

#[derive(Clone)]
pub(super) struct LayerPolicies {
    pub(super) pipeline: Pipeline,
    pub(super) per: Option<Arc<Per>>,
}

impl LayerPolicies {
    pub(super) fn named(name: &'static str) -> Self {
        Self { pipeline: Pipeline::named(name), per: None }
    }

    /// `request`, with its `per` value.
    pub(super) fn per_value<B>(&self, request: Request<B>) -> (Request<B>, Option<Digest>) {
        let Some(per) = &self.per else { return (request, None) };
        let (parts, body) = request.into_parts();
        let value = per(&parts);
        (Request::from_parts(parts, body), Some(value))
    }
}

impl fmt::Debug for LayerPolicies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerPolicies").field("pipeline", &self.pipeline).finish_non_exhaustive()
    }
}

/// The methods that both layers have.
macro_rules! setters {
    () => {
        setters! {
            /// Refuses calls while the breaker is open, and tells it the status of the others.
            circuit_breaker: CircuitBreaker,
            /// Bounds how often calls start.
            rate_limit: RateLimit,
            /// Bounds how many calls run at once. A stream keeps its permit until it ends or is dropped.
            bulkhead: Bulkhead,
        }

        /// Gives each value of `per` its own breaker, rate limit and bulkhead. The request's headers are its metadata,
        /// and its path is `/package.Service/Method`.
        pub fn per<V: std::hash::Hash>(
            mut self,
            per: impl Fn(&http::request::Parts) -> V + Send + Sync + 'static,
        ) -> Self {
            self.0.per = Some(std::sync::Arc::new(move |parts| crate::util::digest::Digest::of(&per(parts))));
            self
        }

        /// As [`per`](Self::per), for policies that are `shared`.
        #[cfg(feature = "idempotent")]
        pub fn per_key<V: crate::util::key::Key>(
            mut self,
            per: impl Fn(&http::request::Parts) -> V + Send + Sync + 'static,
        ) -> Self {
            self.0.per = Some(std::sync::Arc::new(move |parts| crate::util::digest::Digest::of_key(&per(parts))));
            self
        }
    };
    ($($(#[$doc:meta])* $name:ident: $Kind:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: crate::policy::$name::$Kind) -> Self {
            self.0.pipeline = self.0.pipeline.$name($name);
            self
        }
    )+};
}

pub(super) use setters;
