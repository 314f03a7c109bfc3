//! Topics that hang or refuse, beside a healthy one. Every relay here has the default options.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use resilience::outbox::Relay;
use resilience_tests::{AppError, secs};
use tokio::time::{Instant, sleep, timeout};

use crate::outbox::bench::{Backend, Bench, label, until};

on_both!(
    a_topic_that_hangs_holds_up_no_other,
    streams_that_hang_hold_up_no_other_of_their_topic,
    a_large_backlog_that_is_refused_holds_up_no_other_topic,
    a_healthy_topic_between_two_bursts_is_found,
    messages_that_come_after_bad_topics_fill_the_relay_are_published,
    a_refusing_broker_is_probed_and_served_soon_after_it_heals,
    a_run_of_bad_messages_does_not_hide_a_good_one_of_their_topic,
    draining_tries_every_message_of_a_refusing_topic,
);

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);
/// Stream keys, as SQL of a row's number.
const KEYS: [&str; 2] = ["NULL", "'s' || n"];

#[derive(Default)]
struct Broker {
    bad_calls: AtomicUsize,
    has_healed: AtomicBool,
}

/// What a topic's or a stream's name starts with says how it fails.
fn relay<DB: Backend>(bench: &Bench<DB>) -> (Relay<DB, AppError>, Arc<Broker>) {
    let (accepted, broker) = (Arc::clone(&bench.accepted), Arc::<Broker>::default());
    let shared = Arc::clone(&broker);
    let relay = bench.outbox.relay(move |delivery| {
        let (accepted, broker) = (Arc::clone(&accepted), Arc::clone(&shared));
        async move {
            if delivery.stream.as_ref().is_some_and(|stream| stream.starts_with("hangs")) {
                return pending().await;
            }
            if delivery.topic == "orders" || broker.has_healed.load(Relaxed) {
                accepted.lock().push(delivery);
                return Ok(());
            }
            broker.bad_calls.fetch_add(1, Relaxed);
            if delivery.topic.starts_with("hangs") { pending().await } else { Err(AppError::Transient) }
        }
    });
    (relay, broker)
}

/// 100 messages: half in one stream, and half in none. Gives the stream's labels.
async fn send_healthy<DB: Backend>(bench: &Bench<DB>) -> Vec<String> {
    let stream: Vec<_> = (0..50).map(|number| format!("a/{number}")).collect();
    bench.send(&stream.iter().flat_map(|label| [label, "loose"]).collect::<Vec<_>>()).await;
    stream
}

async fn expect_healthy<DB: Backend>(bench: &Bench<DB>, stream: &[String], case: &str) {
    let began = Instant::now();
    let _ = timeout(PUBLISH_TIMEOUT, until(async || bench.seen("").len() >= 100)).await;
    println!("{}, {case}: {:?}", DB::NAME, began.elapsed());
    assert_eq!((bench.seen("").len(), &*bench.seen("a/")), (100, stream), "{case}");
}

/// Runs a relay until `test` ends, and then empties the outbox.
async fn beside<DB: Backend>(bench: &Bench<DB>, test: impl AsyncFnOnce(&Broker)) {
    let (relay, broker) = relay(bench);
    tokio::select! {
        () = relay.run() => unreachable!(),
        () = test(&broker) => {}
    }
    let empty = if DB::NAME == "SQLite" { "DELETE FROM" } else { "TRUNCATE" };
    DB::sql(&bench.pool, &format!("{empty} resilience_outbox")).await;
    bench.accepted.lock().clear();
}

async fn behind<DB: Backend>(bench: &Bench<DB>, topic: &str, count: u32, count_after: u32) {
    for keys in KEYS {
        bench.fill(topic, keys, count).await;
        let stream = send_healthy(bench).await;
        bench.fill(topic, keys, count_after).await;
        let case = format!("{count} on {topic} before and {count_after} after, keys {keys}");
        beside(bench, async |_| expect_healthy(bench, &stream, &case).await).await;
    }
}

async fn a_topic_that_hangs_holds_up_no_other<DB: Backend>(bench: Bench<DB>) {
    behind(&bench, "'hangs'", 200, 0).await;
}

/// The scheduler's own tests hold it to half a second, on a clock that no load can slow.
async fn streams_that_hang_hold_up_no_other_of_their_topic<DB: Backend>(bench: Bench<DB>) {
    bench.fill("'orders'", "'hangs' || n", 20).await;
    bench.send(&["a/healthy"]).await;
    beside(&bench, async |_| {
        timeout(PUBLISH_TIMEOUT / 2, until(async || bench.seen("") == ["a/healthy"])).await.unwrap();
    })
    .await;
}

async fn a_large_backlog_that_is_refused_holds_up_no_other_topic<DB: Backend>(bench: Bench<DB>) {
    behind(&bench, "'refuses'", 200_000, 0).await;
}

async fn a_healthy_topic_between_two_bursts_is_found<DB: Backend>(bench: Bench<DB>) {
    behind(&bench, "'refuses'", 3000, 3000).await;
}

async fn messages_that_come_after_bad_topics_fill_the_relay_are_published<DB: Backend>(bench: Bench<DB>) {
    for keys in KEYS {
        bench.fill("'hangs' || (n % 6)", keys, 600).await;
        bench.fill("'refuses' || (n % 6)", &keys.replace("'s'", "'r'"), 600).await;
        beside(&bench, async |broker| {
            until(async || broker.bad_calls.load(Relaxed) >= 40).await;
            let stream = send_healthy(&bench).await;
            expect_healthy(&bench, &stream, &format!("after 12 bad topics, keys {keys}")).await;
        })
        .await;
    }
}

async fn a_refusing_broker_is_probed_and_served_soon_after_it_heals<DB: Backend>(bench: Bench<DB>) {
    bench.fill("'refuses'", "NULL", 1000).await;
    beside(&bench, async |broker| {
        let began = Instant::now();
        sleep(secs(4)).await;
        // One batch or two, six probes as the pause grows, and then at most one a second.
        let calls = broker.bad_calls.load(Relaxed) as u64;
        assert!(calls <= 32 + 6 + began.elapsed().as_secs(), "{calls}");
        broker.has_healed.store(true, Relaxed);
        timeout(secs(5), until(async || !bench.accepted.lock().is_empty())).await.unwrap();
        until(async || bench.left().await == (0, 0)).await;
        assert_eq!(bench.accepted.lock().len(), 1000);
    })
    .await;
}

async fn a_run_of_bad_messages_does_not_hide_a_good_one_of_their_topic<DB: Backend>(bench: Bench<DB>) {
    bench.send(&["bad"; 500]).await;
    bench.send(&["good"]).await;
    let relay = bench.relay(|delivery| if label(delivery) == "good" { Ok(()) } else { Err(AppError::Rejected) });
    timeout(PUBLISH_TIMEOUT, relay.run_until(until(async || bench.seen("") == ["good"]))).await.unwrap();
}

async fn draining_tries_every_message_of_a_refusing_topic<DB: Backend>(bench: Bench<DB>) {
    bench.fill("'refuses'", "NULL", 100).await;
    assert_eq!(relay(&bench).0.attempts(1).drain().await.unwrap(), 0);
    assert_eq!(bench.left().await, (0, 100));
}
