//! The layer's `per`.

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::get;
use resilience::options::Rate;
use resilience::tower::PolicyLayer;
use resilience::{CircuitBreaker, Error, ErrorKind, PolicyKind, RateLimit};
use resilience_tests::secs;
use tower::{Layer, ServiceExt};

use crate::support::declaring;

#[tokio::test(start_paused = true)]
async fn each_tenant_has_its_own_limit_up_to_a_cap_and_a_second_layer_sets_a_total() {
    let builder = declaring(&[PolicyKind::RateLimit], "tenants");
    let registry = builder.rate_limit("tenants", |r| r.rate(Rate::new(1, secs(3600))).per_limit(2)).build().unwrap();
    let each = PolicyLayer::for_axum()
        .rate_limit(registry.rate_limit("tenants").unwrap())
        .per(|request: &Request| request.headers().get("tenant").cloned());
    let total =
        PolicyLayer::for_axum().rate_limit(RateLimit::new("all", |r| r.rate(Rate::new(4, secs(3600)))).unwrap());
    let app = Router::new().route("/", get("soup")).layer(each).layer(total);
    for (tenant, status) in [("a", 200), ("a", 429), ("b", 200), ("c", 503), ("c", 429)] {
        let request = Request::get("/").header("tenant", tenant).body(Body::empty()).unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), status, "{tenant}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_host_opens_only_its_own_breaker() {
    let layer = PolicyLayer::new().circuit_breaker(CircuitBreaker::new("hosts", |b| b.window(1)).unwrap());
    let hosts = tower::service_fn(async |host: &'static str| if host == "dead" { Err("down") } else { Ok(()) });
    let service = layer.per(|host: &&'static str| *host).layer(hosts);
    assert_eq!(service.clone().oneshot("dead").await.unwrap_err().to_string(), "down");
    let refused = service.clone().oneshot("dead").await.unwrap_err();
    assert_eq!(refused.downcast::<Error>().unwrap().kind(), ErrorKind::CircuitOpen);
    service.oneshot("well").await.unwrap();
}
