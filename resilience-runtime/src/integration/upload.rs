//! Watches a request's body, so that an upload whose own source breaks or stalls cannot open the breaker for everyone.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use http_body::{Body, Frame, SizeHint};

/// How the reading of a request's body has gone. The default is for a body that is not watched.
#[derive(Clone, Debug, Default)]
pub(crate) struct Upload(Option<Arc<State>>);

#[derive(Debug, Default)]
struct State {
    is_broken: AtomicBool,
    /// Whether the latest read found that the source had no more yet.
    is_awaited: AtomicBool,
}

impl Upload {
    /// Watches the body of an axum or tonic request, if it has one and a policy learns from failures.
    #[cfg(feature = "tower")]
    #[cfg_attr(not(any(feature = "http-server", feature = "tonic")), expect(unused_variables))]
    pub(crate) fn of(request: &mut dyn std::any::Any, policies: &crate::pipeline::Policies) -> Self {
        if policies.circuit_breaker.is_none() && policies.bulkhead.is_none() {
            return Self::default();
        }
        #[cfg(feature = "http-server")]
        if let Some(request) = request.downcast_mut::<axum::extract::Request>() {
            use http_body_util::BodyExt;
            // axum looks for a body limit's error under a fixed number of its own wrappers, so this adds none.
            return watch(request.body_mut(), |body| axum::body::Body::new(body.map_err(axum::Error::into_inner)));
        }
        #[cfg(feature = "tonic")]
        if let Some(request) = request.downcast_mut::<http::Request<tonic::body::Body>>() {
            return watch(request.body_mut(), tonic::body::Body::new);
        }
        Self::default()
    }

    /// Watches the body of an outgoing request, if that is a stream.
    #[cfg(feature = "reqwest")]
    #[inline]
    pub(crate) fn of_outgoing(request: &mut reqwest::Request) -> Self {
        let stream = request.body_mut().as_mut().filter(|body| body.as_bytes().is_none());
        stream.map_or_else(Self::default, |body| watch(body, reqwest::Body::wrap))
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.is_broken.load(Relaxed))
    }

    /// Whether the upload explains a failed attempt: its source broke, or had no more yet when the attempt `timed_out`.
    pub(super) fn is_to_blame(&self, timed_out: bool) -> bool {
        self.is_broken() || (timed_out && self.0.as_ref().is_some_and(|state| state.is_awaited.load(Relaxed)))
    }
}

#[cfg_attr(not(any(feature = "http-server", feature = "reqwest", feature = "tonic")), allow(dead_code))]
fn watch<B: Body + Default>(body: &mut B, erase: fn(Watched<B>) -> B) -> Upload {
    if body.is_end_stream() {
        return Upload::default();
    }
    let state = Arc::default();
    *body = erase(Watched { body: std::mem::take(body), state: Arc::clone(&state) });
    Upload(Some(state))
}

struct Watched<B> {
    body: B,
    state: Arc<State>,
}

impl<B: Body + Unpin> Body for Watched<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.state.is_awaited.store(polled.is_pending(), Relaxed);
        if let Poll::Ready(Some(Err(_))) = polled {
            self.state.is_broken.store(true, Relaxed);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
