//! A shared breaker's state as the fleet keeps it, and how a process's own machine follows that.
//!
//! A record is a [`Machine`] that runs on the fleet's clock, and has no window. A process that has something to tell it
//! runs that machine itself and swaps the result in, so a fleet's breaker has no rules of its own.

use std::time::Duration;

use super::{BreakerPermit, Forced, Machine, Phase, Probe, Role};
use crate::policy::circuit_breaker::options::BreakerSettings;
use crate::util::clock::Timestamp;

const FORMAT: u64 = 1;

/// An operator's order, with its time on the fleet's clock. `forced` is `None` for a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in super::super) struct Order {
    pub(in super::super) forced: Option<Forced>,
    pub(in super::super) at: Timestamp,
}

#[derive(Debug)]
pub(in super::super) struct Record {
    pub(in super::super) machine: Machine,
    /// The member that runs each probe, by the probe's `since`.
    owners: Vec<(Timestamp, u64)>,
    pub(in super::super) changed_at: Timestamp,
    ordered_at: Timestamp,
    /// Whether that order was given to this very instance.
    is_own_order: bool,
}

impl Record {
    /// An absent record is a closed breaker, and so is one that cannot be read.
    pub(in super::super) fn from_bytes(bytes: &[u8], settings: &BreakerSettings) -> Self {
        let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let known = words.split_first_chunk::<9>().filter(|(header, _)| header[0] == FORMAT);
        let (&[_, epoch, phase, flags, succeeded, time, outage_since, changed_at, ordered_at], probes) =
            known.unwrap_or((&[0; 9], &[]));
        let mut machine = Machine::new(settings);
        let probes = probes.as_chunks::<3>().0;
        let running = probes.iter().map(|it| Probe { since: Timestamp(it[0]), passes_at: Timestamp(it[1]) }).collect();
        let succeeded = succeeded.try_into().unwrap_or_default();
        match phase {
            1 => machine.phase = Phase::Open { until: Timestamp(time) },
            2 => machine.phase = Phase::HalfOpen { since: Timestamp(time), running, succeeded },
            _ => {}
        }
        (machine.epoch, machine.forced, machine.outage_since) = (epoch, flags & 1 != 0, Timestamp(outage_since));
        let owners = probes.iter().map(|it| (Timestamp(it[0]), it[2])).collect();
        Self {
            machine,
            owners,
            changed_at: Timestamp(changed_at),
            ordered_at: Timestamp(ordered_at),
            is_own_order: flags & 2 != 0,
        }
    }

    /// Little-endian words: nine, and three for each running probe.
    pub(in super::super) fn to_bytes(&self) -> Vec<u8> {
        let Machine { phase, epoch, forced, outage_since, .. } = &self.machine;
        let (phase, time, succeeded, running) = match phase {
            Phase::Closed(..) => (0, Timestamp::MIN, 0, &[][..]),
            Phase::Open { until } => (1, *until, 0, &[][..]),
            Phase::HalfOpen { since, running, succeeded } => (2, *since, *succeeded, &running[..]),
        };
        let times = [time, *outage_since, self.changed_at, self.ordered_at].map(|time| time.0);
        let probes = running.iter().flat_map(|probe| [probe.since.0, probe.passes_at.0, self.owner_of(probe.since)]);
        let words = [FORMAT, *epoch, phase, u64::from(*forced) | u64::from(self.is_own_order) << 1, succeeded.into()]
            .into_iter()
            .chain(times)
            .chain(probes);
        words.flat_map(u64::to_le_bytes).collect()
    }

    fn owner_of(&self, since: Timestamp) -> u64 {
        self.owners.iter().find(|owner| owner.0 == since).map_or(0, |owner| owner.1)
    }

    /// The latest order, which on a breaker itself also holds for its `per` values.
    pub(in super::super) fn order(&self) -> Order {
        let forced = if let Phase::Closed(..) = self.machine.phase { Forced::Closed } else { Forced::Open };
        Order { forced: self.machine.forced.then_some(forced), at: self.ordered_at }
    }

    pub(in super::super) fn obey(&mut self, order: Order, is_own: bool, settings: &BreakerSettings) {
        self.machine.force(order.forced, settings);
        (self.ordered_at, self.is_own_order) = (order.at, is_own);
    }

    /// A process's own machine has opened, and the others agree or are probing. `seen` is the epoch that it last followed.
    pub(in super::super) fn trip(&mut self, seen: u64, now: Timestamp, settings: &BreakerSettings) {
        let machine = &mut self.machine;
        match machine.phase {
            Phase::Closed(..) if !machine.forced => {
                machine.outage_since = now;
                machine.open(now, settings);
            }
            Phase::HalfOpen { .. } if machine.epoch == seen => machine.open(now, settings),
            _ => {}
        }
    }

    /// A probe's slot for `member`, if one is free.
    pub(in super::super) fn admit(
        &mut self,
        member: u64,
        now: Timestamp,
        settings: &BreakerSettings,
    ) -> Option<BreakerPermit> {
        // Its time is a probe's name, so no two may have the same.
        let since = self.owners.iter().map(|owner| owner.0.after_nanos(1)).fold(now, Timestamp::max);
        let permit = self.machine.admit(since, settings, false).ok().filter(|permit| permit.role != Role::Ordinary)?;
        self.owners.push((since, member));
        Some(permit)
    }

    /// Frees the slots of the probes that nobody will report on. `is_abandoned` gets each one's `since` and member.
    pub(in super::super) fn free_slots(&mut self, is_abandoned: impl Fn(Timestamp, u64) -> bool) {
        let abandoned: Vec<_> = self.owners.iter().filter(|it| is_abandoned(it.0, it.1)).map(|it| it.0).collect();
        if let Phase::HalfOpen { running, .. } = &mut self.machine.phase {
            running.retain(|probe| !abandoned.contains(&probe.since));
        }
    }

    /// Until when it is worth keeping. An order is, for a month, and a process that still runs then writes it again.
    pub(in super::super) fn keep_until(&self, settings: &BreakerSettings) -> Timestamp {
        let unused = 2 * settings.cooldown_after(Duration::MAX) + settings.probe_timeout;
        let latest = if let Phase::Open { until } = self.machine.phase { until } else { self.changed_at };
        let by_order = self.ordered_at + Duration::from_secs(31 * 24 * 3600);
        match (self.is_own_order, self.machine.forced) {
            (true, true) => Timestamp::NEVER,
            (true, false) => by_order.max(latest + unused),
            (false, _) => latest + unused,
        }
    }
}

impl Machine {
    /// The epoch in which it opened by its own count, until it has closed or followed a record.
    pub(in super::super) fn own_trip(&self) -> Option<u64> {
        self.own_trip
    }

    /// Takes on the state of `record`, whose times `to_local` converts. A closed machine keeps its window unless the
    /// record `is_new`.
    pub(in super::super) fn follow(
        &mut self,
        record: &Record,
        is_new: bool,
        to_local: impl Fn(Timestamp) -> Timestamp,
        settings: &BreakerSettings,
    ) {
        let is_unchanged = !is_new && self.own_trip.is_none() && self.forced == record.machine.forced;
        let phase = match (&record.machine.phase, &self.phase) {
            (Phase::Closed(..), Phase::Closed(..))
            | (Phase::Open { .. }, Phase::Open { .. } | Phase::HalfOpen { .. })
                if is_unchanged =>
            {
                None
            }
            (Phase::HalfOpen { .. }, Phase::HalfOpen { .. }) => None,
            (Phase::Closed(..), _) => Some(Phase::closed(Timestamp::MIN, settings)),
            (Phase::Open { until }, _) => Some(Phase::Open { until: to_local(*until) }),
            (Phase::HalfOpen { since, .. }, _) => {
                Some(Phase::HalfOpen { since: to_local(*since), running: Vec::new(), succeeded: 0 })
            }
        };
        if let Some(phase) = phase {
            self.enter(phase);
            self.outage_since = to_local(record.machine.outage_since);
        }
        (self.forced, self.own_trip) = (record.machine.forced, None);
    }
}
