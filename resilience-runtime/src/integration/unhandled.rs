//! How a `PolicyLayer` tells the `IdempotencyLayer` around it that a request reached no handler.
//!
//! A response cannot tell that, because a handler may have an effect and then pass on some other request's refusal. So
//! the request itself carries a marker, and the layer that is left holding it unsent sets that.

use std::any::{Any, TypeId};
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use axum::extract::{MatchedPath, Request};

/// What a `PolicyLayer` last did with the request.
pub(super) enum Admission {
    Passed,
    Waiting,
    Refused,
}

/// What is known of a keyed request's way to its handler.
#[derive(Default)]
pub(super) struct Handling {
    admission: AtomicU8,
    may_be_handled: AtomicBool,
}

/// In the extensions of a request that runs under a key.
struct Marker {
    handling: Arc<Handling>,
    /// The route that the request had taken at the `IdempotencyLayer`.
    route: Option<MatchedPath>,
}

impl Handling {
    /// Marks `request`, for the `IdempotencyLayer`.
    pub(super) fn watch(request: &mut Request) -> Arc<Self> {
        let (handling, route) = (Arc::default(), request.extensions().get().cloned());
        request.extensions_mut().insert(Marker { handling: Arc::clone(&handling), route });
        handling
    }

    /// For a `PolicyLayer` that is still before the request's handler. `E` is the error of the layer's service.
    pub(super) fn of<E: 'static>(request: &dyn Any) -> Option<Arc<Self>> {
        let extensions = request.downcast_ref::<Request>()?.extensions();
        let marker = extensions.get::<Marker>()?;
        // A handler may forward its own request: to a client, which unlike a route can fail, or to a second router,
        // which gives it another route. That route's text may be equal, so the two are compared by identity.
        let is_same_route = |route: &MatchedPath| {
            extensions.get::<MatchedPath>().is_some_and(|now| std::ptr::eq(now.as_str(), route.as_str()))
        };
        let is_before_handler =
            TypeId::of::<E>() == TypeId::of::<Infallible>() && marker.route.as_ref().is_none_or(is_same_route);
        is_before_handler.then(|| Arc::clone(&marker.handling))
    }

    pub(super) fn note(&self, admission: Admission) {
        self.admission.store(admission as u8, Relaxed);
    }

    pub(super) fn note_handler(extensions: &http::Extensions) {
        if let Some(marker) = extensions.get::<Marker>() {
            marker.handling.may_be_handled.store(true, Relaxed);
        }
    }

    /// Awaits the response. Any wait but one for admission may be a middleware's or a handler's wait for its effect.
    pub(super) fn await_response<F: Future>(&self, mut response: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            let progress = response.as_mut().poll(cx);
            if progress.is_pending() && !self.is(Admission::Waiting) {
                self.may_be_handled.store(true, Relaxed);
            }
            progress
        })
    }

    pub(super) fn reached_no_handler(&self) -> bool {
        self.is(Admission::Refused) && !self.may_be_handled.load(Relaxed)
    }

    fn is(&self, admission: Admission) -> bool {
        self.admission.load(Relaxed) == admission as u8
    }
}

/// Of two copies of a request, one may run while the other is refused.
impl Clone for Marker {
    fn clone(&self) -> Self {
        self.handling.may_be_handled.store(true, Relaxed);
        Self { handling: Arc::clone(&self.handling), route: self.route.clone() }
    }
}
