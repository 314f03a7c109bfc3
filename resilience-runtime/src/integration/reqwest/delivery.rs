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
use reqwest::{Response, Url};
use reqwest_middleware::{Error, Result};

use super::class::SentBefore;
use crate::error::{Class, Classify};

/// What is known of one attempt's way to its result.
#[derive(Clone, Copy)]
pub(super) struct Route {
    began_with_http: bool,
    was_redirected: bool,
}

impl Route {
    pub(super) fn to(url: &Url) -> Self {
        Self { began_with_http: is_http(url), was_redirected: false }
    }

    /// Awaits an attempt's result, and notes its way there.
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

    /// Whether a result of this class proves that the attempt had no effect.
    pub(super) fn proves_no_effect(self, result: &Result<Response>, class: Class) -> bool {
        class.no_effect()
            && !self.was_redirected
            && !(self.began_with_http && result.as_ref().is_err_and(is_bad_target))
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

/// The last result of a request that may have had its effect, whose class must then not say otherwise.
#[cold]
pub(super) fn after_delivery(result: Result<Response>) -> Result<Response> {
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
