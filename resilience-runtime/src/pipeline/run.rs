//! Polling a body, or other work, within the attempt's deadline.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::attempt::{Attempt, Stage};
use super::policy_set::PolicySet;
use crate::context::{Expiries, Hedging};
use crate::error::Error;
use crate::pipeline::injection::InjectedFault;
use crate::util::clock::Timestamp;
use crate::util::timer::Timer;

pin_project! {
    /// The future of [`Attempt::run`].
    pub struct Run<'c, A, F> {
        attempt: &'c mut A,
        body: Pin<&'c mut F>,
        #[pin]
        state: RunState,
    }
}

pin_project! {
    /// What an attempt needs only while its body runs.
    pub(super) struct RunState {
        injected: Option<Box<InjectedFault>>,
        #[pin]
        wait: Wait,
    }
}

impl RunState {
    #[inline]
    pub(super) fn new() -> Self {
        Self { injected: None, wait: Wait::ForTime { timer: Timer::new() } }
    }
}

pin_project! {
    #[project = Waiting]
    enum Wait {
        ForTime { #[pin] timer: Timer },
        // Under a deadline a refusal spends the task's budget, or a loop of them could never be timed out.
        ForBudget { refusal: Error },
    }
}

impl<S: Deref<Target: PolicySet>, const HAS: u16> Attempt<S, HAS> {
    /// Admits `body` and runs it. Drop the body, then [`classify`](Self::classify) the outcome.
    #[inline]
    pub fn run<'c, F: Future>(&'c mut self, body: Pin<&'c mut F>) -> Run<'c, Self, F> {
        Run { attempt: self, body, state: RunState::new() }
    }

    /// One poll of [`run`](Self::run).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn poll_run<F: Future>(
        &mut self,
        body: Pin<&mut F>,
        state: Pin<&mut RunState>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<F::Output, Error>> {
        let mut state = state.project();
        let mut timer = match state.wait.as_mut().project() {
            Waiting::ForTime { timer } => timer,
            Waiting::ForBudget { refusal } => return spend_budget(cx).map(|()| Err(refusal.clone())),
        };
        self.inherit();
        if !self.body_began() {
            if self.stage != Stage::Admitted
                && let Err(refusal) = ready!(self.poll_admission(timer.as_mut(), cx))
            {
                return self.refuse(refusal, state.wait, cx).map(Err);
            }
            self.report.may_have_run = true;
            if let Some(injector) = self.policies.injector() {
                *state.injected = injector.draw(self.policies.function().name());
            }
        }
        if state.injected.is_some() {
            ready!(self.poll_injected(state.injected, timer.as_mut(), cx))?;
        }
        self.stage = Stage::Polling;
        let expiries = Expiries::so_far();
        // The body goes first, so that one that has finished is never reported as timed out.
        let progress = {
            let _guard = self.enter_deadline();
            let _span = self.span.enter();
            let (_probing, _holding, _correcting) = self.permits.enter::<HAS>(&*self.policies);
            body.poll(cx)
        };
        if Expiries::so_far() != expiries {
            self.note_expiry_inside(expiries);
        }
        if let Poll::Ready(output) = progress {
            self.stage = Stage::Returned;
            return Poll::Ready(Ok(output));
        }
        self.stage = Stage::Suspended;
        // If its copy is overtaken, a breaker will ask how long it ran.
        if self.began_at == Timestamp::NEVER && Hedging::current() == Hedging::Polling {
            self.began_at = Timestamp::now();
        }
        self.poll_expiry(timer, cx).map(Err)
    }

    /// Admits the attempt ahead of its body: for a transaction to begin first, or for a permit that has no body.
    pub(crate) async fn admit_early(&mut self) -> Result<(), Error> {
        let mut timer = std::pin::pin!(Timer::new());
        let admission = poll_fn(|cx| {
            self.inherit();
            self.poll_admission(timer.as_mut(), cx)
        });
        admission.await
    }

    /// Plays an injected fault, as if the body were slow or had failed.
    #[cold]
    fn poll_injected(
        &mut self,
        injected: &mut Option<Box<InjectedFault>>,
        mut timer: Pin<&mut Timer>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        self.stage = Stage::Suspended;
        match injected.as_ref().and_then(|injected| injected.until) {
            Some(until) if until > self.timer_at() => return self.poll_expiry(timer, cx).map(Err),
            Some(until) => ready!(timer.as_mut().poll_until(until, cx)),
            None => {}
        }
        self.stage = Stage::Returned;
        Poll::Ready(injected.take().and_then(|injected| injected.error).map_or(Ok(()), |error| Err(self.stamp(error))))
    }

    #[cold]
    fn refuse(&mut self, refusal: Error, mut wait: Pin<&mut Wait>, cx: &mut Context<'_>) -> Poll<Error> {
        let refusal = self.stamp(refusal);
        if !self.inherited.is_set() || spend_budget(cx).is_ready() {
            return Poll::Ready(refusal);
        }
        self.abandon();
        wait.set(Wait::ForBudget { refusal });
        Poll::Pending
    }

    pub(crate) fn stamp(&self, error: Error) -> Error {
        error.after_running(self.report.may_have_run)
    }
}

impl<F: Future, S: Deref<Target: PolicySet>, const HAS: u16> Future for Run<'_, Attempt<S, HAS>, F> {
    type Output = Result<F::Output, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.attempt.poll_run(this.body.as_mut(), this.state, cx)
    }
}

/// For the work around a body that has a key.
#[cfg(feature = "idempotent")]
impl<S: Deref<Target: PolicySet>> Attempt<S> {
    /// Runs `work`, which is not the body and passes no breaker or bulkhead.
    pub(crate) async fn bound<F: Future>(&mut self, mut work: Pin<&mut F>) -> Result<F::Output, Error> {
        self.inherit();
        self.check_deadline().map_err(|error| self.stamp(error))?;
        self.now.forget();
        let mut timer = std::pin::pin!(Timer::new());
        poll_fn(|cx| {
            self.inherit();
            let _guard = self.enter_deadline();
            match work.as_mut().poll(cx) {
                Poll::Ready(output) => Poll::Ready(Ok(output)),
                Poll::Pending => self.poll_expiry(timer.as_mut(), cx).map(Err),
            }
        })
        .await
    }

    /// As a refusal does, for a keyed call, which can end at once in many ways.
    pub(crate) async fn cooperate(&mut self) {
        self.inherit();
        if self.inherited.is_set() {
            poll_fn(spend_budget).await;
        }
    }
}

#[cfg(feature = "idempotent")]
impl<A, F> Run<'_, A, F> {
    pub(crate) fn attempt(&self) -> &A {
        self.attempt
    }
}

fn spend_budget(cx: &mut Context<'_>) -> Poll<()> {
    tokio::task::coop::poll_proceed(cx).map(|spent| spent.made_progress())
}
