//! One attempt: its way in through the limiters, and its way out.
//!
//! An attempt owns its permits and gives them back when it ends or is dropped, at whatever await. A success's way
//! in and out is always inlined in an optimized build, which takes a tenth off a call.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::held::Keeper;
use super::permits::Permits;
use super::policies::{Misconfiguration, PolicySet, if_in};
use crate::context::{Deadline, Priority};
use crate::error::{Class, ClassKind, Error, ErrorKind, Failure, Outcome};
use crate::policy::{Completion, Demand};
use crate::table::PolicyKind;
use crate::telemetry::{AttemptSpan, Ended, Reporter, SpanOutcome};
use crate::util::clock::{LazyNow, Timestamp};
use crate::util::timer::Timer;

/// One try of a body. With an `S` that owns the policies, it can outlive its call.
pub struct Attempt<S: Deref<Target: PolicySet>, const HAS: u16 = { u16::MAX }> {
    pub(super) policies: S,
    /// From this function's own `#[timeout]`.
    pub(super) own_deadline: Deadline,
    /// As of the latest poll, because a future can outlive the scope that first polled it.
    pub(super) inherited: Deadline,
    /// An outer call has a timer for `inherited`, and will report it.
    pub(super) enforced: bool,
    pub(super) answers_timeouts: bool,
    pub(super) now: LazyNow,
    /// `NEVER` if no policy needs to know.
    pub(super) began_at: Timestamp,
    /// `end` empties it, so a call need not pay for dropping it too.
    pub(super) permits: ManuallyDrop<Permits>,
    pub(super) priority: Priority,
    pub(crate) stage: Stage,
    pub(crate) report: Report,
    /// `end` empties this too.
    pub(super) span: ManuallyDrop<AttemptSpan>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Admitting,
    /// It has its permits, and the body has not been polled.
    Admitted,
    /// The body is being polled, or panicked.
    Polling,
    Suspended,
    Returned,
    Ended,
}

/// What an attempt tells its call, beyond its outcome.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "the facts are independent")]
pub(crate) struct Report {
    /// Of the body's error or value.
    pub(super) class: Class,
    /// This attempt's error had no class, or an earlier one's had none or was permanent. Either may mean "forbidden".
    pub(super) may_be_denied: bool,
    /// This attempt's body began, or an earlier one's.
    pub(crate) may_have_run: bool,
    pub(crate) finality: Finality,
    /// A client's deadline ended a call inside the body.
    pub(super) client_left: bool,
    /// This attempt's own deadline did.
    pub(super) inner_call_was_late: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Finality {
    #[default]
    Open,
    /// An `Ok` that a `when_ok` took for a failure.
    FalseOk,
    /// Another attempt would only get the same outcome, from the key store or the settings.
    Final,
}

impl Report {
    #[inline]
    pub(super) fn is_false_ok<T>(&mut self, value: &T, when_ok: impl FnOnce(&T) -> bool) -> bool {
        let failed = when_ok(value);
        if failed {
            self.finality = Finality::FalseOk;
        }
        failed
    }
}

impl<S: Deref<Target: PolicySet>, const HAS: u16> Attempt<S, HAS> {
    #[inline]
    pub(crate) fn body_began(&self) -> bool {
        matches!(self.stage, Stage::Polling | Stage::Suspended | Stage::Returned)
    }

    /// Ready with `Ok` when the body may begin.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn poll_admission(&mut self, timer: Pin<&mut Timer>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if !self.permits.is_waiting() {
            self.acquire(true)?;
        }
        if self.permits.is_waiting() {
            ready!(self.poll_waits(timer, cx))?;
        }
        self.admitted();
        Poll::Ready(Ok(()))
    }

    /// Admits an extra copy, which never waits.
    pub(super) fn admit_at_once(&mut self) -> Result<(), Error> {
        self.inherit();
        self.acquire(false)?;
        self.admitted();
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn admitted(&mut self) {
        let is_hedged = if_in::<HAS, _>(PolicyKind::Hedge, self.policies.hedge()).is_some();
        if Reporter::TIMES_BODIES
            || is_hedged
            || self.deadline().is_set()
            || Permits::wants_latency::<HAS>(&*self.policies)
        {
            self.began_at = self.now.get();
        }
        self.stage = Stage::Admitted;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn acquire(&mut self, may_wait: bool) -> Result<(), Error> {
        self.check_deadline()?;
        if self.policies.misconfiguration().is_some() {
            self.check_fault()?;
        }
        let (function, deadline) = (self.policies.function(), self.deadline().at);
        let mut demand = Demand { function, priority: self.priority, deadline, may_wait, now: &mut self.now };
        self.permits.acquire::<HAS>(&*self.policies, &mut demand)
    }

    /// A full `per` table has reported its refusal already.
    #[cold]
    fn check_fault(&mut self) -> Result<(), Error> {
        let Some(fault) = self.policies.misconfiguration().and_then(Misconfiguration::current).cloned() else {
            return Ok(());
        };
        self.report.finality = Finality::Final;
        Err(if fault.kind() == ErrorKind::Config { self.policies.function().refused(fault) } else { fault })
    }

    #[cold]
    fn poll_waits(&mut self, mut timer: Pin<&mut Timer>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while self.permits.is_waiting() {
            self.now.forget();
            let deadline = self.timer_at();
            if !ready!(self.permits.poll_wait(deadline, timer.as_mut(), cx))? {
                return Poll::Ready(Err(self.timed_out()));
            }
            self.permits.release_lapsed(&*self.policies, &mut self.now);
            self.acquire(true)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Ends the attempt, once its body has been dropped. The predicates are the breaker's, and go before the class.
    #[inline]
    pub fn classify<T, E>(
        &mut self,
        outcome: &Outcome<T, E>,
        of_error: impl FnOnce(&E) -> Class,
        of_value: impl FnOnce(&T) -> Class,
        when: Option<impl FnOnce(&E) -> bool>,
        when_ok: Option<impl FnOnce(&T) -> bool>,
    ) {
        self.classify_or_hold(outcome, of_error, of_value, when, when_ok, &mut ());
    }

    /// As [`classify`](Self::classify), but the permits of an `Ok` that is a success go to `keeper`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn classify_or_hold<T, E, K: Keeper>(
        &mut self,
        outcome: &Outcome<T, E>,
        of_error: impl FnOnce(&E) -> Class,
        of_value: impl FnOnce(&T) -> Class,
        when: Option<impl FnOnce(&E) -> bool>,
        when_ok: Option<impl FnOnce(&T) -> bool>,
        keeper: &mut K,
    ) {
        let (class, failed) = match outcome {
            Ok(value) => (of_value(value), when_ok.map(|when_ok| self.report.is_false_ok(value, when_ok))),
            Err(Failure::Body(error)) => {
                let class = of_error(error);
                self.report.may_be_denied = class.kind().is_none();
                (class.or(Class::TRANSIENT), when.map(|when| when(error)))
            }
            // `on` lists decide about a policy's own errors.
            Err(Failure::Policy(_)) => (Class::NONE, Some(true)),
        };
        self.report.class = class;
        match failed.or(class.failed()) {
            Some(false) if K::KEEPS && outcome.is_ok() => keeper.keep(Some(self.hold())),
            failed => self.end(failed),
        }
    }

    /// The outcome of a detached call that ran as this attempt's body.
    ///
    /// # Errors
    /// Those of that call, or the caller's deadline.
    pub fn rejoin<T, E>(&mut self, ran: Result<Outcome<T, E>, Error>) -> Outcome<T, E> {
        self.end(Some(false));
        ran?
    }

    /// Tells the limiters how the attempt went, and gives their permits back. `failed` is about a body that returned,
    /// and is `None` if its answer says nothing of the dependency's health.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn end(&mut self, failed: Option<bool>) {
        self.now.forget();
        if Reporter::TIMES_BODIES && self.body_began() && !self.policies.waits_for_detached() {
            let how = match self.stage {
                Stage::Suspended => Ended::CutOff,
                _ if failed == Some(false) => Ended::Success,
                _ => Ended::Failure,
            };
            let now = self.now.get();
            self.policies.function().body_ended(how, now.since(self.began_at), now);
        }
        self.end_untimed(failed);
    }

    /// As [`end`](Self::end), with no report of how long the body took.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn end_untimed(&mut self, failed: Option<bool>) {
        if self.span.is_open() {
            self.close_span(failed);
        }
        if self.stage == Stage::Returned && failed == Some(false) {
            self.release(failed, false);
        } else {
            self.wind_up(failed.is_some());
        }
    }

    #[cold]
    fn close_span(&mut self, failed: Option<bool>) {
        let by_hook = (failed == Some(true)).then_some(ClassKind::Transient);
        let is_overdue = self.is_overdue();
        let outcome = match self.stage {
            Stage::Returned => self.report.class.kind().or(by_hook).map_or(SpanOutcome::Success, SpanOutcome::Failed),
            Stage::Polling => SpanOutcome::Panicked,
            _ if is_overdue => SpanOutcome::TimedOut,
            Stage::Suspended => SpanOutcome::Cancelled,
            _ => SpanOutcome::NotStarted,
        };
        self.span.close(outcome);
    }

    /// Ends an attempt that did not succeed. It counts as a failure only if it `may_count`.
    #[cold]
    fn wind_up(&mut self, may_count: bool) {
        self.permits.stop_waiting();
        let overdue = self.stage == Stage::Returned && (self.report.client_left || self.is_overdue());
        let (counts, cut_off) = match self.stage {
            // The deadline itself can come back as an error, from an inner call or a client library.
            Stage::Returned if overdue => (self.is_to_blame(), true),
            Stage::Returned | Stage::Polling => (true, false),
            Stage::Suspended => (self.is_to_blame(), true),
            _ => (false, false),
        };
        let is_excused = cut_off && counts && self.is_excused_by_limit();
        self.release((counts && may_count && !is_excused).then_some(true), cut_off);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn release(&mut self, failed: Option<bool>, cut_off: bool) {
        self.stage = Stage::Ended;
        let (function, class, answered_at) = (self.policies.function(), self.report.class, Timestamp::NEVER);
        let (began_at, deadline) = (self.began_at, self.deadline().at);
        self.permits.release::<HAS>(
            &*self.policies,
            &mut Completion { function, failed, class, cut_off, began_at, answered_at, deadline, now: &mut self.now },
        );
    }

    #[cold]
    pub(super) fn abandon(&mut self) {
        self.end(Some(true));
    }
}

impl<S: Deref<Target: PolicySet>, const HAS: u16> Drop for Attempt<S, HAS> {
    #[inline]
    fn drop(&mut self) {
        if self.stage != Stage::Ended {
            self.abandon();
        }
    }
}
