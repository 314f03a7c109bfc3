//! The quota that holds in a fleet, and the times and sizes that follow from it.

use std::time::Duration;

use super::demand::BATCHES_IN_A_SPAN;
use crate::fleet::{Place, Proposal, Quota, micros};
use crate::policy::rate_limit::options::RateLimitSettings;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The least time for which a grant can be spent: enough for a reply to arrive and a task to wake.
pub(super) const SHORTEST_LEASE: Duration = millis(100);

#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) quota: Quota,
    pub(super) place: Place,
    /// How long a grant can be spent, and the span over which demand is measured.
    pub(super) lease: Duration,
    /// So that all members' batches together leave most of the quota in the fleet.
    pub(super) largest_batch: u64,
}

pub(in crate::policy::rate_limit) fn proposal(settings: &RateLimitSettings) -> Proposal {
    let rate = settings.valid_rate();
    [rate.calls.into(), micros(rate.period), settings.burst.unwrap_or(0).into()]
}

impl Terms {
    /// The lowest rate holds, and of equal rates the one that lets fewest through at once.
    pub(super) fn strictest(proposals: &[Proposal], place: Place) -> Self {
        let quotas = proposals.iter().map(|&[calls, period, burst]| Quota { calls, period, burst });
        let strictest = quotas.filter(|quota| quota.calls > 0 && quota.period > 0).min_by(|a, b| {
            let [rate_of_a, rate_of_b] = [(a, b), (b, a)].map(|(x, y)| u128::from(x.calls) * u128::from(y.period));
            (rate_of_a, a.capacity(), a.period, a.burst).cmp(&(rate_of_b, b.capacity(), b.period, b.burst))
        });
        let quota = strictest.expect("this process's own settings are among them");
        let mut lease = (Duration::from_micros(quota.period) / 10).clamp(SHORTEST_LEASE, millis(2000));
        if quota.burst > 0 {
            // A batch counts as spent at the end of its lease, which must leave room in the burst.
            lease = lease.min(Duration::from_micros(quota.time_for(quota.burst) / 2));
        }
        Self { quota, place, lease, largest_batch: quota.capacity() / (4 * place.members) }
    }

    pub(super) fn period(self) -> Duration {
        Duration::from_micros(self.quota.period)
    }

    /// How long a batch is meant to last.
    pub(super) fn batch_time(self) -> Duration {
        self.lease / BATCHES_IN_A_SPAN
    }

    /// How late a waiter may wake for a grant that begins in the future. Calls behind it are planned as if it had.
    pub(super) fn slack(self) -> Duration {
        (self.period() / 50).clamp(millis(10), millis(2000))
    }

    /// A refusal is remembered until its time, but no longer than this, because other members may give units back.
    pub(super) fn refusal_memory(self) -> Duration {
        (self.period() / 20).min(millis(1000))
    }

    /// A report of when units were spent must arrive before they are due back.
    pub(super) fn report_within(self) -> Duration {
        (self.period() / 2).min(millis(1000))
    }

    /// This process's part of the quota. A `cost` that is more than that passes alone, and counts for longer.
    pub(super) fn share(self, cost: u64) -> Quota {
        let (Self { quota, place, .. }, share) = (self, self.place.share_of(self.quota.capacity()));
        if quota.burst > 0 {
            Quota { period: quota.period.saturating_mul(place.members), burst: share.max(cost), ..quota }
        } else if cost <= share {
            Quota { calls: share, ..quota }
        } else {
            Quota { calls: cost, period: quota.time_for(cost * place.members).max(quota.period), ..quota }
        }
    }
}
