//! The layer, which holds the policies and the hooks.

use std::marker::PhantomData;
use std::sync::Arc;

use tower_layer::Layer;

use super::hooks::{AsError, Fixed};
use super::service::PolicyService;
use crate::pipeline::Pipeline;
use crate::policy::bulkhead::Bulkhead;
use crate::policy::circuit_breaker::CircuitBreaker;
use crate::policy::rate_limit::RateLimit;
use crate::policy::timeout::Timeout;

/// Passes each request through a timeout, a breaker, a rate limit and a bulkhead, in that order,
/// whichever order they are given in.
///
/// Policies from [`Registry::bulkhead`](crate::Registry::bulkhead) and its siblings are the instances
/// that attributes of that name use. All the services that one layer makes share them.
///
/// ```
/// use std::time::Duration;
/// use resilience::{Bulkhead, Timeout, tower::PolicyLayer};
///
/// let layer = PolicyLayer::new()
///     .timeout(Timeout::new("api", |options| options.limit(Duration::from_secs(2)))?)
///     .bulkhead(Bulkhead::new("api", |options| options.limit(64))?);
/// # Ok::<(), resilience::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct PolicyLayer<When = Fixed, WhenOk = Fixed, Refuse = AsError> {
    pub(super) pipeline: Pipeline,
    pub(super) when: When,
    pub(super) when_ok: WhenOk,
    refuse: PhantomData<fn() -> Refuse>,
}

impl PolicyLayer {
    /// A layer with no policies yet, for any service. Errors are boxed, and every error of the
    /// service counts as a failure.
    pub fn new() -> Self {
        Self { pipeline: Pipeline::named("tower"), when: Fixed(true), when_ok: Fixed(false), refuse: PhantomData }
    }
}

impl Default for PolicyLayer {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(feature = "axum")]
impl PolicyLayer<Fixed, super::ServerErrors, super::AsResponse> {
    /// A layer with no policies yet, for an axum `Router`. A policy's error becomes a problem+json
    /// response, and the handlers' 5xx responses count as failures.
    pub fn for_axum() -> Self {
        let PolicyLayer { pipeline, when, .. } = PolicyLayer::new();
        Self { pipeline, when, when_ok: super::ServerErrors, refuse: PhantomData }
    }
}

impl<When, WhenOk, Refuse> PolicyLayer<When, WhenOk, Refuse> {
    /// Bounds the waits and the service's future. Annotated calls inside inherit the deadline.
    pub fn timeout(self, timeout: Timeout) -> Self {
        Self { pipeline: self.pipeline.timeout(timeout), ..self }
    }

    /// Refuses requests while `breaker` is open, and tells it how the others went.
    pub fn circuit_breaker(self, breaker: CircuitBreaker) -> Self {
        Self { pipeline: self.pipeline.circuit_breaker(breaker), ..self }
    }

    /// Bounds how often requests start.
    pub fn rate_limit(self, rate_limit: RateLimit) -> Self {
        Self { pipeline: self.pipeline.rate_limit(rate_limit), ..self }
    }

    /// Bounds how many requests run at once. A permit is held until the service's future ends.
    pub fn bulkhead(self, bulkhead: Bulkhead) -> Self {
        Self { pipeline: self.pipeline.bulkhead(bulkhead), ..self }
    }

    /// Which of the service's errors count against the breaker: [`ByClass`](crate::ByClass), [`ByCause`](crate::ByCause)
    /// or a `Fn(&Error) -> bool`.
    pub fn when<P>(self, when: P) -> PolicyLayer<P, WhenOk, Refuse> {
        PolicyLayer { pipeline: self.pipeline, when, when_ok: self.when_ok, refuse: PhantomData }
    }

    /// Which responses count against the breaker: [`ByClass`](crate::ByClass), [`ServerErrors`](super::ServerErrors) or a
    /// `Fn(&Response) -> bool`. They still reach the caller unchanged.
    pub fn when_ok<P>(self, when_ok: P) -> PolicyLayer<When, P, Refuse> {
        PolicyLayer { pipeline: self.pipeline, when: self.when, when_ok, refuse: PhantomData }
    }
}

impl<S, When: Clone, WhenOk: Clone, Refuse: Clone> Layer<S> for PolicyLayer<When, WhenOk, Refuse> {
    type Service = PolicyService<S, When, WhenOk, Refuse>;

    fn layer(&self, inner: S) -> Self::Service {
        PolicyService { inner, policies: Arc::new(self.clone()) }
    }
}
