//! What a case and a process share with others, which is nothing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use resilience::testing::{Effects, Sweep};
use resilience::{Idempotent, OnUnknown, Recovery, Registry, circuit_breaker, idempotent, rate_limit};
use resilience_tests::FaultyStore;
use tokio::runtime::Handle;

use super::charge;

#[tokio::test(start_paused = true)]
async fn the_users_own_stores_are_never_reached_and_work_afterwards() {
    #[idempotent(name = "named store", key = "key", scope = (), skip(bank), on_unknown = refuse, store = "money")]
    async fn named(bank: &Effects) -> anyhow::Result<u64> {
        Ok(bank.apply("named").await?)
    }
    let real = FaultyStore::new();
    let registry = Registry::builder().key_store(real.clone()).named_key_store("money", real.clone()).build().unwrap();
    let (_entered, plain) = (registry.enter(), Idempotent::new("plain", real.clone(), |options| options).unwrap());
    let call = async |bank: Effects| {
        registry.scope(charge(bank.clone())).await?;
        named(&bank).await?;
        let body = async |_| anyhow::Ok(bank.apply("plain").await?);
        plain.call(&(), &"key", &()).run(OnUnknown::refuse(), body).await
    };
    assert_eq!(Sweep::new(call).pairs(20).run().await.unwrap().points, 9);
    assert_eq!(real.round_trips(), 0);

    let afterwards = plain.call(&(), &"key", &()).run(OnUnknown::refuse(), async |_| anyhow::Ok(7_u64));
    assert_eq!((afterwards.await.unwrap(), real.round_trips()), (7, 2));
}

#[tokio::test(start_paused = true)]
async fn each_process_has_its_own_breakers_and_limits() {
    #[idempotent(name = "guarded", key = "key", scope = (), skip(bank), operation = op, on_unknown = rerun)]
    #[circuit_breaker(window = 1, cooldown = "24h")]
    #[rate_limit(rate = "1/h")]
    async fn pay(bank: Effects) -> anyhow::Result<u64> {
        Ok(bank.apply_once("charge", op.derived_key("charge")).await?)
    }
    Sweep::new(pay).pairs(40).run().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_passes_no_bulkhead_of_the_first_call_and_can_win_the_race_for_the_claim() {
    static WINNER: AtomicUsize = AtomicUsize::new(0);
    #[idempotent(name = "raced", key = "key", scope = (), skip(bank, call), on_unknown = refuse)]
    async fn pay(bank: Effects, call: usize) -> anyhow::Result<u64> {
        WINNER.store(call, Relaxed);
        Ok(bank.apply("charge").await?)
    }
    #[resilience::bulkhead(limit = 1)]
    async fn handler(bank: Effects, call: usize) -> anyhow::Result<u64> {
        pay(bank, call).await
    }
    let calls = AtomicUsize::new(1);
    let sweep = Sweep::new(|bank| handler(bank, calls.fetch_add(1, Relaxed))).check(|_, _| calls.store(1, Relaxed));
    sweep.only("duplicate@1").run().await.unwrap();
    assert_eq!(WINNER.load(Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_no_drop_guard_writes_and_the_body_does_not_go_on() {
    static WENT_ON: AtomicUsize = AtomicUsize::new(0);
    struct CleanUp(Effects);
    impl Drop for CleanUp {
        fn drop(&mut self) {
            tokio::spawn(self.0.apply("clean-up"));
        }
    }
    #[idempotent(name = "crashing", key = "key", scope = (), skip(bank), on_unknown = refuse, detach)]
    async fn pay(bank: Effects) -> anyhow::Result<u64> {
        let _guard = CleanUp(bank.clone());
        let charged = bank.apply("charge").await;
        WENT_ON.fetch_add(1, Relaxed);
        Ok(charged?)
    }
    let call = async |bank: Effects| {
        if let Some(record) = Registry::current().idempotent("crashing")?.unknown_record(&(), "key").await? {
            assert_eq!(record.cause(), Some(&resilience::UnknownCause::LostLease));
        }
        pay(bank).await
    };
    for case in ["crash@2", "crash-after@2"] {
        let sweep = Sweep::new(call).only(case).check(|bank, outcome| {
            assert_eq!(WENT_ON.swap(0, Relaxed), usize::from(outcome.is_some()));
            assert_eq!(bank.stands("clean-up"), outcome.is_some());
        });
        assert_eq!(sweep.run().await.unwrap().left_unknown, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn no_task_outlives_its_case_even_one_that_the_user_spawned() {
    #[idempotent(name = "spawned", key = "key", scope = (), skip(bank), operation = op, on_unknown = rerun, keep_input = ())]
    async fn pay(bank: Effects) -> anyhow::Result<u64> {
        Ok(bank.apply_once("charge", op.derived_key("charge")).await?)
    }
    let call = async |bank: Effects| {
        let worker = bank.clone();
        tokio::spawn(Recovery::new(Registry::current().idempotent("spawned")?, move |()| pay(worker.clone())).run());
        tokio::spawn(pay(bank)).await?
    };
    let no_tasks = |_: &Effects, _: Option<&_>| assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    Sweep::new(call).pairs(40).check(no_tasks).run().await.unwrap();
}

#[test]
fn sweeps_of_one_function_in_several_threads_give_the_same_report() {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn sweep() -> resilience::testing::Report {
        Sweep::new(charge).pairs(40).run().await.unwrap()
    }
    let reports = [(); 3].map(|()| std::thread::spawn(sweep)).map(|thread| thread.join().unwrap());
    assert!(reports.iter().all(|report| *report == reports[0]), "{reports:?}");
}
