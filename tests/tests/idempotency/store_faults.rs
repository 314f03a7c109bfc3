//! A store that fails, before the body and after it.

use std::error::Error as _;

use resilience::ErrorKind;
use resilience_tests::{AppError, Fault, ms, secs};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Act, LEASE, MODES, Mode, Process, STORE_WAIT, assert_refused, assert_unknown};

const FAILURES: [Fault; 5] = [Fault::Fail, Fault::LoseReply, Fault::LandLate(secs(1)), Fault::Hang, Fault::HangAfter];

#[tokio::test(start_paused = true)]
async fn a_failed_claim_runs_nothing_and_is_released_even_if_it_lands_late() {
    for fault in FAILURES {
        let (a, b) = Process::pair(Mode::Refuse);
        a.store.script([fault]);
        let began = Instant::now();
        let refused = a.pay(Act::Succeed).await;
        assert_refused(&refused, ErrorKind::Store, false);
        assert!(refused.unwrap_err().policy().source().is_some());
        assert!(began.elapsed() <= STORE_WAIT);
        sleep(secs(2)).await;
        assert_eq!(b.pay_with("key", 999, Act::Succeed).await, Ok(1), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_release_of_a_claim_outlasts_an_outage() {
    let (a, b) = Process::pair(Mode::Refuse);
    a.store.script([Fault::LoseReply]);
    a.store.always(Fault::Fail);
    assert_refused(&a.pay(Act::Succeed).await, ErrorKind::Store, false);
    sleep(LEASE * 2).await;
    a.store.heal();
    a.registry.flush().await;
    assert_eq!(b.pay(Act::Succeed).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_failed_claim_never_releases_another_calls_record() {
    for fault in FAILURES {
        for act in [Act::Succeed, Act::Fail, Act::Hang] {
            let (a, b) = Process::pair(Mode::Refuse);
            let _owner = a.start(act).await;
            let before = a.store.latest_record().await;
            b.store.script([fault]);
            b.pay(Act::Succeed).await.unwrap_err();
            sleep(secs(2)).await;
            assert_eq!(a.store.latest_record().await, before, "{fault:?}, {act:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_takeover_leaves_the_record_unknown() {
    for fault in FAILURES {
        let process = Process::new(Mode::Reconcile);
        process.pay(Act::Fail).await.unwrap_err();
        process.store.script([Fault::Healthy, fault]);
        assert_refused(&process.pay(Act::Succeed).await, ErrorKind::Store, true);
        sleep(secs(2)).await;
        assert_unknown(&process.pay(Act::Succeed).await);
        assert_eq!((process.bank.runs(), process.bank.inquiries()), (1, 1), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_sent_twice_do_no_harm() {
    for mode in MODES {
        for fault in [Fault::SendTwice, Fault::Echo(ms(5)), Fault::Echo(secs(25)), Fault::Echo(secs(100))] {
            let process = Process::new(mode);
            process.store.always(fault);
            assert_eq!(process.pay(Act::Reject).await, Err(AppError::Rejected));
            assert_eq!(process.pay(Act::SucceedAfter(LEASE)).await, Ok(2), "{fault:?}");
            sleep(secs(200)).await;
            assert_eq!(process.pay(Act::Succeed).await, Ok(2), "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_completion_is_sent_again() {
    for fault in FAILURES {
        let (a, b) = Process::pair(Mode::Rerun);
        a.store.script([Fault::Healthy, fault]);
        assert_eq!(a.pay(Act::Succeed).await, Ok(1));
        a.registry.flush().await;
        assert_eq!(a.store.round_trips(), 3, "{fault:?}");
        assert_eq!(b.pay(Act::Succeed).await, Ok(1), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_lands_late_neither_blocks_nor_undoes_the_completion() {
    for lands_after in [ms(100), secs(2)] {
        let (a, b) = Process::pair(Mode::Rerun);
        a.store.script([Fault::Healthy, Fault::LandLate(lands_after)]);
        assert_eq!(a.pay(Act::SucceedAfter(LEASE / 3 + ms(500))).await, Ok(1));
        sleep(LEASE * 2).await;
        assert_eq!(b.pay(Act::Succeed).await, Ok(1));
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_after_the_body_the_caller_gets_its_result_and_flush_waits_for_the_record() {
    for outage in [Fault::Fail, Fault::Hang] {
        for (act, result, later) in [(Act::Succeed, Ok(1), 1), (Act::Reject, Err(AppError::Rejected), 2)] {
            let (a, b) = Process::pair(Mode::Refuse);
            a.store.script([Fault::Healthy]);
            a.store.always(outage);
            let began = Instant::now();
            assert_eq!(a.pay(act).await, result);
            assert_eq!(began.elapsed(), STORE_WAIT);

            timeout(LEASE * 2, a.registry.flush()).await.expect_err("nothing is recorded yet");
            assert_unknown(&b.pay(Act::Succeed).await);
            a.store.heal();
            a.registry.flush().await;
            assert_eq!(b.pay(Act::Succeed).await, Ok(later));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn flush_has_nothing_to_wait_for_after_healthy_calls() {
    let (process, began) = (Process::new(Mode::Refuse), Instant::now());
    process.registry.flush().await;
    process.pay(Act::Succeed).await.unwrap();
    process.registry.flush().await;
    assert_eq!(began.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_full_backlog_refuses_new_calls_until_it_drains() {
    const CAP: usize = 10_000;
    let process = Process::new(Mode::Refuse);
    let calls = (0..CAP).map(|key| tokio::spawn(process.pay_with(&key.to_string(), 1, Act::SucceedAfter(secs(1)))));
    let calls: Vec<_> = calls.collect();
    sleep(ms(500)).await;
    process.store.always(Fault::Fail);
    for call in calls {
        call.await.unwrap().unwrap();
    }
    let refused = process.pay(Act::Succeed).await;
    assert_refused(&refused, ErrorKind::Store, false);
    assert!(refused.unwrap_err().to_string().contains("wait to be recorded"));
    process.store.heal();
    process.registry.flush().await;
    assert_eq!(process.pay(Act::Succeed).await, Ok(10_001));
}

#[tokio::test(start_paused = true)]
async fn a_failed_claim_that_lands_after_an_older_release_expired_is_released() {
    let process = Process::new(Mode::Refuse);
    process.pay(Act::Reject).await.unwrap_err();
    sleep(secs(119)).await;
    process.store.script([Fault::LandLate(secs(2))]);
    assert_refused(&process.pay(Act::Succeed).await, ErrorKind::Store, false);
    sleep(secs(60)).await;
    assert_eq!(process.pay(Act::Succeed).await, Ok(2));
}
