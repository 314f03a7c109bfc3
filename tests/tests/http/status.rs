use axum::Router;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use resilience::axum::status_router;
use resilience::store::{KeyStore, MemoryStore, RecordId, Version, Write};
use resilience::{PolicyKind, Registry, idempotent};
use resilience_tests::{AppError, Fault, FaultyStore};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::{Server, declaring};

async fn serve(registry: &Registry) -> Server {
    Server::start(Router::new().nest("/ops", status_router(registry.clone()))).await
}

async fn page_of(registry: &Registry) -> String {
    serve(registry).await.get("/ops").await.text().await.unwrap()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).unwrap().0
}

/// What the top of the page draws attention to.
async fn troubles_of(registry: &Registry) -> String {
    between(&page_of(registry).await, "<main>", "<section>").to_owned()
}

#[idempotent(name = "shown_charge", key = key, scope = (), on_unknown = refuse)]
async fn lost_charge(key: &str) -> Result<(), AppError> {
    Err(AppError::Transient)
}

async fn with_unknown_outcome() -> (Registry, FaultyStore) {
    let store = FaultyStore::new();
    let registry = Registry::builder().key_store(store.clone()).build().unwrap();
    registry.scope(lost_charge("secret-key")).await.unwrap_err();
    registry.flush().await;
    (registry, store)
}

#[tokio::test]
async fn the_json_is_the_snapshot_with_stores() {
    let (registry, _) = with_unknown_outcome().await;
    let mut served: Value = serve(&registry).await.get("/ops/json").await.json().await.unwrap();
    assert_eq!(served["policies"][0]["status"]["unknown_records"], 1);
    let mut taken = serde_json::to_value(registry.snapshot_with_stores().await).unwrap();
    for snapshot in [&mut served, &mut taken] {
        let found = &mut snapshot["policies"][0]["status"]["unfinished"][0];
        assert!(found["oldest_seconds"].take().is_u64() && found["state"] == "unknown");
    }
    assert_eq!(served, taken);
}

#[tokio::test]
async fn it_answers_only_where_it_is_mounted_and_only_reads() {
    let status = || status_router(Registry::builder().build().unwrap());
    let nested = Server::start(Router::new().nest("/a/{tenant}/b", status()).nest("/slash/", status())).await;
    for (path, expected) in [("/a/7/b", 200), ("/a/7/b/json", 200), ("/slash/", 200), ("/slash/json", 200), ("/", 404)]
    {
        assert_eq!(nested.get(path).await.status(), expected, "{path}");
    }
    let root = Server::start(status()).await;
    for path in ["/", "/json"] {
        assert_eq!(root.get(path).await.status(), 200);
        assert_eq!(root.post(path).send().await.unwrap().status(), 405);
    }
}

#[tokio::test]
async fn an_open_breaker_and_a_full_bulkhead_come_first_in_words() {
    let builder = Registry::builder().circuit_breaker("pay", |b| b.window(1)).bulkhead("pay", |b| b.limit(1));
    let registry = builder.build().unwrap();
    let (breaker, bulkhead) = (registry.circuit_breaker("pay").unwrap(), registry.bulkhead("pay").unwrap());
    assert!(troubles_of(&registry).await.contains("Nothing needs attention"));

    breaker.call(async { Err::<(), _>(()) }).await.unwrap_err();
    let mut holder = Box::pin(bulkhead.call(std::future::pending::<()>()));
    assert!((&mut holder).now_or_never().is_none());
    let troubles = troubles_of(&registry).await;
    assert!(troubles.contains(">Open<") && troubles.contains(">Full<"), "{troubles}");

    drop(holder);
    breaker.reset();
    breaker.per("host").unwrap().call(async { Err::<(), _>(()) }).await.unwrap_err();
    let troubles = troubles_of(&registry).await;
    assert!(troubles.contains(">Partly open<") && !troubles.contains("Full"), "{troubles}");
}

#[tokio::test]
async fn a_paused_rate_limit_comes_first() {
    #[resilience::rate_limit(rate = "10/s")]
    async fn throttled() -> anyhow::Result<axum::http::Response<()>> {
        Ok(axum::http::Response::builder().status(429).header("retry-after", "60").body(())?)
    }
    let registry = Registry::builder().build().unwrap();
    registry.scope(throttled()).await.unwrap();
    let troubles = troubles_of(&registry).await;
    assert!(troubles.contains(">Paused<"), "{troubles}");
}

#[tokio::test]
async fn unknown_outcomes_come_first_and_so_does_a_store_that_hides_them() {
    let (registry, store) = with_unknown_outcome().await;
    assert!(troubles_of(&registry).await.contains(">1 unknown outcome<"));
    assert!(!page_of(&registry).await.contains("secret-key"));
    store.always(Fault::Fail);
    assert!(troubles_of(&registry).await.contains(">Store failing<"));
}

#[tokio::test]
async fn unfinished_operations_are_listed_by_function_and_state_with_the_oldest() {
    let (registry, store) = with_unknown_outcome().await;
    store.jump_clock(resilience_tests::secs(3 * 3600));
    registry.scope(lost_charge("later")).await.unwrap_err();
    let troubles = troubles_of(&registry).await;
    let table = between(&troubles, "Unfinished operations", "</table>");
    for part in [">shown_charge<", ">unknown<", "<td>2</td><td>3 h</td>"] {
        assert!(table.contains(part), "{part} in {table}");
    }
}

#[tokio::test]
async fn records_that_were_not_all_counted_do_not_show_as_healthy() {
    let without_store = Registry::builder().build().unwrap();
    without_store.idempotent("shown_charge").unwrap();
    assert!(troubles_of(&without_store).await.contains(">Records not counted<"));

    let store = MemoryStore::new();
    let registry = Registry::builder().key_store(store.clone()).build().unwrap();
    registry.idempotent("shown_charge").unwrap();
    assert!(troubles_of(&registry).await.contains("Nothing needs attention"));
    let damaged = Write { version: Version::fresh(), value: b"?", keep: resilience_tests::secs(600), listed: true };
    store.swap(RecordId([0; 32]), None, damaged).await.unwrap();
    assert!(troubles_of(&registry).await.contains(">Records partly counted<"));
}

#[tokio::test]
async fn the_page_has_counts_and_settings_with_their_layers() {
    let registry = Registry::builder().circuit_breaker("pay", |b| b.probes(7)).build().unwrap();
    let breaker = registry.circuit_breaker("pay").unwrap();
    breaker.force_open();
    breaker.call(async { Ok::<_, ()>(()) }).await.unwrap_err();
    let page = page_of(&registry).await;
    for part in [
        "<b>1</b> refused",
        "<td>probes</td><td>7</td><td>builder</td>",
        "<td>min_calls</td><td>20</td><td>default</td>",
        "<td>cooldown</td><td>none</td><td>default</td>",
    ] {
        assert!(page.contains(part), "{part}");
    }
}

#[tokio::test]
async fn a_name_that_holds_html_stays_text() {
    let name = r#""><b>bold</b> & </title>"#;
    let registry = declaring(&[PolicyKind::CircuitBreaker], name).build().unwrap();
    registry.circuit_breaker(name).unwrap().force_open();
    let page = page_of(&registry).await;
    assert!(page.contains("&quot;&gt;&lt;b&gt;bold&lt;/b&gt; &amp; &lt;/title&gt;"));
    assert!(!page.contains("<b>bold"));
}

#[tokio::test]
async fn nothing_is_cached_and_only_the_pages_own_style_and_script_may_run() {
    let registry = Registry::builder().build().unwrap();
    let (server, page) = (serve(&registry).await, page_of(&registry).await);
    for path in ["/ops", "/ops/json"] {
        let response = server.get(path).await;
        assert_eq!(response.headers()["cache-control"], "no-store");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{policy}");
        for tag in ["style", "script"] {
            let hash = Sha256::digest(between(&page, &format!("<{tag}>"), &format!("</{tag}>")).replace('\r', ""));
            assert!(policy.contains(&format!("{tag}-src 'sha256-{}';", BASE64_STANDARD.encode(hash))), "{policy}");
        }
    }
}
