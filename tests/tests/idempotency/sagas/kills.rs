//! Owners that die, stall or lose their store.

use std::cell::RefCell;

use resilience::testing::{EffectError, Effects, Sweep};
use resilience::{Classify, ErrorKind, Registry, Saga, UnknownRecord, idempotent};
use resilience_tests::{Fault, secs};
use tokio::time::timeout;

use crate::sagas::support::{Act, Failed, LEASE, Shop, as_decline, checkout, kill_during, on_faulty_store, refusal};

const REQUESTS: [&str; 5] = ["reserve", "charge", "book", "undo charge Some(6)", "undo reserve Some(7)"];

#[derive(Default)]
struct Log {
    /// Each with whether its effect had happened already.
    requests: Vec<(String, bool)>,
    /// The latest request, each time that the record had it in doubt before a call.
    in_doubt: Vec<String>,
}

thread_local! {
    static LOG: RefCell<Log> = RefCell::default();
}

/// Declines the booking. A request is logged even if it never arrives.
async fn send(effects: &Effects, name: &str, undoing: Option<String>) -> Result<usize, Failed> {
    let request = undoing.clone().unwrap_or(name.to_owned());
    let has_happened = effects.stands(name) != undoing.is_some();
    LOG.with_borrow_mut(|log| log.requests.push((request, has_happened)));
    let failed = |error: EffectError| if error.classify().no_effect() { Failed::Unreachable } else { Failed::NoReply };
    match undoing {
        Some(_) => effects.undo(name).await.map_err(failed)?,
        None if name == "book" => return Err(Failed::Declined),
        None => drop(effects.apply_once(name, "key").await.map_err(failed)?),
    }
    Ok(name.len())
}

async fn order<'a>(saga: Saga<'a, Failed>, effects: &'a Effects) -> Result<(), Failed> {
    for name in ["reserve", "charge", "book"] {
        let undo = move |value| send(effects, name, Some(format!("undo {name} {value:?}")));
        saga.step(name, send(effects, name, None), undo).await?;
    }
    Ok(())
}

#[idempotent(name = "swept rerun", key = "key", scope = (), skip(effects), operation = op, record_err = as_decline,
             on_unknown = rerun, effects = steps)]
async fn rerunning(effects: &Effects) -> Result<(), Failed> {
    op.saga(|saga| order(saga, effects)).await
}

#[idempotent(name = "swept refuse", key = "key", scope = (), skip(effects), operation = op, record_err = as_decline,
             on_unknown = refuse, effects = steps)]
async fn refusing(effects: &Effects) -> Result<(), Failed> {
    op.saga(|saga| order(saga, effects)).await
}

async fn unknown(name: &'static str) -> Result<Option<UnknownRecord>, Failed> {
    Ok(Registry::current().idempotent(name).unwrap().unknown_record(&(), "key").await?)
}

/// Sweeps a declined order with single faults. `check` says which requests may have been repeated.
async fn sweep<F>(call: impl Fn(Effects) -> F, check: impl Fn(&Log))
where
    F: Future<Output = Result<(), Failed>>,
{
    let sweep = Sweep::new(call).pairs(0).check(|effects, outcome| {
        assert_eq!(outcome, Some(&Err(Failed::Declined)));
        assert!(!effects.stands("reserve") && !effects.stands("charge"));
        let log = LOG.take();
        let mut requests: Vec<_> = log.requests.iter().map(|(request, _)| request).collect();
        requests.dedup();
        assert_eq!(requests, REQUESTS);
        check(&log);
    });
    assert!(sweep.run().await.unwrap().singles > 130);
}

#[tokio::test(start_paused = true)]
async fn a_fault_at_any_point_leaves_the_order_wholly_undone_and_repeats_only_the_request_in_doubt() {
    let call = async |effects: Effects| {
        if let Some(record) = unknown("swept rerun").await? {
            let undo = record.step_to_undo().filter(|_| record.undo_is_in_doubt()).map(|step| format!("undo {step}"));
            let is_in_doubt = |request: &&String| {
                record.steps_in_doubt().chain(undo.as_deref()).any(|name| request.starts_with(name))
            };
            LOG.with_borrow_mut(|Log { requests, in_doubt }| {
                in_doubt.extend(requests.last().map(|(request, _)| request).filter(is_in_doubt).cloned());
            });
        }
        rerunning(&effects).await
    };
    sweep(call, |log| {
        let repeated = log.requests.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| &pair[1]);
        match (&repeated.collect::<Vec<_>>()[..], &log.in_doubt[..]) {
            ([], []) => {}
            ([(request, _)], [in_doubt, ..]) => assert_eq!(request, in_doubt),
            // The provider turned it down, so it was never in doubt.
            ([(request, false)], []) if request != "book" => {}
            other => panic!("repeated and in doubt: {other:?}"),
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_refuse_and_the_runbook_a_fault_at_any_point_repeats_no_effect() {
    let call = async |effects: Effects| {
        if let Some(record) = unknown("swept refuse").await? {
            // A person looks only once no request can still land.
            tokio::time::sleep(LEASE).await;
            let step = record.steps_in_doubt().map(str::to_owned).find(|step| effects.stands(step));
            match (step, record.step_to_undo()) {
                (Some(step), _) => record.step_done(&step, &step.len()).await?,
                (_, Some(step)) if !effects.stands(step) => record.undo_done().await?,
                _ => record.release().await?,
            }
        }
        refusing(&effects).await
    };
    sweep(call, |log| {
        assert!(log.requests.iter().all(|(_, had_happened)| !had_happened), "{:?}", log.requests);
    })
    .await;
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
