//! The layer, which holds the policies and the hooks.

use std::marker::PhantomData;
use std::sync::Arc;

use tower_layer::Layer;

use super::body::{BodyEnds, HeadReturns};
use super::hooks::AsError;
use super::request::{AllRequests, IdempotentRequests, NoCopy};
use super::service::PolicyService;
use crate::pipeline::{Inferred, Pipeline};
use crate::policy::bulkhead::Bulkhead;
use crate::policy::circuit_breaker::CircuitBreaker;
use crate::policy::rate_limit::RateLimit;
use crate::policy::retry::Retry;
use crate::policy::timeout::Timeout;

/// Passes each request through a retry, a timeout, a breaker, a rate limit and a bulkhead, in that order,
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
///
/// # Readiness
///
/// The layered service is ready when the inner one is, and readiness reserves no permit. A request is admitted in its
/// future, and only then is the inner service called. So a queued request holds whatever the inner service reserved for
/// it. Each further attempt waits for readiness within its timeout, and an error from that wait ends the retries.
///
/// # What the breaker counts
///
/// A 5xx that was made from a [`resilience::Error`](crate::Error) counts only if that is a timeout, so one client's stuck key
/// cannot open the breaker for all. An axum or tonic request does not count if its own body breaks off, or is still awaited
/// at the timeout. The timeout never covers a response's body.
#[derive(Clone, Debug)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct PolicyLayer<
    When = Inferred,
    WhenOk = Inferred,
    Refuse = AsError,
    Per = AllRequests,
    Copier = NoCopy,
    Until = HeadReturns,
> {
    pub(super) pipeline: Pipeline<When, WhenOk>,
    pub(super) per: Per,
    pub(super) copier: Copier,
    modes: PhantomData<fn() -> (Refuse, Until)>,
}

impl PolicyLayer {
    /// A layer with no policies yet, for any service. Errors are boxed.
    ///
    /// It reads the classes of a [`Classify`](trait@crate::Classify) type, such as an `http::Response`, and of a boxed
    /// error. Strings, integers and `()` have none. Any other type needs [`when`](Self::when) or
    /// [`when_ok`](Self::when_ok).
    pub fn new() -> Self {
        Self::of(Pipeline::named("tower"), AllRequests, NoCopy)
    }
}

impl Default for PolicyLayer {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(feature = "http-server")]
impl PolicyLayer<super::Fixed, super::ServerErrors, super::AsResponse> {
    /// A layer with no policies yet, for an axum `Router`. A policy's error becomes a problem+json
    /// response, and the handlers' 5xx responses count as failures.
    pub fn for_axum() -> Self {
        Self::of(
            PolicyLayer::new().pipeline.errors(super::Fixed(true)).values(super::ServerErrors),
            AllRequests,
            NoCopy,
        )
    }
}

impl<When, WhenOk, Refuse, Per, Copier, Until> PolicyLayer<When, WhenOk, Refuse, Per, Copier, Until> {
    fn of(pipeline: Pipeline<When, WhenOk>, per: Per, copier: Copier) -> Self {
        Self { pipeline, per, copier, modes: PhantomData }
    }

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

    /// Bounds how many requests run at once. A permit is held until the service's future ends, or
    /// [until the response's body does](Self::until_body_ends).
    pub fn bulkhead(self, bulkhead: Bulkhead) -> Self {
        Self { pipeline: self.pipeline.bulkhead(bulkhead), ..self }
    }

    /// Repeats an `http::Request` whose body is `Clone`, if its method is idempotent or it has an `Idempotency-Key`.
    /// Any other is sent once. It retries timeouts, and what [`when`](Self::when) and [`when_ok`](Self::when_ok) choose.
    pub fn retry(self, retry: Retry) -> PolicyLayer<When, WhenOk, Refuse, Per, IdempotentRequests, Until> {
        self.retry_with(retry, IdempotentRequests)
    }

    /// As [`retry`](Self::retry), for requests of any type. `copy` is a `Fn(&Request) -> Option<Request>`, which gives
    /// `None` for a request that must be sent only once.
    pub fn retry_with<C>(self, retry: Retry, copy: C) -> PolicyLayer<When, WhenOk, Refuse, Per, C, Until> {
        PolicyLayer::of(self.pipeline.retry(retry), self.per, copy)
    }

    /// Gives each value of `per`, a `Fn(&Request) -> impl Hash`, its own breaker, rate limit and bulkhead. For a total
    /// over all values, add a second layer.
    pub fn per<P>(self, per: P) -> PolicyLayer<When, WhenOk, Refuse, P, Copier, Until> {
        PolicyLayer::of(self.pipeline, per, self.copier)
    }

    /// As [`per`](Self::per), for policies that are `shared`. `per` is a `Fn(&Request) -> impl Key`.
    #[cfg(feature = "idempotent")]
    pub fn per_key<P>(self, per: P) -> PolicyLayer<When, WhenOk, Refuse, super::ByKey<P>, Copier, Until> {
        self.per(super::ByKey(per))
    }

    /// For `http::Response`s: keeps the permit until the body ends or is dropped, and counts a body that breaks against
    /// the breaker. A response whose head is a failure already gives its permit back at once.
    pub fn until_body_ends(self) -> PolicyLayer<When, WhenOk, Refuse, Per, Copier, BodyEnds> {
        PolicyLayer::of(self.pipeline, self.per, self.copier)
    }

    /// Which of the service's errors are failures: [`ByClass`](crate::ByClass), [`ByCause`](crate::ByCause),
    /// [`Unclassified`](crate::Unclassified) or a `Fn(&Error) -> bool`.
    pub fn when<P>(self, when: P) -> PolicyLayer<P, WhenOk, Refuse, Per, Copier, Until> {
        PolicyLayer::of(self.pipeline.errors(when), self.per, self.copier)
    }

    /// Which responses are failures: [`ByClass`](crate::ByClass), [`ServerErrors`](super::ServerErrors),
    /// [`Unclassified`](crate::Unclassified) or a `Fn(&Response) -> bool`. They still reach the caller unchanged.
    pub fn when_ok<P>(self, when_ok: P) -> PolicyLayer<When, P, Refuse, Per, Copier, Until> {
        PolicyLayer::of(self.pipeline.values(when_ok), self.per, self.copier)
    }
}

impl<S, When, WhenOk, Refuse, Per, Copier, Until> Layer<S> for PolicyLayer<When, WhenOk, Refuse, Per, Copier, Until>
where
    Self: Clone,
{
    type Service = PolicyService<S, When, WhenOk, Refuse, Per, Copier, Until>;

    fn layer(&self, inner: S) -> Self::Service {
        PolicyService { inner, layer: Arc::new(self.clone()) }
    }
}
