//! How many of a shared bulkhead's permits this process leases. It is handed the time, and takes no lock.
//!
//! A process with few calls leases a permit for each, and gives it back when the call ends. A busy one keeps some spare, up
//! to what it has lately needed at once. Each also tells the others what it wants, and keeps to its fair share when they want too many.

use std::time::Duration;

use crate::fleet::{Claim, FleetClock, Holding, LEASE, Lease, Micros, Recent};
use crate::util::clock::Timestamp;

/// If the fleet is near, demand is measured over one or two of these. A busy process hears of the others' demand this often.
const SPAN: Duration = Duration::from_millis(100);

/// From this many calls in a span on, permits are kept between calls.
const BUSY: u64 = 10;

/// After the fleet had no permit, it is not asked again for this long.
const REFUSAL_MEMORY: Duration = Duration::from_millis(20);

const RENEWAL: Duration = Duration::from_secs(1);

/// Permits that cannot be divided evenly go to other members after this time.
const ROTATION: Micros = 500_000;

#[derive(Clone, Copy, Debug, Default)]
struct Demand {
    calls: u64,
    /// The most permits that were wanted at once.
    peak: u64,
    was_refused: bool,
}

#[derive(Debug, Default)]
pub(super) struct Leasing {
    holder: String,
    demand: Recent<Demand>,
    /// What the fleet has on record for this process, or may have.
    held: u64,
    wanted: u64,
    /// The permits that the latest request asked for.
    pub(super) asked: u64,
    others: Vec<Holding>,
    clock: FleetClock,
    /// If the latest reply had no more permits for this process: until when new calls go by that.
    full_until: Option<Timestamp>,
    most_spare: u64,
}

impl Leasing {
    pub(super) fn new(holder: String) -> Self {
        Self { holder, ..Self::default() }
    }

    /// For a call that makes `in_use` permits wanted at once.
    pub(super) fn note_call(&mut self, in_use: u64, is_refused: bool, now: Timestamp) {
        let [demand, _] = self.demand(now);
        let Demand { calls, peak, was_refused } = *demand;
        *demand = Demand { calls: calls + 1, peak: peak.max(in_use), was_refused: was_refused || is_refused };
    }

    /// The span grows with the round trip, since permits that are slow to fetch are worth keeping.
    fn demand(&mut self, now: Timestamp) -> &mut [Demand; 2] {
        self.demand.at(now, SPAN + 4 * self.clock.round_trip().min(RENEWAL))
    }

    fn is_busy(&self) -> bool {
        let busy = if self.clock.is_far() { 1 } else { BUSY };
        self.demand.spans.iter().any(|demand| demand.calls >= busy)
    }

    /// The idle permits past which the process gives some back at once.
    pub(super) fn spare(&self) -> u64 {
        if self.is_busy() { self.most_spare } else { 0 }
    }

    /// While calls hold or wait for `in_use`: the permits to lease, and what to tell the others that this process wants.
    pub(super) fn target(&mut self, in_use: u64, limit: u64, members: u64, now: Timestamp) -> (u64, u64) {
        // Idle permits are safe while half of the fleet's are free. Otherwise all members together keep at most a quarter.
        // If the fleet is far they keep half, since a permit is idle anyway while it travels from one member to another.
        let idle = if self.clock.is_far() { limit / 2 } else { limit / 4 };
        self.most_spare = idle.max((limit / 2).saturating_sub(self.held_by_others())) / members;
        let demand = *self.demand(now);
        let peak = demand.iter().map(|demand| demand.peak).fold(in_use, u64::max);
        // Between the two bounds it keeps what it has, so that it need not ask at each call.
        let [least, most] = [self.spare().div_ceil(2), self.spare()].map(|spare| peak.min(in_use + spare));
        let keeps = if (in_use..=most).contains(&self.held) { self.held.max(least) } else { least };
        let wanted = limit.min(if demand.iter().any(|demand| demand.was_refused) { peak } else { keeps });
        (self.fair_share(wanted, limit).min(keeps), wanted)
    }

    /// Its part of `limit`, where those that want little get it all and the others get equal parts (max-min fairness).
    fn fair_share(&self, wants: u64, limit: u64) -> u64 {
        let others = self.others.iter().map(|other| (other.wanted, other.holder.as_str()));
        let mut all: Vec<_> = others.chain([(wants, self.holder.as_str())]).collect();
        all.sort_unstable();
        let (mut left, mut rest) = (limit, &mut all[..]);
        while let [(least, holder), ..] = *rest
            && least <= left / rest.len() as u64
        {
            if holder == self.holder {
                return wants;
            }
            (left, rest) = (left - least, &mut rest[1..]);
        }
        let (count, rank) = (rest.len() as u64, rest.iter().filter(|it| it.1 < self.holder.as_str()).count() as u64);
        left / count + u64::from((rank + self.clock.read / ROTATION) % count < left % count)
    }

    pub(super) fn held_by_others(&self) -> u64 {
        self.others.iter().map(|other| other.units).sum()
    }

    /// Whether the fleet has no permit for a call. One that has waited since `asked_at` goes only by a request that was sent
    /// after it came. Otherwise the backlog that a slow reply makes would be refused as if it were an overload.
    pub(super) fn is_full(&self, asked_at: Option<Timestamp>, now: Timestamp) -> bool {
        self.full_until.is_some_and(|until| asked_at.map_or(now < until, |at| at <= self.clock.sent))
    }

    /// Whether the fleet may have given this process's permits to others.
    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.clock.sent + LEASE
    }

    /// When to send the next request, if the process would then hold `target` permits. `NEVER` if it has no part.
    pub(super) fn due_at(&self, target: u64, wants: u64, has_waiters: bool, now: Timestamp) -> Timestamp {
        if wants == 0 && self.held == 0 && self.wanted == 0 {
            Timestamp::NEVER
        } else if target < self.held {
            now
        } else if has_waiters && wants > self.held {
            self.full_until.unwrap_or(self.clock.sent + REFUSAL_MEMORY / 4)
        } else if wants == self.held && wants == self.wanted && !self.is_busy() && !has_waiters {
            self.clock.sent + RENEWAL
        } else {
            self.clock.sent + SPAN
        }
    }

    /// Makes a request, which may run whether or not it is answered.
    pub(super) fn request(&mut self, least: u64, most: u64, wanted: u64, limit: u64) -> Lease {
        (self.held, self.wanted, self.asked) = (self.held.max(most), self.wanted.max(wanted), most);
        Lease { limit, lasts: LEASE, claims: vec![Claim { holder: self.holder.clone(), least, most, wanted }] }
    }

    /// Gives the permits that calls may take now.
    pub(super) fn answered(&mut self, holdings: Vec<Holding>, limit: u64, clock: FleetClock) -> u64 {
        if !clock.has_overtaken(self.clock) {
            let (own, others): (Vec<_>, _) = holdings.into_iter().partition(|holding| holding.holder == self.holder);
            (self.held, self.wanted) = own.first().map_or((0, 0), |own| (own.units, own.wanted));
            (self.others, self.clock) = (others, clock);
        }
        let possible = limit.saturating_sub(self.held_by_others()).min(self.fair_share(self.wanted, limit));
        let leased = self.held.min(possible);
        let is_full = leased == possible && (leased < self.wanted || leased == limit);
        self.full_until = is_full.then(|| clock.received + REFUSAL_MEMORY);
        leased
    }

    /// Forgets its demand, so that it keeps no permit spare. True while the fleet has more on record than are `in_use`.
    pub(super) fn flush(&mut self, in_use: u64) -> bool {
        self.demand = Recent::default();
        self.held > in_use
    }

    /// The fleet is lost, and will let the lease run out.
    pub(super) fn forget(&mut self) {
        *self = Self::new(std::mem::take(&mut self.holder));
    }
}
