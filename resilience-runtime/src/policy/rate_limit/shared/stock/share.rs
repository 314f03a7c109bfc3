//! While the fleet is lost, a process grants itself units from its share, with the fleet's own arithmetic.

use std::time::Duration;

use super::{Entries, Grant, Stock};
use crate::fleet::{Debit, FleetClock, Usage, micros};
use crate::util::clock::Timestamp;

impl Stock {
    /// A grant, or when there would be one.
    pub(in super::super) fn take_from_share(
        &mut self,
        cost: u64,
        now: Timestamp,
        latest: Timestamp,
    ) -> Result<Grant, Timestamp> {
        let (quota, wait) = (self.terms.share(cost), micros(latest.since(now)));
        let (usage, clock) = self.share(now);
        let (time, seen, changes) = (clock.at_least(now), Usage::default(), Vec::new());
        let debit = Debit { quota, least: cost, most: cost, wait, lease: 0, slack: 0, pause: 0, changes, seen };
        let (units, begins) = usage.grant(&debit, time);
        let from = now + Duration::from_micros(begins - time);
        let entries = Entries { fleet: None, share: Some(debit.entry(begins, time)) };
        let grant = Grant { units, from, until: from + self.terms.lease, grace_until: Timestamp::NEVER, entries };
        if units > 0 { Ok(grant) } else { Err(from) }
    }

    /// It starts as full as the fleet last was, so that a quota that is used up stays so.
    pub(super) fn share(&mut self, now: Timestamp) -> &mut (Usage, FleetClock) {
        let Self { terms, seen, clock, share, .. } = self;
        share.get_or_insert_with(|| (seen.scaled(terms.share(1), clock.at_least(now)), *clock))
    }
}
