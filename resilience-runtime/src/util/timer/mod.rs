//! A timer that costs nothing until something has to wait.

#[cfg(all(test, resilience_model))]
mod models;
mod shared;
mod slab;

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep_until};

use self::slab::Registration;
use crate::util::clock::Timestamp;

pin_project! {
    pub(crate) struct Timer {
        #[pin]
        sleep: Option<Sleep>,
        set_for: Timestamp,
        // With the deadline that it was taken for.
        registration: Option<(Registration, Timestamp)>,
    }
}

impl Timer {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { sleep: None, set_for: Timestamp::NEVER, registration: None }
    }

    /// Ready once `at` has passed.
    pub(crate) fn poll_until(self: Pin<&mut Self>, at: Timestamp, cx: &mut Context<'_>) -> Poll<()> {
        if at == Timestamp::NEVER {
            return Poll::Pending;
        }
        let mut this = self.project();
        if *this.set_for != at {
            *this.set_for = at;
            this.sleep.set(Some(sleep_until(at.instant())));
        }
        this.sleep.as_pin_mut().map_or(Poll::Pending, |sleep| poll_sleep(sleep, cx))
    }

    /// As `poll_until`, but cheaper for a time that is seldom reached.
    #[inline]
    pub(crate) fn poll_deadline(mut self: Pin<&mut Self>, at: Timestamp, cx: &mut Context<'_>) -> Poll<()> {
        if at == Timestamp::NEVER {
            return Poll::Pending;
        }
        let this = self.as_mut().project();
        if *this.set_for != at {
            if this.registration.as_ref().is_none_or(|(_, taken_for)| at < *taken_for) {
                *this.registration = shared::join(at).map(|registration| (registration, at));
            }
            if this.registration.as_ref().is_some_and(|(registration, _)| registration.wait(cx.waker())) {
                return Poll::Pending;
            }
            *this.registration = None;
        }
        self.poll_until(at, cx)
    }
}

/// A body that spends the task's whole cooperative budget would otherwise mute the timer.
fn poll_sleep(sleep: Pin<&mut Sleep>, cx: &mut Context<'_>) -> Poll<()> {
    pin!(unconstrained(sleep)).poll(cx)
}

/// Gives `work` up `limit` after it first has to wait.
#[cfg(feature = "idempotent")]
pub(crate) async fn within<F: Future + Unpin>(limit: std::time::Duration, mut work: F) -> Option<F::Output> {
    let mut timer = pin!(Timer::new());
    let mut at = None;
    std::future::poll_fn(|cx| {
        if let Poll::Ready(output) = Pin::new(&mut work).poll(cx) {
            return Poll::Ready(Some(output));
        }
        let at = *at.get_or_insert_with(|| Timestamp::now() + limit);
        timer.as_mut().poll_deadline(at, cx).map(|()| None)
    })
    .await
}
