//! Outbox rows.

use std::sync::Arc;

use parking_lot::Mutex;
use resilience::outbox::{Message, Outbox};
use sqlx::Pool;

use crate::load::Loaded;
use crate::shop::sql::Sql;

/// The topic, stream and attempt of each message that is due, stream by stream. Each has its first id and payload.
async fn drain<DB: Sql>(outbox: &Outbox<DB>, pool: &Pool<DB>) -> Vec<String> {
    let deliveries = Arc::new(Mutex::new(Vec::new()));
    let broker = Arc::clone(&deliveries);
    let relay = outbox.relay(move |delivery| {
        broker.lock().push(delivery);
        async { anyhow::Ok(()) }
    });
    relay.drain().await.unwrap();
    let enqueued = DB::ledger(pool, "message ").await;
    let mut deliveries = std::mem::take(&mut *deliveries.lock());
    deliveries.sort_by_key(|got| got.stream.clone().ok_or_else(|| got.topic.clone()));
    let lines = deliveries.into_iter().map(|got| {
        assert!(enqueued.contains(&format!("{} {}", got.topic, got.id)), "{got:?}");
        assert_eq!(got.payload, [&[0, 255], got.topic.as_bytes()].concat());
        format!("{} {} {}", got.topic, got.stream.as_deref().unwrap_or("-"), got.attempt)
    });
    lines.collect()
}

pub(crate) async fn leases_and_pauses_hold<DB: Sql>(Loaded { pool, .. }: &Loaded<Pool<DB>>) {
    let outbox = Outbox::from_pool(pool.clone()).await.unwrap();
    assert_eq!(drain(&outbox, pool).await, ["ready - 1"]);
    let left = outbox.backlog().await.unwrap();
    assert_eq!((left.pending, left.dead), (5, 1));
}

pub(crate) async fn every_message_is_published_in_order<DB: Sql>(Loaded { pool, .. }: &Loaded<Pool<DB>>) {
    let outbox = Outbox::from_pool(pool.clone()).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    let id = outbox.enqueue(&mut tx, Message::new("later", *b"\0\xfflater").stream("é")).await.unwrap();
    DB::note(&mut tx, &format!("message later {id}")).await;
    tx.commit().await.unwrap();
    let due = ["leased é 2", "waiting é 1", "new é 1", "later é 1", "failed - 2", "ready - 1"];
    assert_eq!(drain(&outbox, pool).await, due);

    let [dead] = &outbox.dead_letters(None).await.unwrap()[..] else { panic!("not one dead letter") };
    assert_eq!(dead.error, "dead was refused");
    assert!(outbox.resend(dead.message.id).await.unwrap());
    assert_eq!(drain(&outbox, pool).await, ["dead b 1", "held b 1"]);
    let left = outbox.backlog().await.unwrap();
    assert_eq!((left.pending, left.dead), (0, 0));
}
