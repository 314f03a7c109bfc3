//! Which request goes to the store next: strict priority between ranks, within the store's capacity.
//!
//! Each rank is also a small circuit breaker. After several failures in a row it sends only probes, so its
//! retries are bounded as a whole, however many there are. This does no I/O, and is handed the time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::capacity::Capacity;
use crate::backoff::Backoff;
use crate::clock::Moment;

/// Failures in a row after which a rank sends only probes.
const OUTAGE: u32 = 8;
const BETWEEN_PROBES: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(1) };

/// After this long with nothing sent, one request may pass the limit: those in flight may be on dead connections.
const SILENCE: Duration = Duration::from_secs(1);

/// A burst of claims may take this long to drain. A queue that stands for longer is cut to the target latency.
const BURST: Duration = Duration::from_secs(4);
const MAX_QUEUED_CLAIMS: usize = 20_000;

/// The share of the store's throughput that renewals may need. The rest is room for it to slow down.
const RENEWAL_SHARE: f64 = 0.5;

/// Earlier ones go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rank {
    /// The first try of a renewal, a checkpoint or an outcome. There are only as many as bodies that began.
    Owner,
    /// A later try of those.
    OwnerRetry,
    /// A claim, or a duplicate's look at the record.
    Claim,
    /// Releasing a claim that may have landed, and reads and writes for operators and recovery.
    CleanUp,
}

const RANKS: [Rank; 4] = [Rank::Owner, Rank::OwnerRetry, Rank::Claim, Rank::CleanUp];

/// A waiter's order within its rank, and then a number that only it has.
pub(super) type Place = (u64, u64);

#[derive(Clone, Copy, Debug)]
pub(super) enum Reply {
    Answered,
    Failed,
    /// Nobody waited for it.
    Dropped,
}

/// `W` wakes a waiter.
#[derive(Debug)]
pub(super) struct Scheduler<W> {
    lanes: [Lane<W>; 4],
    capacity: Capacity,
    last_sent: Moment,
    arrivals: u64,
    /// Since when claims have had to queue.
    backlog_since: Moment,
    last_refusal: Moment,
    /// Requests a second that the long leases need.
    renewals: f64,
}

#[derive(Debug)]
struct Lane<W> {
    queue: BTreeMap<Place, W>,
    in_flight: usize,
    failures_in_a_row: u32,
    /// `None` while the rank is healthy.
    next_probe: Option<Moment>,
}

impl<W> Scheduler<W> {
    pub(super) fn new() -> Self {
        Self {
            lanes: RANKS.map(|_| Lane { queue: BTreeMap::new(), in_flight: 0, failures_in_a_row: 0, next_probe: None }),
            capacity: Capacity::new(),
            last_sent: Moment::DAWN,
            arrivals: 0,
            backlog_since: Moment::DAWN,
            last_refusal: Moment::DAWN,
            renewals: 0.0,
        }
    }

    /// Sends a request that need not wait. Gives the number in flight with it.
    pub(super) fn try_send(&mut self, rank: Rank, now: Moment) -> Option<usize> {
        (self.lane(rank).queue.is_empty() && self.sendable_at(rank) <= now).then(|| self.send(rank, now))
    }

    /// How long a claim that has to queue may wait. `None` if it would not be served by then, or by `until`.
    pub(super) fn claim_deadline(&mut self, until: Moment, now: Moment) -> Option<Moment> {
        let (claims, target) = (&self.lanes[Rank::Claim as usize], self.capacity.target());
        if claims.queue.is_empty() && now.since(self.last_refusal) > SILENCE {
            self.backlog_since = now;
        }
        let (patience, expected) = if let Some(next_probe) = claims.next_probe {
            (target, next_probe.since(now))
        } else {
            let stood = now.since(self.backlog_since);
            // Each claim ahead brings an outcome, which goes first.
            let ahead = self.lane(Rank::Owner).queue.len() + 2 * claims.queue.len();
            // At the start of a burst the limit is still growing, and the store's capacity is not known.
            let expected = if stood > 4 * target { self.capacity.time_to_serve(ahead, now) } else { Duration::ZERO };
            (BURST.saturating_sub(stood).max(target), expected)
        };
        let until = until.min(now + patience);
        if now + expected < until && claims.queue.len() < MAX_QUEUED_CLAIMS {
            return Some(until);
        }
        self.last_refusal = now;
        None
    }

    pub(super) fn enqueue(&mut self, rank: Rank, order: u64, waiter: W) -> Place {
        self.arrivals += 1;
        self.lanes[rank as usize].queue.insert((order, self.arrivals), waiter);
        (order, self.arrivals)
    }

    /// False if the waiter has been let in.
    pub(super) fn leave(&mut self, rank: Rank, place: Place) -> bool {
        self.lanes[rank as usize].queue.remove(&place).is_some()
    }

    /// The next waiter to let in, and the number in flight with it.
    pub(super) fn next(&mut self, now: Moment) -> Option<(W, usize)> {
        let rank =
            RANKS.into_iter().find(|&rank| !self.lane(rank).queue.is_empty() && self.sendable_at(rank) <= now)?;
        let (_, waiter) = self.lanes[rank as usize].queue.pop_first()?;
        Some((waiter, self.send(rank, now)))
    }

    /// When `rank` may send, unless a reply comes first.
    pub(super) fn sendable_at(&self, rank: Rank) -> Moment {
        let lane = self.lane(rank);
        let has_room = self.capacity.has_room(self.in_flight(), 1.0);
        let has_room = match rank {
            // One at a time always moves, since the keys are stuck until then.
            Rank::CleanUp => lane.in_flight == 0 || (has_room && self.capacity.has_room(lane.in_flight, 0.5)),
            _ => has_room,
        };
        let room_at = if has_room { Moment::DAWN } else { self.last_sent + SILENCE };
        room_at.max(lane.next_probe.unwrap_or(Moment::DAWN))
    }

    /// `in_flight` is what the request was sent with.
    pub(super) fn finish(&mut self, rank: Rank, reply: Reply, sent: Moment, in_flight: usize, now: Moment) {
        let lane = &mut self.lanes[rank as usize];
        lane.in_flight -= 1;
        match reply {
            Reply::Answered => {
                (lane.failures_in_a_row, lane.next_probe) = (0, None);
                return self.capacity.answered(sent, in_flight, now);
            }
            // An owner's first try always goes: its retry is what waits.
            Reply::Failed if rank != Rank::Owner => {
                lane.failures_in_a_row = lane.failures_in_a_row.saturating_add(1);
                if lane.failures_in_a_row == OUTAGE {
                    lane.pause(now);
                }
            }
            Reply::Failed | Reply::Dropped => {}
        }
        self.capacity.unanswered(now.since(sent));
    }

    pub(super) fn add_renewals(&mut self, per_second: f64) {
        self.renewals += per_second;
    }

    pub(super) fn can_keep_another_lease(&self, now: Moment) -> bool {
        self.renewals < RENEWAL_SHARE * self.capacity.throughput(now)
    }

    fn send(&mut self, rank: Rank, now: Moment) -> usize {
        let lane = &mut self.lanes[rank as usize];
        lane.in_flight += 1;
        if lane.next_probe.is_some() {
            lane.pause(now);
        }
        self.last_sent = now;
        self.in_flight()
    }

    fn lane(&self, rank: Rank) -> &Lane<W> {
        &self.lanes[rank as usize]
    }

    fn in_flight(&self) -> usize {
        self.lanes.iter().map(|lane| lane.in_flight).sum()
    }
}

impl<W> Lane<W> {
    fn pause(&mut self, now: Moment) {
        self.next_probe = Some(now + BETWEEN_PROBES.after(self.failures_in_a_row - OUTAGE + 1));
    }
}
