//! What an operator sets and sees of a cache.

use axum::body::Body;
use axum::http::Request;
use http_body_util::BodyExt;
use resilience::axum::status_router;
use resilience::{Error, Registry, cache};
use resilience_tests::{ms, secs};
use tokio::time::{advance, sleep};
use tower::ServiceExt;

#[cache(name = "operated", ttl = "1m", stale = "1m", skip(answer))]
async fn menu(restaurant: &str, answer: u32) -> Result<u32, Error> {
    let _ = restaurant;
    sleep(ms(10)).await;
    Ok(answer)
}

/// Two misses, three that join, one hit and one stale hit.
async fn some_calls() {
    futures_util::future::join_all([(); 4].map(|()| menu("secret", 1))).await;
    assert_eq!(menu("secret", 2).await, Ok(1));
    advance(secs(60)).await;
    assert_eq!(tokio::join!(menu("secret", 3), menu("secret", 4)), (Ok(3), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_reload_changes_the_ttl_of_kept_values_and_the_capacity() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("resilience.toml");
    std::fs::write(&file, "[cache.operated]\nttl = \"1h\"").unwrap();
    let registry = Registry::builder().config_file(&file).build().unwrap();
    let _entered = registry.enter();
    let reload = |options: &str| {
        std::fs::write(&file, format!("[cache.operated]\n{options}")).unwrap();
        registry.reload()
    };
    menu("a", 1).await.unwrap();
    advance(secs(600)).await;
    reload("ttl = \"30m\"").unwrap();
    assert_eq!(menu("a", 2).await, Ok(1));
    assert!(reload("capacity = 0").unwrap_err().to_string().contains("`capacity` must be at least 1"));
    reload("ttl = \"5m\"\ncapacity = 1").unwrap();
    assert_eq!([menu("a", 3).await, menu("b", 4).await, menu("a", 5).await], [Ok(3), Ok(4), Ok(5)]);
}

#[tokio::test(start_paused = true)]
async fn the_status_page_has_its_counts_and_no_argument() {
    let registry = Registry::builder().build().unwrap();
    registry.scope(some_calls()).await;
    for (path, expected) in [
        ("/", "5 of 7 calls spared a load; 0 loading, 0 waiting"),
        ("/json", r#"{"values":1,"loading":0,"waiting":0,"hits":1,"stale_hits":1,"joined":3,"misses":2}"#),
    ] {
        let request = Request::get(path).body(Body::empty()).unwrap();
        let response = status_router::<()>(registry.clone()).oneshot(request).await.unwrap();
        let page = String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap();
        assert!(page.contains(expected) && !page.contains("secret"), "{page}");
    }
    assert!(!format!("{:?}", registry.cache("operated")).contains("secret"));
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn a_counter_tells_where_each_call_got_its_outcome() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _entered = (metrics::set_default_local_recorder(&recorder), resilience_tests::isolated());
    some_calls().await;
    let page = recorder.handle().render();
    for (result, count) in [("hit", 1), ("stale", 1), ("joined", 3), ("miss", 2)] {
        let line = format!("resilience_cache_calls_total{{policy=\"operated\",result=\"{result}\"}} {count}\n");
        assert!(page.contains(&line), "{page}");
    }
}
