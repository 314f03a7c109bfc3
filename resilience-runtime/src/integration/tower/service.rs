//! The service, which runs each request as one call of the layer's pipeline.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_service::Service;

use super::hooks::{AsError, Fixed, Predicate, Refusals};
use super::layer::PolicyLayer;
use crate::error::{Class, Failure, On};
use crate::pipeline::{Call, class_when, run_once};

/// The service that a [`PolicyLayer`] makes.
///
/// It is ready when the inner service is. Readiness reserves no permit, slot or probe: a request is
/// admitted in its future, and only then is the inner service called.
///
/// ```
/// use resilience::tower::{PolicyLayer, PolicyService};
/// use resilience::CircuitBreaker;
/// use tower_layer::Layer;
///
/// fn guarded<S>(client: S, breaker: CircuitBreaker) -> PolicyService<S> {
///     PolicyLayer::new().circuit_breaker(breaker).layer(client)
/// }
/// ```
///
/// # Cancellation
/// Dropping a request's future drops the inner service's, and gives back all that it held.
#[derive(Clone, Debug)]
pub struct PolicyService<S, When = Fixed, WhenOk = Fixed, Refuse = AsError> {
    pub(super) inner: S,
    pub(super) policies: Arc<PolicyLayer<When, WhenOk, Refuse>>,
}

impl<S, Request, When, WhenOk, Refuse> Service<Request> for PolicyService<S, When, WhenOk, Refuse>
where
    S: Service<Request, Future: Send> + Clone + Send + 'static,
    Request: Send + 'static,
    When: Predicate<S::Error> + Send + Sync + 'static,
    WhenOk: Predicate<S::Response> + Send + Sync + 'static,
    Refuse: Refusals<S::Response, S::Error> + 'static,
{
    type Response = S::Response;
    type Error = Refuse::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, Refuse::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx).map_err(Refuse::pass_on)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // A clone is not ready, so the request takes the instance that is, and leaves the clone.
        let unready = self.inner.clone();
        let mut ready = std::mem::replace(&mut self.inner, unready);
        let policies = Arc::clone(&self.policies);
        Box::pin(async move {
            let PolicyLayer { pipeline, when, when_ok, .. } = &*policies;
            let mut call = Call::new(&pipeline.policies, On::NOTHING, None);
            let work = async move { ready.call(request).await };
            let of_error = |error: &_| when.class_of(error).unwrap_or_else(|| class_when(when.is_failure(error)));
            let of_response = |response: &_| {
                let by_predicate = || if when_ok.is_failure(response) { Class::TRANSIENT } else { Class::NONE };
                when_ok.class_of(response).unwrap_or_else(by_predicate)
            };
            match run_once(&mut call, work, Failure::flatten, of_error, of_response).await {
                Ok(response) => Ok(response),
                Err(Failure::Policy(error)) => Refuse::refuse(error),
                Err(Failure::Body(error)) => Err(Refuse::pass_on(error)),
            }
        })
    }
}
