//! Whether a request may have reached a server, over all its attempts.
//!
//! reqwest follows redirects by itself, and its error for a connection that failed after one is the same as for a first
//! connection, URL included. But its future yields at each redirect: it wakes its own task from inside a poll. So a
//! request that has effects is polled with a waker that notices this. Any other such wake is taken for a redirect too,
//! which errs on the side of not sending twice.

use std::cell::Cell;
use std::error::Error as StdError;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use atomic_waker::AtomicWaker;
use reqwest::{Request, Response, Url};
use reqwest_middleware::{Error, Result};

use super::class::SentBefore;
use crate::error::{Class, Classify};
use crate::integration::http::is_idempotent;

/// What is known of a request, and of its attempts so far.
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub(super) struct Delivery {
    pub(super) has_effects: bool,
    /// A server that gets it twice acts on it once.
    is_idempotent: bool,
    began_with_http: bool,
    was_redirected: bool,
    was_sent: bool,
    /// A request that a server turned down was sent, and has not run.
    pub(super) may_have_run: bool,
}

impl Delivery {
    #[inline]
    pub(super) fn of(request: &Request) -> Self {
        Self {
            has_effects: !request.method().is_safe(),
            is_idempotent: is_idempotent(request.method(), request.headers()),
            began_with_http: is_http(request.url()),
            was_redirected: false,
            was_sent: false,
            may_have_run: false,
        }
    }

    pub(super) fn may_repeat(&self) -> bool {
        self.is_idempotent || !self.was_sent
    }

    /// Awaits an attempt's result, and notes a redirect on its way.
    pub(super) fn watch<F: Future + Unpin>(&mut self, mut sending: F) -> impl Future<Output = F::Output> {
        let relay = Arc::new(Relay(AtomicWaker::new()));
        let waker = Waker::from(Arc::clone(&relay));
        poll_fn(move |cx| {
            relay.0.register(cx.waker());
            let outer = UNWOKEN.replace(Arc::as_ptr(&relay).addr());
            let progress = Pin::new(&mut sending).poll(&mut Context::from_waker(&waker));
            if UNWOKEN.replace(outer) == 0 {
                self.was_redirected = true;
                // Now that an outer watch is back in place, so that it sees the wake too.
                cx.waker().wake_by_ref();
            }
            progress
        })
    }

    /// Takes in an attempt that was admitted. It has no result if it timed out.
    #[inline]
    pub(super) fn note(&mut self, result: Option<&Result<Response>>, class: Class) {
        let has_bad_target = || self.began_with_http && matches!(result, Some(Err(error)) if is_bad_target(error));
        self.may_have_run |= !class.no_effect() || self.was_redirected || has_bad_target();
        self.was_sent |= self.may_have_run || matches!(result, Some(Ok(_)));
    }

    /// The last attempt's result, whose class must not deny an effect that the request may have had.
    #[inline]
    pub(super) fn conclude(&self, result: Result<Response>, class: Class) -> Result<Response> {
        if class.no_effect() && self.has_effects && self.may_have_run { after_delivery(result) } else { result }
    }
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// reqwest refuses a redirect's bad URL as it does a caller's, and without yielding.
fn is_bad_target(error: &Error) -> bool {
    let is_unreadable = error.source().is_some_and(<dyn StdError>::is::<<Url as FromStr>::Err>);
    error.is_builder() && (is_unreadable || !error.url().is_some_and(is_http))
}

thread_local! {
    /// The address of the relay whose future is being polled on this thread, or zero once that has woken itself.
    static UNWOKEN: Cell<usize> = const { Cell::new(0) };
}

struct Relay(AtomicWaker);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if UNWOKEN.get() == Arc::as_ptr(self).addr() {
            UNWOKEN.set(0);
        }
        self.0.wake();
    }
}

#[cold]
fn after_delivery(result: Result<Response>) -> Result<Response> {
    match result {
        Ok(mut response) => {
            response.extensions_mut().insert(SentBefore);
            Ok(response)
        }
        Err(error) => Err(Error::middleware(FailedAfterDelivery(error.without_url()))),
    }
}

#[derive(Debug)]
struct FailedAfterDelivery(Error);

impl fmt::Display for FailedAfterDelivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request may have had its effect, and then a retry or a redirect failed")
    }
}

impl StdError for FailedAfterDelivery {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl Classify for FailedAfterDelivery {
    fn classify(&self) -> Class {
        self.0.classify().with_no_effect(false)
    }
}

crate::register_class!(FailedAfterDelivery);
