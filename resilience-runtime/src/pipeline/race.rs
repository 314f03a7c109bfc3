//! The copies of a hedged attempt, which race for the first final answer.
//!
//! The first copy is inline, so a call that needs no other allocates nothing. An extra copy exists only once it has been
//! admitted, so while any copy is left there is a body whose outcome can stand, and a failure need not be kept.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::attempt::{Attempt, Finality};
use super::call::Call;
use super::policies::PolicySet;
use super::run::RunState;
use crate::context::{self, Hedging};
use crate::error::{ClassKind, Error, ErrorKind, Outcome};
use crate::policy::Policy;
use crate::telemetry::Event;
use crate::util::clock::Timestamp;
use crate::util::timer::Timer;

pin_project! {
    /// `S` holds the policies, `A` is an attempt, and `F` is a body.
    pub struct Race<S, A, F> where S: Deref<Target: PolicySet> {
        #[pin]
        first: Option<Runner<A, F>>,
        // In the order of their start.
        extra: Vec<Pin<Box<Runner<A, F>>>>,
        // An extra copy that waits for its body.
        admitted: Option<A>,
        // From when the first copy's body begins until it ends.
        timing: Option<Timing<S>>,
        started: u32,
        next_at: Timestamp,
        retry_at: Timestamp,
        // How many copies began before the one that ended last, and are still running.
        behind: usize,
        ended_first: bool,
        #[pin]
        timer: Timer,
    }
}

pin_project! {
    /// One copy. Its body is dropped before its permits go back.
    struct Runner<A, F> {
        #[pin]
        body: F,
        #[pin]
        state: RunState,
        attempt: Option<A>,
    }
}

/// Tells the hedge a first copy's age, however it ends.
struct Timing<S: Deref<Target: PolicySet>> {
    policies: S,
    began_at: Timestamp,
    cancelled: bool,
}

impl<S: Deref<Target: PolicySet>> Drop for Timing<S> {
    fn drop(&mut self) {
        if let Some(hedge) = self.policies.hedge() {
            hedge.add_latency(Timestamp::now().since(self.began_at), self.cancelled);
        }
    }
}

impl<S: Deref<Target: PolicySet>, A, F> Default for Race<S, A, F> {
    #[inline]
    fn default() -> Self {
        let (first, extra, admitted, timing, started, behind, ended_first) = Default::default();
        Self {
            first,
            extra,
            admitted,
            timing,
            started,
            next_at: Timestamp::NEVER,
            retry_at: Timestamp::MIN,
            behind,
            ended_first,
            timer: Timer::new(),
        }
    }
}

/// A copy that has ended, and what its body gave.
type Ended<A, F> = (A, Result<<F as Future>::Output, Error>);

impl<S: Deref<Target: PolicySet>, const HAS: u16, F: Future> Runner<Attempt<S, HAS>, F> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ended<Attempt<S, HAS>, F>> {
        let this = self.project();
        let Some(attempt) = this.attempt else { return Poll::Pending };
        let _hedging = Hedging::Polling.enter();
        let ran = ready!(attempt.poll_run(this.body, this.state, cx));
        this.attempt.take().map_or(Poll::Pending, |attempt| Poll::Ready((attempt, ran)))
    }

    fn began_at(&self) -> Timestamp {
        self.attempt.as_ref().map_or(Timestamp::NEVER, |attempt| attempt.began_at)
    }
}

impl<S: Deref<Target: PolicySet> + Clone, const HAS: u16> Call<S, HAS> {
    /// Adds the first copy, or the one that [`next_in`](Self::next_in) has asked for.
    #[inline]
    pub fn start_in<F>(&mut self, race: Pin<&mut Race<S, Attempt<S, HAS>, F>>, body: F) {
        let mut race = race.project();
        *race.started += 1;
        match race.admitted.take() {
            None => race.first.set(Some(Runner { body, state: RunState::new(), attempt: Some(self.attempt()) })),
            attempt => race.extra.push(Box::pin(Runner { body, state: RunState::new(), attempt })),
        }
    }

    /// The next copy to end, with its body dropped, or `None` when another is to start.
    ///
    /// # Cancellation
    /// The copies stay in `race`.
    #[inline]
    pub fn next_in<F: Future>(
        &mut self,
        mut race: Pin<&mut Race<S, Attempt<S, HAS>, F>>,
    ) -> impl Future<Output = Option<Ended<Attempt<S, HAS>, F>>> {
        poll_fn(move |cx| {
            if let Poll::Ready(ended) = self.poll_first(race.as_mut(), cx) {
                return Poll::Ready(Some(ended));
            }
            let this = race.as_mut().project();
            for index in 0..this.extra.len() {
                if let Poll::Ready(ended) = this.extra[index].as_mut().poll(cx) {
                    this.extra.remove(index);
                    (*this.behind, *this.ended_first) = (index, false);
                    return Poll::Ready(Some(ended));
                }
            }
            ready!(this.timer.poll_deadline(*this.next_at, cx));
            *this.admitted = self.admit_extra(*this.started + 1, this.next_at);
            if this.admitted.is_some() { Poll::Ready(None) } else { Poll::Pending }
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll_first<F: Future>(
        &mut self,
        race: Pin<&mut Race<S, Attempt<S, HAS>, F>>,
        cx: &mut Context<'_>,
    ) -> Poll<Ended<Attempt<S, HAS>, F>> {
        let mut race = race.project();
        let Some(mut first) = race.first.as_mut().as_pin_mut() else { return Poll::Pending };
        let progress = first.as_mut().poll(cx);
        let attempt = if let Poll::Ready((attempt, _)) = &progress { Some(attempt) } else { first.attempt.as_ref() };
        if let (None, Some(attempt), Some(hedge)) = (&*race.timing, attempt, self.policies.hedge()) {
            if attempt.body_began() {
                let (policies, began_at) = (self.policies.clone(), attempt.began_at);
                *race.timing = Some(Timing { policies, began_at, cancelled: true });
                if self.attempts == 0 {
                    hedge.count_call();
                }
                *race.next_at = hedge.next_copy_at(began_at);
            } else if !matches!(&progress, Poll::Ready((_, Err(refusal))) if !is_overload(refusal)) {
                hedge.note_overload();
            }
        }
        if progress.is_ready() {
            race.first.set(None);
            *race.ended_first = true;
            if let Some(mut timing) = race.timing.take() {
                timing.cancelled = false;
            }
        }
        progress
    }

    /// An attempt that gets no copy when one is due gets none later.
    #[cold]
    fn admit_extra(&mut self, copy: u32, next_at: &mut Timestamp) -> Option<Attempt<S, HAS>> {
        *next_at = Timestamp::NEVER;
        let hedge = self.policies.hedge().cloned().filter(|hedge| hedge.spend(copy))?;
        let mut attempt = self.attempt();
        attempt.admit_at_once().ok()?;
        context::note_repeat();
        hedge.reporter().emit(Event::Hedge { copy });
        *next_at = hedge.next_copy_at(attempt.began_at);
        Some(attempt)
    }

    /// Whether the `outcome` of a copy that has been classified stands. If not, another copy is still running.
    #[inline]
    pub fn decides<F: Future, T, E>(
        &mut self,
        race: Pin<&mut Race<S, Attempt<S, HAS>, F>>,
        attempt: &Attempt<S, HAS>,
        outcome: &Outcome<T, E>,
    ) -> bool {
        self.note(attempt);
        let kind = attempt.report.class.kind();
        if let (Some(ClassKind::Throttled | ClassKind::Refused), Some(hedge)) = (kind, self.policies.hedge()) {
            hedge.note_overload();
        }
        let is_success = outcome.is_ok() && kind.is_none() && attempt.report.finality != Finality::FalseOk;
        race.started == 1 || self.decides_among_several(race, attempt, is_success || kind == Some(ClassKind::Permanent))
    }

    #[cold]
    fn decides_among_several<F: Future>(
        &mut self,
        race: Pin<&mut Race<S, Attempt<S, HAS>, F>>,
        attempt: &Attempt<S, HAS>,
        is_final: bool,
    ) -> bool {
        let (mut race, now) = (race.project(), Timestamp::now());
        // The last copy's class speaks for all, so it takes on the longest wait that any was asked for.
        *race.retry_at = (*race.retry_at).max(now + attempt.report.class.retry_after().unwrap_or_default());
        self.latest.class = self.latest.class.with_retry_after(Some(race.retry_at.since(now)));
        if !is_final && (race.first.is_some() || !race.extra.is_empty()) {
            return false;
        }
        let won = is_final && !*race.ended_first;
        self.policies.hedge().iter().for_each(|hedge| hedge.add_race(won));
        if won {
            let overtaking = |began_at| Hedging::Overtaking(began_at + attempt.began_at.since(began_at) / 2).enter();
            if let Some(first) = race.first.as_ref().as_pin_ref() {
                let _overtaken = overtaking(first.began_at());
                race.first.set(None);
            }
            for runner in race.extra.drain(..*race.behind) {
                let _overtaken = overtaking(runner.began_at());
                drop(runner);
            }
        }
        true
    }
}

fn is_overload(refusal: &Error) -> bool {
    matches!(refusal.kind(), ErrorKind::Overloaded | ErrorKind::RateLimited)
}
