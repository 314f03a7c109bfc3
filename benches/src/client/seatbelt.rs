//! `seatbelt_http`, in the order of its makers' standard client: total timeout, retry, breaker, attempt timeout.
//!
//! It has request and response types of its own, so an adapter stands between it and the transport that all share.

use std::sync::Arc;
use std::time::Duration;

use bytesbuf::mem::GlobalPool;
use http::Uri;
use http_extensions::{HttpBodyBuilder, HttpRequest, HttpResponse, Result};
use layered::{Service, Stack};
use reqwest_middleware::ClientWithMiddleware;
use seatbelt_http::breaker::{HttpBreaker, HttpBreakerLayerExt};
use seatbelt_http::retry::{HttpRetry, HttpRetryLayerExt};
use seatbelt_http::timeout::{HttpTimeout, HttpTimeoutLayerExt};
use seatbelt_http::{HttpClone, HttpResilienceContext};
use tick::Clock;

use super::Case;
use super::transport::ANSWER;
use crate::load::{Caller, Fault, Job};

pub(super) fn standard(case: &Case, client: ClientWithMiddleware) -> impl Caller + use<> {
    let clock = Clock::new_tokio();
    let context = HttpResilienceContext::new(&clock);
    let timeout =
        |name, seconds| HttpTimeout::layer(name, &context).http_timeout_error().timeout(Duration::from_secs(seconds));
    Client::new(case, client, &clock, |adapter| {
        // By default it would keep no copy of a POST, which has a key here.
        let retry = HttpRetry::layer("retry", &context).http_configure_defaults().http_clone(HttpClone::all());
        let breaker = HttpBreaker::layer("breaker", &context).http_configure_defaults();
        (timeout("total", 30), retry.max_retry_attempts(2), breaker, timeout("attempt", 10), adapter).into_service()
    })
}

pub(super) fn bare(case: &Case, client: ClientWithMiddleware) -> impl Caller + use<> {
    Client::new(case, client, &Clock::new_tokio(), |adapter| adapter)
}

struct Adapter {
    case: Case,
    client: ClientWithMiddleware,
    bodies: HttpBodyBuilder,
}

impl Service<HttpRequest> for Adapter {
    type Out = Result<HttpResponse>;

    /// Sends the case's own URL and body, which are the request's, so that nothing is parsed or copied.
    async fn execute(&self, request: HttpRequest) -> Self::Out {
        let request = self.case.request(request.into_parts().0.headers);
        let mut answer = self.client.execute(request).await.expect("the request succeeds");
        let mut response = HttpResponse::new(self.bodies.empty());
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), std::mem::take(answer.headers_mut()));
        assert_eq!(answer.bytes().await.expect("the answer comes").len(), ANSWER.len());
        Ok(response)
    }
}

struct Client<S> {
    service: Arc<S>,
    case: Case,
    uri: Uri,
    bodies: HttpBodyBuilder,
}

impl<S> Client<S> {
    fn new(case: &Case, client: ClientWithMiddleware, clock: &Clock, wrap: impl FnOnce(Adapter) -> S) -> Self {
        let bodies = HttpBodyBuilder::new(GlobalPool::new(), clock);
        let service = Arc::new(wrap(Adapter { case: case.clone(), client, bodies: bodies.clone() }));
        Self { service, case: case.clone(), uri: uri_of(case), bodies }
    }
}

fn uri_of(case: &Case) -> Uri {
    case.url.as_str().parse().expect("a URL is a URI")
}

/// Each task gets a URI of its own, so that the threads share no count of references.
impl<S> Clone for Client<S> {
    fn clone(&self) -> Self {
        let (case, bodies) = (self.case.clone(), self.bodies.clone());
        Self { service: Arc::clone(&self.service), uri: uri_of(&case), case, bodies }
    }
}

impl<S: Service<HttpRequest, Out = Result<HttpResponse>> + 'static> Caller for Client<S> {
    async fn call(&mut self, job: Job) -> std::result::Result<u64, Fault> {
        let body = self.case.body.clone().map_or_else(|| self.bodies.empty(), |body| self.bodies.bytes(body));
        let mut request = HttpRequest::new(body);
        (*request.method_mut(), *request.uri_mut()) = (self.case.method(), self.uri.clone());
        *request.headers_mut() = self.case.headers();
        assert!(self.service.execute(request).await.expect("the request succeeds").status().is_success());
        Ok(job.answer())
    }
}
