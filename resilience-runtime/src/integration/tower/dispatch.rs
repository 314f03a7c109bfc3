//! One request to a tower service, as one call of a pipeline. The tower layer and both gRPC layers share it.
//!
//! The service is called only in an admitted attempt, and only when it is ready. A request is retried only while it or
//! a copy of it is still here, so one that gives no copy is sent at most once.

use std::future::poll_fn;
use std::pin::pin;

use tower_service::Service;

use super::upload::Upload;
use crate::__resilience_attempts as attempts;
use crate::error::{Class, ErrorKind, Failure, On, Outcome};
#[cfg(feature = "http-server")]
use crate::integration::unhandled::{Admission, Marker};
use crate::pipeline::{Call, Held, Narrowed, Policies, no_hook};
use crate::table::{PolicyKind, policies};
use crate::util::digest::Digest;

/// What a layer knows of its requests, its responses and the service's errors.
pub(crate) trait Exchange<Request, Response, E> {
    type Error;

    /// True where the service may be a handler, which records fields in its request's span.
    const KEEPS_CURRENT_SPAN: bool = false;

    /// The request's body, where a client sends that.
    fn upload(&self) -> Option<&Upload> {
        None
    }

    /// Runs under the attempt's deadline, just before `request` is sent. Gives a copy if it may be sent again.
    fn prepare(&mut self, _request: &mut Request) -> Option<Request> {
        None
    }

    fn convert(error: E) -> Self::Error;

    fn class_of_error(&self, error: &Self::Error) -> Class;

    fn class_of_response(&self, response: &Response) -> Class;

    /// Whether a response with no class has more to come, and keeps the permits for that.
    fn goes_on(response: &Response) -> bool;
}

/// One request's instance of the inner service.
pub(crate) struct Instance<S> {
    pub(crate) service: S,
    pub(crate) is_ready: bool,
}

/// A clone is not ready, so a request takes the instance that is, and leaves the clone.
pub(crate) fn take_ready<S: Clone>(service: &mut S) -> Instance<S> {
    let unready = service.clone();
    Instance { service: std::mem::replace(service, unready), is_ready: true }
}

macro_rules! for_each_limiter {
    ($($Kind:ident $name:ident)*) => {
        fn narrow(policies: &Policies, value: Option<Digest>) -> Narrowed<'_> {
            value.map_or_else(|| policies.per(&[]), |value| policies.per(&[$((PolicyKind::$Kind, value)),*]))
        }
    };
}

policies!(limiters, for_each_limiter);

/// The outcome, with the permits of a response that goes on. They are boxed, or every request would pay to move them.
pub(crate) async fn dispatch<S, Request, X>(
    policies: &Policies,
    per: Option<Digest>,
    mut inner: Instance<S>,
    request: Request,
    exchange: &mut X,
) -> (Outcome<S::Response, X::Error>, Option<Box<Held>>)
where
    S: Service<Request, Error: 'static>,
    Request: 'static,
    X: Exchange<Request, S::Response, S::Error>,
{
    let narrowed = narrow(policies, per);
    let mut call = Call::through(&narrowed, On::NOTHING);
    if X::KEEPS_CURRENT_SPAN {
        call.keep_current_span();
    }
    #[cfg(feature = "http-server")]
    Marker::note::<S::Error>(&request, Admission::Waiting);
    let (mut unsent, mut held) = (Some(request), None);
    let outcome = attempts!(
        call,
        |attempt| {
            let ran = attempt.run(pin!(send(&mut inner, &mut unsent, exchange))).await;
            let outcome = Failure::flatten(ran);
            let timed_out = || outcome.as_ref().is_err_and(|failure| failure.kind() == Some(ErrorKind::Timeout));
            if let Ok(response) = &outcome
                && X::goes_on(response)
                && exchange.class_of_response(response).kind().is_none()
            {
                held = Some(Box::new(attempt.hold()));
            } else if let Some(upload) = exchange.upload()
                && (upload.is_broken() || (upload.is_awaited() && timed_out()))
            {
                attempt.end(None);
            }
            outcome
        },
        classify(|error| exchange.class_of_error(error), |value| exchange.class_of_response(value), no_hook(), no_hook());
        retry(if unsent.is_some() && held.is_none() { On::RETRY } else { On::NOTHING }, no_hook(), no_hook(), no_hook(), no_hook()),
        text(|_| None)
    );
    #[cfg(feature = "http-server")]
    if let (Err(Failure::Policy(error)), Some(request)) = (&outcome, &unsent)
        && !error.may_have_run()
    {
        Marker::note::<S::Error>(request, Admission::Refused);
    }
    (outcome, held)
}

async fn send<S, Request, X>(
    inner: &mut Instance<S>,
    unsent: &mut Option<Request>,
    exchange: &mut X,
) -> Result<S::Response, X::Error>
where
    S: Service<Request, Error: 'static>,
    Request: 'static,
    X: Exchange<Request, S::Response, S::Error>,
{
    if !inner.is_ready
        && let Err(error) = poll_fn(|cx| inner.service.poll_ready(cx)).await
    {
        // Tower forbids any further use of a service whose readiness failed.
        *unsent = None;
        return Err(X::convert(error));
    }
    inner.is_ready = false;
    let mut request = unsent.take().expect("an attempt starts only while there is a request");
    #[cfg(feature = "http-server")]
    Marker::note::<S::Error>(&request, Admission::Passed);
    *unsent = exchange.prepare(&mut request);
    inner.service.call(request).await.map_err(X::convert)
}
