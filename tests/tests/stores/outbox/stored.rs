//! The table, and the rows that other releases leave in it.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::try_join_all;
use resilience::outbox::{Message, Outbox};
use resilience_tests::AppError;
use tokio::sync::Notify;

use crate::outbox::bench::{Backend, Bench};

on_both!(
    rows_of_format_1_are_delivered,
    the_first_releases_relay_finds_what_this_one_stores,
    a_row_of_a_later_format_is_kept_for_a_later_relay,
    headers_are_delivered_and_stored_where_no_earlier_relay_publishes_them,
    damaged_headers_make_a_dead_letter,
    headers_that_break_a_limit_are_refused,
    many_can_make_the_table_at_once,
    a_table_made_by_hand_is_used_as_it_is,
    a_table_of_a_later_version_is_refused,
);

async fn rows_of_format_1_are_delivered<DB: Backend>(bench: Bench<DB>) {
    if DB::NAME == "PostgreSQL" {
        DB::sql(&bench.pool, "CREATE FUNCTION unhex(text) RETURNS bytea RETURN decode($1, 'hex')").await;
    }
    DB::sql(&bench.pool, include_str!("format-1.sql")).await;
    bench.relay(|_| Ok(())).concurrency(1).drain().await.unwrap();
    let dead = bench.outbox.dead_letters(None).await.unwrap().remove(0);
    assert_eq!(dead.error, "too large");
    bench.outbox.resend(dead.message.id).await.unwrap();
    bench.drain().await;

    let accepted = bench.accepted.lock();
    let lines = accepted.iter().map(|got| {
        let at = got.enqueued_at.duration_since(UNIX_EPOCH).unwrap().as_millis();
        format!("{} {} {:?} {at} {} {:?}", got.id, got.topic, got.stream, got.attempt, got.payload)
    });
    let expected = [
        r"019b76da-a800-7000-8000-000000000001 loose None 1767225600000 1 [0, 255]",
        r#"019b76da-a800-7000-8000-000000000002 leased Some("é") 1767225600001 2 []"#,
        r#"019b76da-a800-7000-8000-000000000003 waiting Some("é") 1767225600002 1 [123, 125]"#,
        r#"019b76da-a800-7000-8000-000000000004 new Some("é") 1767225600003 1 [4]"#,
        r#"019b76da-a800-7000-8000-000000000005 dead Some("b") 1767225600004 1 [5]"#,
        r#"019b76da-a800-7000-8000-000000000006 held Some("b") 1767225600005 1 [6]"#,
    ];
    // Only streams have an order.
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|line| (line.contains("Some"), line.contains("\"b\"")));
    assert_eq!(lines, expected);
}

/// That relay claims the rows that are `ready` with a `due_at` in the past. Its writers and it store only times.
async fn the_first_releases_relay_finds_what_this_one_stores<DB: Backend>(bench: Bench<DB>) {
    bench.send(&["a/1", "a/2", "loose", "loose"]).await;
    bench.fill("'orders'", "NULL", 2).await;
    // One turn sorts them all, and one publish fails.
    let failed = Arc::new(Notify::new());
    let notify = Arc::clone(&failed);
    let relay = bench.relay(move |_| {
        notify.notify_one();
        Err(AppError::Transient)
    });
    relay.concurrency(1).backoff(Duration::ZERO, Duration::ZERO).run_until(failed.notified()).await;

    let now = UNIX_EPOCH.elapsed().unwrap().as_millis();
    DB::sql(&bench.pool, &format!("DELETE FROM resilience_outbox WHERE state = 'ready' AND due_at <= {now}")).await;
    assert_eq!(bench.left().await, (1, 0));
    DB::sql(&bench.pool, &format!("UPDATE resilience_outbox SET state = 'ready', due_at = {now}")).await;
    bench.drain().await;
    assert_eq!(bench.seen(""), ["a/2"]);
}

async fn a_row_of_a_later_format_is_kept_for_a_later_relay<DB: Backend>(bench: Bench<DB>) {
    bench.send(&["a/later"]).await;
    DB::sql(&bench.pool, "UPDATE resilience_outbox SET format = 3").await;
    bench.send(&["a/2", "b/1"]).await;
    bench.drain().await;
    assert_eq!(bench.seen(""), ["b/1"]);
    assert_eq!(bench.left().await, (2, 0));
}

/// Earlier relays publish only rows of format 1, and report each other one.
async fn headers_are_delivered_and_stored_where_no_earlier_relay_publishes_them<DB: Backend>(bench: Bench<DB>) {
    let headers = [("type", "a: é"), ("empty", ""), ("type", "b")].map(|(name, value)| (name.into(), value.into()));
    // The second is too large to come with its claim.
    let payloads = [vec![0, 0, 255], vec![0; Message::MAX_PAYLOAD], vec![]];
    let mut conn = bench.pool.acquire().await.unwrap();
    for payload in payloads.clone() {
        let add = |message: Message, (name, value): &(String, String)| message.header(name, value);
        let message = headers.iter().fold(Message::new("orders", payload).stream("a"), add);
        bench.outbox.enqueue(&mut conn, message).await.unwrap();
    }
    bench.outbox.enqueue(&mut conn, Message::new("orders", "plain")).await.unwrap();
    drop(conn);
    DB::sql(&bench.pool, "DELETE FROM resilience_outbox WHERE format = 1").await;
    assert_eq!(bench.drain().await, 3);
    for (delivery, payload) in bench.accepted.lock().iter().zip(payloads) {
        assert!(delivery.payload == payload && delivery.headers == headers, "{:?}", delivery.headers);
        assert_eq!((delivery.header("type"), delivery.header("Type")), (Some("a: é"), None));
    }
}

async fn damaged_headers_make_a_dead_letter<DB: Backend>(bench: Bench<DB>) {
    bench.send(&["no end"]).await;
    DB::sql(&bench.pool, "UPDATE resilience_outbox SET format = 2").await;
    assert_eq!(bench.relay(|_| Ok(())).attempts(1).drain().await.unwrap(), 0);
    let dead = bench.outbox.dead_letters(None).await.unwrap().remove(0);
    assert_eq!((&*dead.error, &*dead.message.payload), ("the message's headers are damaged", &b"no end"[..]));
}

async fn headers_that_break_a_limit_are_refused<DB: Backend>(bench: Bench<DB>) {
    let mut conn = bench.pool.acquire().await.unwrap();
    let mut enqueue = async |name: &str, value: &str| {
        bench.outbox.enqueue(&mut conn, Message::new("orders", "").header(name, value)).await
    };
    let largest = "v".repeat(Message::MAX_HEADERS - 3);
    enqueue("n", &largest).await.unwrap();
    for (name, value, cause) in [
        ("nn", &*largest, "headers are 8193 bytes"),
        ("", "v", "header name is 0 bytes"),
        ("n", "v\r\nadmin: yes", "control character"),
        ("n", "\0", "control character"),
        ("n\n", "v", "control character"),
    ] {
        let error = enqueue(name, value).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

const FORGET: &str = "DROP TABLE resilience_outbox; DROP TABLE resilience_schema";

async fn many_can_make_the_table_at_once<DB: Backend>(bench: Bench<DB>) {
    DB::sql(&bench.pool, FORGET).await;
    try_join_all((0..8).map(|_| Outbox::from_pool(bench.pool.clone()))).await.unwrap();
    bench.send(&["x"]).await;
    assert_eq!(bench.drain().await, 1);
}

async fn a_table_made_by_hand_is_used_as_it_is<DB: Backend>(bench: Bench<DB>) {
    DB::sql(&bench.pool, FORGET).await;
    DB::sql(&bench.pool, Outbox::<DB>::SCHEMA).await;
    bench.send(&["x"]).await;
    let outbox = Outbox::from_pool(bench.pool.clone()).await.unwrap();
    let backlog = outbox.backlog().await.unwrap();
    assert_eq!((backlog.pending, backlog.oldest.is_some()), (1, true));
}

async fn a_table_of_a_later_version_is_refused<DB: Backend>(bench: Bench<DB>) {
    DB::sql(&bench.pool, "UPDATE resilience_schema SET version = 2 WHERE component = 'outbox'").await;
    let error = Outbox::from_pool(bench.pool.clone()).await.unwrap_err().to_string();
    assert!(error.contains("the `outbox` tables are at version 2"), "{error}");
}
