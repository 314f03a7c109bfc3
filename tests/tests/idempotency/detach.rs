//! `detach`: a body that began finishes, whatever becomes of its caller.

use std::sync::Arc;
use std::time::Duration;

use resilience::{ErrorKind, Registry, bulkhead, fallback, idempotent, remaining, retry, timeout, with_deadline};
use resilience_tests::{AppError, Fault, FaultyStore, isolated, secs};
use tokio::time::{Instant, sleep};

use crate::support::{Act, Bank, Paid, assert_refused, assert_unknown, registry_on, started};

const SLOW: Act = Act::SucceedAfter(secs(100));

#[idempotent(name = "detached", key = key, scope = (), skip(bank, act), on_unknown = refuse, detach)]
#[bulkhead(limit = 1, queue = 1, max_wait = "1h")]
#[timeout("10m")]
async fn pay(bank: Arc<Bank>, key: u32, act: Act) -> Paid {
    bank.run(act).await
}

async fn abandon<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) {
    let task = started(call).await;
    task.abort();
    assert!(task.await.is_err_and(|error| error.is_cancelled()));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_began_is_recorded_and_flush_waits_for_it() {
    let (_entered, bank, start) = (isolated(), Arc::<Bank>::default(), Instant::now());
    abandon(pay(bank.clone(), 1, SLOW)).await;
    assert_refused(&pay(bank.clone(), 1, SLOW).await, ErrorKind::InProgress, true);
    Registry::current().flush().await;
    assert_eq!(start.elapsed().as_secs(), 100);
    assert_eq!(pay(bank, 1, Act::Fail).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn the_callers_deadline_ends_the_wait_and_not_the_body() {
    let (_entered, bank, start) = (isolated(), Arc::<Bank>::default(), Instant::now());
    assert_refused(&with_deadline(start + secs(1), pay(bank.clone(), 1, SLOW)).await, ErrorKind::Timeout, true);
    assert_eq!(start.elapsed(), secs(1));
    Registry::current().flush().await;
    assert_eq!(pay(bank, 1, Act::Fail).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn its_own_timeout_still_ends_a_detached_body() {
    let (_entered, bank) = (isolated(), Arc::<Bank>::default());
    abandon(pay(bank.clone(), 1, Act::Hang)).await;
    Registry::current().flush().await;
    assert_unknown(&pay(bank, 1, Act::Succeed).await);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_has_not_begun_does_not_run_and_frees_its_key() {
    let (store, bank) = (FaultyStore::new(), Arc::<Bank>::default());
    let _entered = registry_on(store.clone()).enter();
    store.script([Fault::DelayReply(secs(1))]);
    abandon(pay(bank.clone(), 1, Act::Succeed)).await;
    abandon(pay(bank.clone(), 2, SLOW)).await;
    // This one waits in the bulkhead's queue.
    abandon(pay(bank.clone(), 3, Act::Succeed)).await;
    Registry::current().flush().await;
    assert_eq!(bank.runs(), 1);
    assert_eq!((pay(bank.clone(), 1, Act::Succeed).await, pay(bank, 3, Act::Succeed).await), (Ok(2), Ok(3)));
}

#[idempotent(name = "detached_panic", key = 1, scope = (), on_unknown = refuse, detach)]
async fn panics_later() -> Paid {
    sleep(secs(1)).await;
    Bank::default().run(Act::Panic).await
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_a_caller_that_stayed_and_leaves_the_record_unknown_either_way() {
    for caller_stays in [true, false] {
        let _entered = isolated();
        if caller_stays {
            assert!(tokio::spawn(panics_later()).await.unwrap_err().is_panic());
        } else {
            abandon(panics_later()).await;
        }
        Registry::current().flush().await;
        assert_unknown(&panics_later().await);
    }
}

#[idempotent(name = "detached_outer", key = 1, scope = (), skip(bank), on_unknown = refuse, detach)]
async fn pays_later(bank: Arc<Bank>) -> Result<Option<Duration>, AppError> {
    let left = remaining();
    sleep(secs(1)).await;
    pay(bank, 1, Act::Succeed).await.map(|_| left)
}

#[tokio::test(start_paused = true)]
async fn the_body_keeps_its_callers_registry_and_not_its_deadline() {
    let (registry, bank) = (registry_on(FaultyStore::new()), Arc::<Bank>::default());
    abandon(registry.scope(with_deadline(Instant::now() + secs(5), pays_later(bank.clone())))).await;
    registry.flush().await;
    assert_eq!(registry.scope(pay(bank.clone(), 1, Act::Fail)).await, Ok(1));
    assert_eq!(registry.scope(pays_later(bank)).await, Ok(None));
}

#[idempotent(name = "detached_stacked", key = 1, scope = (), skip(bank, acts), on_unknown = rerun, detach)]
#[retry(attempts = 2)]
#[fallback(bank.inquire().map(|_| 0), on = [timeout, error])]
async fn stacked(bank: Arc<Bank>, acts: [Act; 2]) -> Paid {
    bank.run(acts[usize::from(bank.runs() > 0)]).await
}

#[tokio::test(start_paused = true)]
async fn a_fallback_answers_the_caller_while_the_retries_go_on_and_is_not_recorded() {
    let (_entered, bank, acts) = (isolated(), Arc::<Bank>::default(), [Act::RejectAfter(secs(2)), SLOW]);
    assert_eq!(with_deadline(Instant::now() + secs(1), stacked(bank.clone(), acts)).await, Ok(0));
    Registry::current().flush().await;
    assert_eq!(stacked(bank, acts).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_does_not_run_for_a_caller_that_left() {
    let (_entered, bank) = (isolated(), Arc::<Bank>::default());
    abandon(stacked(bank.clone(), [Act::Fail; 2])).await;
    Registry::current().flush().await;
    assert_eq!((bank.runs(), bank.inquiries()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_body_sees_no_task_local_whether_or_not_its_caller_stays() {
    tokio::task_local!(static TENANT: u32);
    #[idempotent(name = "detached_local", key = key, scope = (), on_unknown = refuse, detach)]
    async fn tenants(key: u32) -> Result<[Option<u32>; 2], AppError> {
        let before = TENANT.try_get().ok();
        sleep(secs(1)).await;
        Ok([before, TENANT.try_get().ok()])
    }
    let _entered = isolated();
    abandon(TENANT.scope(7, tenants(1))).await;
    Registry::current().flush().await;
    assert_eq!([tenants(1).await, TENANT.scope(7, tenants(2)).await], [Ok([None; 2]), Ok([None; 2])]);
}
