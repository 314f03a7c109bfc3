//! A store of the user's own that takes batches, or has several nodes.

use std::sync::Arc;

use parking_lot::Mutex;
use resilience::store::conformance::{Rule, check};
use resilience::store::{
    BatchLimits, Entry, KeyStore, MemoryStore, RecordId, StoreError, Swap, SwapRequest, Version, Write,
};
use resilience_tests::{Health, SlowStore, ms, secs};
use tokio::time::{Instant, sleep};

use crate::pressure::traffic::{Call, Traffic, assert_every_body_finished, goodput, recovery_time};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    AnswersBackwards,
    LeavesOutAnAnswer,
    Panics,
    Fails,
}

/// Takes one batch of up to 20 writes at a time, in 40 ms. That is 250 calls a second.
#[derive(Default)]
struct Batching {
    records: MemoryStore,
    flaw: Mutex<Option<Flaw>>,
    sizes: Mutex<Vec<usize>>,
}

impl KeyStore for Batching {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.records.get(id).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        self.records.swap(id, expected, write).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        self.records.list(after, limit).await
    }

    fn batch_limits(&self) -> Option<BatchLimits> {
        Some(BatchLimits { writes: 20, in_flight: 1 })
    }

    async fn swap_batch(&self, requests: &[SwapRequest<'_>]) -> Result<Vec<Result<Swap, StoreError>>, StoreError> {
        assert!(!requests.is_empty() && requests.is_sorted_by(|one, next| one.id < next.id));
        self.sizes.lock().push(requests.len());
        sleep(ms(40)).await;
        let mut answers = self.records.swap_batch(requests).await?;
        match *self.flaw.lock() {
            Some(Flaw::AnswersBackwards) => answers.reverse(),
            Some(Flaw::LeavesOutAnAnswer) => drop(answers.pop()),
            Some(Flaw::Panics) => panic!("the store has a bug"),
            Some(Flaw::Fails) => return Err(StoreError::new("the reply was lost")),
            None => {}
        }
        Ok(answers)
    }
}

#[tokio::test(start_paused = true)]
async fn the_conformance_suite_checks_batches() {
    check(Batching::default()).await.unwrap();
    for flaw in [Flaw::AnswersBackwards, Flaw::LeavesOutAnAnswer, Flaw::Fails] {
        let violation = check(Batching { flaw: Mutex::new(Some(flaw)), ..Batching::default() }).await.unwrap_err();
        assert_eq!(violation.rule(), Rule::Batch, "{flaw:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_shares_batches_and_a_lone_call_waits_for_none() {
    let store = Arc::new(Batching::default());
    let traffic = Traffic::on(Arc::clone(&store));
    traffic.burst(1);
    assert!(traffic.ended().await.iter().all(|call| call.ended - call.sent == ms(80)));
    traffic.burst(750);
    assert!(traffic.ended().await.iter().all(Call::succeeded));
    let sizes = store.sizes.lock();
    assert!(sizes.len() <= 82 && sizes.iter().max() == Some(&20), "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn at_five_times_its_capacity_batches_stay_full_and_a_refused_claim_writes_nothing() {
    for patience in [secs(60), secs(1)] {
        let (store, start) = (Arc::new(Batching::default()), Instant::now());
        let traffic = Traffic { patience, ..Traffic::on(Arc::clone(&store)) };
        traffic.steady(1250, secs(10)).await;
        let healed = Instant::now();
        traffic.steady(100, secs(4)).await;
        let calls = traffic.ended().await;
        let (served, back) = (goodput(&calls, start + secs(5), secs(5)), recovery_time(&calls, healed));
        assert!(served >= 200.0 && back < secs(1), "{patience:?}: {served}, {back:?}");
        if patience == secs(60) {
            assert_every_body_finished(&calls);
            assert_eq!(store.sizes.lock().iter().sum::<usize>(), 2 * calls.iter().filter(|call| call.began).count());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn long_bodies_keep_their_leases_in_batches() {
    let traffic = Traffic { body: secs(90), ..Traffic::on(Batching::default()) };
    traffic.steady(400, secs(20)).await;
    let calls = traffic.ended().await;
    assert_every_body_finished(&calls);
    assert!((1500..4000).contains(&calls.iter().filter(|call| call.succeeded()).count()));
}

#[tokio::test(start_paused = true)]
async fn batches_that_fail_or_panic_strand_no_key() {
    for flaw in [Flaw::Fails, Flaw::Panics, Flaw::LeavesOutAnAnswer] {
        let store = Arc::new(Batching { flaw: Mutex::new(Some(flaw)), ..Batching::default() });
        let traffic = Traffic::on(Arc::clone(&store));
        traffic.steady(20, secs(1)).await;
        let failed = traffic.ended().await;
        *store.flaw.lock() = None;
        traffic.policy.flush().await;
        sleep(secs(1)).await;
        for call in failed {
            assert!(!call.began && traffic.clone().call(call.key).await.succeeded(), "{flaw:?}");
        }
    }
}

struct Cluster([SlowStore; 3]);

impl KeyStore for Cluster {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.0[usize::from(self.node_of(id))].get(id).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        self.0[usize::from(self.node_of(id))].swap(id, expected, write).await
    }

    async fn list(&self, _: Option<RecordId>, _: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        Err(StoreError::unwritten("this test lists nothing"))
    }

    fn node_of(&self, id: RecordId) -> u16 {
        (id.0[0] % 3).into()
    }
}

#[tokio::test(start_paused = true)]
async fn a_sick_node_holds_up_only_its_own_keys() {
    for trouble in [Health::Stalled, Health::Silent, Health::Failing] {
        let nodes = [(); 3].map(|()| SlowStore::new(10, ms(2)));
        nodes[0].set(trouble);
        let traffic = Traffic::on(Cluster(nodes));
        traffic.steady(300, secs(10)).await;
        let served: Vec<_> = traffic.ended().await.into_iter().filter(Call::succeeded).collect();
        assert!((1900..2100).contains(&served.len()), "{trouble:?}: {}", served.len());
        assert!(served.iter().all(|call| call.ended - call.sent <= ms(6)), "{trouble:?}");
    }
}
