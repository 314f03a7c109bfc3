//! A call that has a cost, several limits or a shared one. It spends in all of its limits at one moment, or in none.
//!
//! It queues only at the limit that makes it wait longest, so that one tenant's backlog holds nothing of a limit that all
//! tenants use. Once it has waited, it goes ahead of the other limits' queues, or two queues could keep each other full.
//! A fleet's grant lasts only a moment, so it is fetched last.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::oneshot;

use super::correction::{Charges, Permit};
use super::part::{Counted, Part};
use super::shared::{Draw, Drawn, Grant};
use crate::error::Error;
use crate::policy::{Admission, Demand, Wait};
use crate::util::clock::Timestamp;

const LONGEST_LATENESS: Duration = Duration::from_secs(60);

enum Stage {
    Idle,
    /// Among a local limit's waiters, for this time.
    Queued(Timestamp),
    Asking(oneshot::Receiver<Drawn>),
    Granted {
        grant: Grant,
        was_queued: bool,
    },
}

impl Stage {
    fn begins(&self, now: Timestamp) -> Timestamp {
        match self {
            Self::Asking(_) => Timestamp::NEVER,
            Self::Granted { grant, .. } => grant.from,
            Self::Idle | Self::Queued(_) => now,
        }
    }
}

pub(super) struct Joint {
    parts: Arc<Vec<Part>>,
    stages: Vec<Stage>,
    arrived: Timestamp,
    /// The body keeps at least half of the time that is left.
    longest_wait: Duration,
    /// How late it may come for a fleet's answer, going by the grants that it has missed. `None` if it may not wait.
    lateness: Option<Duration>,
    /// When its latest wait for a turn ended. `None` if it has had none.
    woke_for: Option<Timestamp>,
    until: Timestamp,
}

impl Joint {
    pub(super) fn acquire(parts: Arc<Vec<Part>>, demand: &mut Demand<'_>) -> Result<Admission<Permit>, Error> {
        let (now, stages) = (demand.now.get(), parts.iter().map(|_| Stage::Idle).collect());
        let longest_wait = if demand.may_wait { demand.deadline.since(now) / 2 } else { Duration::ZERO };
        let (lateness, until) = (demand.may_wait.then_some(Duration::ZERO), Timestamp::NEVER);
        let mut joint = Self { parts, stages, arrived: now, longest_wait, lateness, woke_for: None, until };
        Ok(joint.advance(now)?.map_or_else(|| Admission::Waiting(Box::new(joint)), Admission::Granted))
    }

    /// The end of the wait that `part` allows. A call that has waited already may wait as long as any part allows, and a
    /// tenth more, so that a hiccup of the machine does not refuse it at the very end.
    fn latest(&self, part: &Part, now: Timestamp) -> Timestamp {
        let allowed = |part: &Part| part.bucket.named.settings().max_wait.min(self.longest_wait);
        let wait = match self.woke_for {
            Some(_) => self.parts.iter().map(allowed).max().unwrap_or_default() * 11 / 10,
            None => allowed(part),
        };
        now.max(self.arrived + wait)
    }

    /// `None` if the call must wait, for `until` or for an answer.
    fn advance(&mut self, now: Timestamp) -> Result<Option<Permit>, Error> {
        for stage in &self.stages {
            if let Stage::Granted { grant, .. } = stage
                && grant.grace_until < now
            {
                self.lateness = self.lateness.max(Some((2 * now.since(grant.from)).min(LONGEST_LATENESS)));
            }
        }
        self.leave(now, |grant| grant.grace_until < now);
        if let Some((place, turn)) = self.longest_turn(now)? {
            self.wait_at(place, turn, now);
            return Ok(None);
        }
        let begins = self.draw(now)?;
        if begins > now {
            self.wait_until(begins, now);
            return Ok(None);
        }
        match self.spend(now) {
            Ok(permit) => Ok(Some(permit)),
            // Another thread was quicker.
            Err((place, turn)) if turn <= self.latest(&self.parts[place], now) => {
                self.wait_at(place, turn, now);
                Ok(None)
            }
            Err((place, turn)) => Err(self.parts[place].bucket.refusal(now, turn)),
        }
    }

    /// The limit that makes the call wait longest, if any does, with the end of that wait. It changes nothing.
    fn longest_turn(&self, now: Timestamp) -> Result<Option<(usize, Timestamp)>, Error> {
        let (mut longest, mut is_refused) = ((0, now), false);
        for (place, (part, stage)) in self.parts.iter().zip(&self.stages).enumerate() {
            let turn = match (part.bucket.shared.get(), stage) {
                (None, _) => part.bucket.turn(part.units(), now, self.woke_for.is_some()),
                (Some(shared), Stage::Idle) => shared.turn(part.units(), now, self.latest(part, now)),
                (Some(shared), _) => shared.paused_until(),
            };
            is_refused |= turn > now && (turn == Timestamp::NEVER || turn > self.latest(part, now));
            if turn > longest.1 {
                longest = (place, turn);
            }
        }
        if is_refused {
            return Err(self.parts[longest.0].bucket.refusal(now, longest.1));
        }
        Ok(Some(longest).filter(|longest| longest.1 > now))
    }

    /// Gets a grant of each shared limit in turn, until one has to be waited for. Tells when that begins, or `now`.
    fn draw(&mut self, now: Timestamp) -> Result<Timestamp, Error> {
        loop {
            let begins = self.stages.iter().map(|stage| stage.begins(now)).fold(now, Timestamp::max);
            let lacking = self.parts.iter().zip(&self.stages).enumerate().filter_map(|(place, (part, stage))| {
                Some((place, part, part.bucket.shared.get().filter(|_| matches!(stage, Stage::Idle))?))
            });
            let next = lacking.min_by_key(|(_, part, _)| part.drawing_order());
            let Some((place, part, shared)) = next.filter(|_| begins <= now) else { return Ok(begins) };
            let latest = self.latest(part, now).min(self.queued_grant_ends().unwrap_or(Timestamp::NEVER)).max(now);
            match shared.draw(part.units(), now, latest, self.lateness) {
                Draw::Done(drawn) => self.take_in(place, drawn, now)?,
                Draw::Asking(answer) => self.stages[place] = Stage::Asking(answer),
            }
        }
    }

    fn take_in(&mut self, place: usize, drawn: Drawn, now: Timestamp) -> Result<(), Error> {
        match drawn {
            Ok(grant) => self.stages[place] = Stage::Granted { grant, was_queued: grant.from > now },
            // It starts over, since joining a second queue would waste its turn in the first, and keep both full.
            Err(turn) if self.queued_grant_ends().is_some() && turn <= self.latest(&self.parts[place], now) => {
                self.leave(now, |_| true);
            }
            Err(turn) => return Err(self.parts[place].bucket.refusal(now, turn)),
        }
        Ok(())
    }

    fn queued_grant_ends(&self) -> Option<Timestamp> {
        let ends = |stage: &Stage| match stage {
            Stage::Granted { grant, was_queued: true } => Some(grant.until),
            _ => None,
        };
        self.stages.iter().filter_map(ends).min()
    }

    /// The local limits first, as only they can fail now.
    fn spend(&mut self, now: Timestamp) -> Result<Permit, (usize, Timestamp)> {
        let is_weighted = self.parts.iter().any(|part| part.cost.is_some());
        let mut counted = Vec::with_capacity(self.parts.len());
        for (place, part) in self.parts.iter().enumerate().filter(|(_, part)| part.bucket.shared.get().is_none()) {
            match part.bucket.take(part.units(), self.woke_for.unwrap_or(now), now) {
                Ok(at) => counted.push((place, Counted::At(at), part.units())),
                Err(turn) => {
                    for (place, at, units) in counted {
                        self.parts[place].refund(at, units, now);
                    }
                    return Err((place, turn));
                }
            }
        }
        for (place, (part, stage)) in self.parts.iter().zip(&mut self.stages).enumerate() {
            if let (Some(shared), Stage::Granted { grant, .. }) =
                (part.bucket.shared.get(), std::mem::replace(stage, Stage::Idle))
            {
                counted.push((place, Counted::Shared(shared.spend(grant, now)), part.units()));
            }
        }
        Ok(Permit(is_weighted.then(|| Charges::new(Arc::clone(&self.parts), counted))))
    }

    fn wait_at(&mut self, place: usize, turn: Timestamp, now: Timestamp) {
        self.wait_until(turn, now);
        let part = &self.parts[place];
        if part.bucket.shared.get().is_none() {
            part.bucket.enqueue(turn, part.units());
            self.stages[place] = Stage::Queued(turn);
        }
    }

    /// `NEVER` is until a fleet answers, which is soon.
    fn wait_until(&mut self, until: Timestamp, now: Timestamp) {
        self.leave(now, |grant| grant.until < until && until != Timestamp::NEVER);
        self.until = until;
    }

    /// Leaves any queue, and gives back the grants that are `unwanted`.
    fn leave(&mut self, now: Timestamp, unwanted: impl Fn(&Grant) -> bool) {
        for (part, stage) in self.parts.iter().zip(&mut self.stages) {
            match (&*stage, part.bucket.shared.get()) {
                (Stage::Queued(turn), _) => part.bucket.dequeue(*turn, part.units()),
                (Stage::Granted { grant, .. }, Some(shared)) if unwanted(grant) => shared.give_back(*grant, now),
                _ => continue,
            }
            *stage = Stage::Idle;
        }
    }
}

impl Wait for Joint {
    type Permit = Permit;

    fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Error>> {
        // It asks for one grant at a time.
        while let Some(place) = self.stages.iter().position(|stage| matches!(stage, Stage::Asking(_))) {
            let Stage::Asking(answer) = &mut self.stages[place] else { break };
            let (drawn, now) = (ready!(Pin::new(answer).poll(cx)), Timestamp::now());
            self.stages[place] = Stage::Idle;
            if let Ok(drawn) = drawn {
                self.take_in(place, drawn, now)?;
            }
            if let Some(permit) = self.advance(now)? {
                return Poll::Ready(Ok(permit));
            }
        }
        Poll::Pending
    }

    fn until(&self) -> Timestamp {
        self.until
    }

    fn expire(&mut self) -> Result<Option<Permit>, Error> {
        self.woke_for = Some(self.until);
        self.advance(Timestamp::now().max(self.until))
    }
}

impl Drop for Joint {
    fn drop(&mut self) {
        for stage in &mut self.stages {
            if let Stage::Asking(answer) = stage {
                answer.close();
                let unread = answer.try_recv().ok().and_then(Result::ok);
                *stage = unread.map_or(Stage::Idle, |grant| Stage::Granted { grant, was_queued: false });
            }
        }
        if self.stages.iter().any(|stage| !matches!(stage, Stage::Idle)) {
            self.leave(Timestamp::now(), |_| true);
        }
    }
}
