//! An owner's writes to its record: the claim, renewals, checkpoints and the ending.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until};

use super::machine::{self, Doubt, Ending, Terms};
use super::policy::Idempotent;
use super::record::{Open, Record};
use super::request::Request;
use crate::backoff::Backoff;
use crate::canonical::Hash;
use crate::clock::Moment;
use crate::event::Event;
use crate::key_store::{RecordId, Store, StoreError, Swap, Version, Write};
use crate::policy::Policy;

/// An owner renews its lease this many times in one lease.
const RENEWALS: u32 = 3;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

/// Only an owner's own delayed writes make it try again, so this many means a broken store.
const MAX_CONFLICTS: usize = 16;

#[derive(Debug)]
pub(super) struct Lease {
    pub(super) policy: Idempotent,
    pub(super) id: RecordId,
    input: Hash,
    pub(super) doubt: Option<Doubt>,
    store: Store,
    pub(super) terms: Terms,
    owner: Version,
    /// The entry that the claim was written over.
    claimed_over: Option<Version>,
    pub(super) state: Mutex<State>,
    /// The version of our latest write. Holding it keeps our writes in order.
    written: tokio::sync::Mutex<Version>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) open: Open,
    pub(super) labels_used: HashSet<String>,
    /// Steps that began and never returned, or whose commit got no answer. Each may have had its effect.
    pub(super) steps_in_doubt: usize,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// The claim may or may not have landed.
    Unconfirmed,
    /// Nobody can take over before this moment.
    Held(Moment),
    /// Another owner has the record.
    Replaced,
    Ended,
}

impl Lease {
    pub(super) fn new(
        policy: &Idempotent,
        store: &Store,
        request: &Request,
        claimed_over: Option<Version>,
        open: Open,
        doubt: Option<Doubt>,
        terms: Terms,
    ) -> Self {
        let owner = Version(open.owner);
        Self {
            policy: policy.clone(),
            id: request.id,
            input: request.input_digest(),
            doubt,
            store: store.clone(),
            terms,
            owner,
            claimed_over,
            state: Mutex::new(State {
                open,
                labels_used: HashSet::new(),
                steps_in_doubt: 0,
                standing: Standing::Unconfirmed,
            }),
            written: tokio::sync::Mutex::new(owner),
        }
    }

    pub(super) async fn claim(&self) -> Result<Swap, StoreError> {
        let (record, sent) = (self.running(), Moment::now());
        let swap = self.swap(self.claimed_over, self.owner, &record, &record.encode()).await?;
        if let Swap::Written { at } = swap {
            let mut state = self.state.lock();
            state.open.first_claim.get_or_insert(at);
            state.standing = Standing::Held(sent + self.terms.lease);
        }
        Ok(swap)
    }

    /// Until when, as far as this process can tell, nobody can take over.
    pub(super) fn held_until(&self) -> Moment {
        if let Standing::Held(until) = self.state.lock().standing { until } else { Moment::DAWN }
    }

    /// Extends the lease and saves the finished steps. False if the record is no longer ours.
    pub(super) async fn renew(&self) -> Result<bool, StoreError> {
        let mut written = self.written.lock().await;
        if !matches!(self.state.lock().standing, Standing::Held(_)) {
            return Ok(false);
        }
        let (record, sent) = (self.running(), Moment::now());
        let ours = self.write(&mut written, Version::fresh(), &record, false).await?;
        if let standing @ Standing::Held(_) = &mut self.state.lock().standing {
            *standing = if ours { Standing::Held(sent + self.terms.lease) } else { Standing::Replaced };
        }
        Ok(ours)
    }

    pub(super) async fn keep_renewed(self: Arc<Self>) {
        let interval = self.terms.lease / RENEWALS;
        loop {
            let Standing::Held(until) = self.state.lock().standing else { return };
            sleep_until((until - self.terms.lease + interval).instant()).await;
            if self.renew().await.is_err() {
                self.report(&"a lease could not be renewed");
                sleep(BACKOFF.longest.min(interval / 2)).await;
            }
        }
    }

    /// Leaves the record as `ending` says, trying for as long as the record matters.
    pub(super) fn end(self: Arc<Self>, ending: Ending) -> impl Future<Output = ()> + Send + 'static {
        // Before the first poll, so that no step can start from here on.
        let (record, standing) = {
            let mut state = self.state.lock();
            let ending = match ending {
                Ending::Release if state.steps_in_doubt > 0 => Ending::Unknown,
                ending => ending,
            };
            // A takeover that did nothing has replaced nobody.
            if let (Ending::Release, Some(doubt), true) = (&ending, self.doubt, state.labels_used.is_empty()) {
                state.open.owner = doubt.owner;
            }
            (machine::end(&state.open, self.doubt, ending), std::mem::replace(&mut state.standing, Standing::Ended))
        };
        async move {
            let unconfirmed = standing == Standing::Unconfirmed;
            match self.write_patiently(&record, unconfirmed).await {
                Ok(false) if !unconfirmed => self.report(&"another call took over, so this attempt was not recorded"),
                Err(error) if !(unconfirmed && error.is_full()) => self.report(&"gave up recording an attempt"),
                _ => {}
            }
            self.policy.0.waiting.announce(self.id, self.input);
        }
    }

    async fn write_patiently(&self, record: &Record, unconfirmed: bool) -> Result<bool, StoreError> {
        let mut written = self.written.lock().await;
        let version = Version::fresh();
        let (mut failures, mut give_up) = (0, None);
        loop {
            let error = match self.write(&mut written, version, record, unconfirmed).await {
                Err(error) if !error.is_full() => error,
                done => return done,
            };
            if give_up.is_none() && !unconfirmed {
                self.report(&"the key store failed after the claim; recording goes on in the background");
            }
            let now = Moment::now();
            if now >= *give_up.get_or_insert(now + self.terms.ttl.max(self.terms.lease)) {
                return Err(error);
            }
            failures += 1;
            sleep(BACKOFF.jittered(failures)).await;
        }
    }

    /// False if the record has another owner.
    async fn write(
        &self,
        written: &mut Version,
        version: Version,
        record: &Record,
        unconfirmed: bool,
    ) -> Result<bool, StoreError> {
        let value = record.encode();
        let mut expected = Some(*written);
        for _ in 0..MAX_CONFLICTS {
            let Swap::Conflict(current) = self.swap(expected, version, record, &value).await? else {
                *written = version;
                return Ok(true);
            };
            expected = current.as_ref().map(|entry| entry.version);
            // A claim that has not landed yet must find another version when it does.
            let fences_claim = unconfirmed && machine::claim_could_land(self.claimed_over, current.as_ref());
            if !fences_claim && !machine::still_owns(self.owner, current.as_ref(), record) {
                return Ok(false);
            }
        }
        Err(StoreError::new("the store keeps refusing the version that it reports"))
    }

    async fn swap(
        &self,
        expected: Option<Version>,
        version: Version,
        record: &Record,
        value: &[u8],
    ) -> Result<Swap, StoreError> {
        let (keep, listed) = (machine::keep(record, self.terms), record.is_listed());
        self.store.swap(self.id, expected, Write { version, value, keep, listed }).await
    }

    fn running(&self) -> Record {
        Record::Open(self.state.lock().open.clone())
    }

    pub(super) fn report(&self, reason: crate::error::Reason) {
        self.policy.reporter().emit(Event::RecordTrouble { reason });
    }
}
