//! Owners that die, stall or lose their store.

use resilience::{ErrorKind, Registry};
use resilience_tests::{Fault, secs};
use tokio::time::{sleep, timeout};

use crate::support::{Act, Failed, LEASE, Shop, checkout, kill_during, on_faulty_store, refusal, registry_on};

const WHOLLY_UNDONE: [&str; 4] = ["reserve", "charge", "undo charge", "undo reserve"];

#[tokio::test(start_paused = true)]
async fn a_fault_at_any_write_leaves_the_order_wholly_undone_and_no_step_after_an_undo() {
    let faults = [Fault::Hang, Fault::HangAfter, Fault::Fail, Fault::LoseReply, Fault::LandLate(secs(40))];
    for (fault, is_killed) in faults.into_iter().flat_map(|fault| [(fault, true), (fault, false)]) {
        for healthy in 0..13 {
            let (_entered, store) = on_faulty_store();
            let (link, shop) = (store.peer(), Shop::with(&[("book", Act::Decline); 3]));
            link.script(std::iter::repeat_n(Fault::Healthy, healthy).chain([fault]));
            link.always(if is_killed { Fault::Hang } else { Fault::Healthy });
            let _ = timeout(secs(if is_killed { 1 } else { 20 }), registry_on(link).scope(checkout(&shop))).await;
            sleep(LEASE * 3).await;

            let case = format!("{fault:?} after {healthy}, killed: {is_killed}");
            assert_eq!(checkout(&shop).await, Err(Failed::Declined), "{case}");
            assert_eq!(shop.effects(), WHOLLY_UNDONE, "{case}");
            let requests = shop.requests();
            assert!(requests.is_sorted_by_key(|request| request.starts_with("undo")), "{case}: {requests:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_in_an_undo_no_forward_step_runs_although_it_would_now_succeed() {
    let (_entered, store) = on_faulty_store();
    let shop = Shop::with(&[("book", Act::Decline), ("undo charge", Act::Hang)]);
    kill_during(&store, checkout(&shop)).await;
    shop.requests();
    assert_eq!(checkout(&shop).await, Err(Failed::Declined));
    assert_eq!(shop.requests(), ["undo charge Some(6)", "undo reserve Some(7)"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_loses_its_store_stops_its_step_with_its_lease() {
    let (_entered, store) = on_faulty_store();
    let shop = Shop::with(&[("charge", Act::Hang)]);
    store.script([Fault::Healthy; 4]);
    store.always(Fault::Fail);
    let stopped = timeout(LEASE + secs(10), checkout(&shop)).await.unwrap();
    refusal(stopped, ErrorKind::OutcomeUnknown);
    store.heal();
    Registry::current().flush().await;
    assert_eq!(checkout(&shop).await, Ok(4));
}
