//! This process as a member of its fleet: its heartbeat, and what each shared policy learns from it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Fleet;
use super::clock::FleetClock;
use super::connection::Connection;
use super::key::{Contact, SharedKey};
use super::leases::{Claim, Holding, LEASE, Lease};
use super::roster::{Place, Proposal, Roster, member_holder, setting_holder};
use super::status::{FleetStatus, MemberStatus};
use super::task::{Next, Shared, wake};
use crate::table::PolicyKind;
use crate::telemetry::{Event, Reporter, Subscribers};
use crate::util::clock::Timestamp;

const HEARTBEAT: Duration = Duration::from_millis(500);
const MAX_NAME_CHARS: usize = 100;

/// A flush ends after so many of the fleet's timeouts, since calls that go on always leave more to report.
const FLUSH_TIMEOUTS: u32 = 3;

#[derive(Debug)]
pub(crate) struct Member {
    id: u64,
    name: String,
    key: Arc<SharedKey>,
    /// Goes up whenever the members or their settings change.
    version: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    roster: Roster,
    /// By policy, as in `rate_limit:maps`.
    own: BTreeMap<String, Proposal>,
    next_beat: Timestamp,
    clock: FleetClock,
}

impl Member {
    pub(crate) fn join(fleet: &Fleet, subscribers: &Subscribers) -> Arc<Self> {
        let connection = Connection::new(fleet.clone(), Reporter::new("fleet", None, subscribers));
        let (holdings, clock) = fleet.joined.clone().unwrap_or((Vec::new(), FleetClock::unread(Timestamp::now())));
        let mut roster = Roster::default();
        roster.update(&holdings);
        let member = Arc::new(Self {
            // Not from the thread's generator, which a program may have seeded alike in every process.
            id: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id()),
            name: fleet.member_name.chars().take(MAX_NAME_CHARS).collect(),
            key: SharedKey::new(&connection, "members".to_owned()),
            version: 1.into(),
            state: Mutex::new(State { roster, own: BTreeMap::new(), next_beat: Timestamp::MIN, clock }),
        });
        wake(&member);
        member
    }

    pub(crate) fn status(&self) -> FleetStatus {
        let (connection, state) = (&self.key.connection, self.state.lock());
        let others = state.roster.members().filter(|(id, _)| *id != self.id);
        let others = others.map(|(_, name)| MemberStatus { name: name.to_owned(), is_this_process: false });
        let mut members: Vec<_> =
            others.chain([MemberStatus { name: self.name.clone(), is_this_process: true }]).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        let differs = |(policy, own): &(&String, &Proposal)| state.roster.settings_of(policy).any(|it| it != **own);
        let health = connection.health.lock();
        FleetStatus {
            members,
            differing_settings: state.own.iter().filter(differs).map(|(policy, _)| policy.clone()).collect(),
            lost_for_seconds: health.lost_at.map(|at| Timestamp::now().since(at).as_secs_f64()),
            losses: health.losses,
            last_error: health.last_error.clone(),
            requests: connection.requests.load(Relaxed),
        }
    }

    /// Waits until each key has given back what no call uses, and has reported all that it knows, or is lost.
    pub(crate) async fn flush(&self) {
        let connection = &self.key.connection;
        let keys: Vec<_> = connection.tasks.lock().values().filter_map(Weak::upgrade).collect();
        let deadline = Timestamp::now() + FLUSH_TIMEOUTS * connection.fleet.timeout;
        // The keys are let go, so that one whose value was evicted ends its wait by being dropped.
        for flushed in keys.into_iter().filter_map(|key| key.flush()).collect::<Vec<_>>() {
            let _ = tokio::time::timeout_at(deadline.instant(), flushed).await;
        }
    }

    fn show(&self) {
        let (connection, members) = (&self.key.connection, self.state.lock().roster.place_of(self.id).members);
        let is_connected = connection.health.lock().alone == 0;
        connection.reporter.show_fleet(members, is_connected);
    }
}

impl Shared for Member {
    type Request = Lease;

    const IS_HEARTBEAT: bool = true;

    fn key(&self) -> Arc<SharedKey> {
        Arc::clone(&self.key)
    }

    fn next(self: &Arc<Self>, contact: Contact, now: Timestamp) -> Next<Lease> {
        let mut state = self.state.lock();
        // While it rejoins too, or the roster would forget those that are slower to come back.
        if now < state.next_beat && contact != Contact::Lost {
            return Next::Sleep(state.next_beat);
        }
        state.next_beat = now + HEARTBEAT;
        let settings = state.own.iter().map(|(policy, proposal)| setting_holder(policy, *proposal));
        let holders = settings.chain([member_holder(self.id, &self.name)]);
        let claims = holders.map(|holder| Claim { holder, least: 0, most: 0, wanted: 1 }).collect();
        Next::Send(Lease { limit: 0, lasts: LEASE, claims })
    }

    fn answered(self: &Arc<Self>, _: Lease, holdings: Vec<Holding>, clock: FleetClock) {
        let mut state = self.state.lock();
        state.clock = clock;
        let before = state.roster.members().count();
        if state.roster.update(&holdings) {
            self.version.fetch_add(1, Relaxed);
        }
        let members = state.roster.members().count();
        drop(state);
        if members != before {
            self.key.connection.reporter.emit(Event::FleetChanged { members });
        }
        self.show();
    }

    fn lost(self: &Arc<Self>) {
        self.show();
    }
}

/// One shared policy's view of the fleet, which its `per` instances have too.
#[derive(Debug)]
pub(crate) struct Membership {
    member: Arc<Member>,
    kind: PolicyKind,
    name: &'static str,
}

impl Membership {
    pub(crate) fn new(member: &Arc<Member>, kind: PolicyKind, name: &'static str) -> Arc<Self> {
        Arc::new(Self { member: Arc::clone(member), kind, name })
    }

    pub(crate) fn key(&self) -> Arc<SharedKey> {
        SharedKey::new(&self.member.key.connection, format!("{}:all:{}", self.kind, self.name))
    }

    /// As [`wake`]. A fleet in memory runs on its callers' runtime, so its heartbeat may have to start too.
    pub(crate) fn wake(&self, shared: &Arc<impl Shared>) {
        if !self.member.key.is_running() {
            wake(&self.member);
        }
        wake(shared);
    }

    /// Tells the other members this process's settings.
    pub(crate) fn propose(&self, proposal: Proposal) {
        let mut state = self.member.state.lock();
        if state.own.insert(self.policy(), proposal) != Some(proposal) {
            state.next_beat = Timestamp::MIN;
            self.member.version.fetch_add(1, Relaxed);
            drop(state);
            wake(&self.member);
        }
    }

    /// The settings of all members. A change in these, or in [`place`](Self::place), changes [`version`](Self::version).
    pub(crate) fn proposals(&self) -> Vec<Proposal> {
        let (state, policy) = (self.member.state.lock(), self.policy());
        state.roster.settings_of(&policy).chain(state.own.get(&policy).copied()).collect()
    }

    /// A process that has never reached its fleet takes the last place, whose share is rounded down.
    pub(crate) fn place(&self) -> Place {
        let (state, members) = (self.member.state.lock(), self.member.key.connection.fleet.expected_members);
        if state.clock.is_read() { state.roster.place_of(self.member.id) } else { Place { rank: members - 1, members } }
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.member.version.load(Relaxed)
    }

    /// False until the first heartbeat has ended. Until then, other members may have stricter settings.
    pub(crate) fn has_joined(&self) -> bool {
        self.member.key.connection.is_reached.borrow().is_some()
    }

    /// For a key that has had no reply of its own.
    pub(crate) fn clock(&self) -> FleetClock {
        self.member.state.lock().clock
    }

    pub(crate) fn own_id(&self) -> u64 {
        self.member.id
    }

    pub(crate) fn has_member(&self, id: u64) -> bool {
        self.member.state.lock().roster.members().any(|member| member.0 == id)
    }

    fn policy(&self) -> String {
        format!("{}:{}", self.kind, self.name)
    }
}
