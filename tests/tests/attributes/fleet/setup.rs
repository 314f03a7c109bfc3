//! How `shared` is set, and what is said when it cannot work.

use axum::body::Body;
use http_body_util::BodyExt;
use resilience::fleet::MemoryFleet;
use resilience::options::Rate;
use resilience::status::Status;
use resilience::tower::PolicyLayer;
use resilience::{Bulkhead, Error, ErrorKind, Registry, bulkhead, circuit_breaker, rate_limit};
use resilience_tests::secs;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use crate::fleet::support::members;

#[rate_limit(name = "maps", rate = "1/m", per = tenant, shared)]
#[bulkhead(name = "maps", limit = 40, shared)]
#[circuit_breaker(name = "maps", shared)]
async fn geocode(tenant: u64) -> Result<(), Error> {
    Ok(())
}

#[rate_limit(name = "by hash", rate = "1/m", per = flag)]
async fn by_hash(flag: bool) -> Result<(), Error> {
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_test_needs_no_fleet_and_a_process_does() {
    let refusal = geocode(1).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Config);
    assert!(refusal.to_string().contains("`maps` is shared, and there is no fleet: call `fleet(..)`"), "{refusal}");
    assert!(Registry::builder().install().unwrap_err().to_string().contains("`maps` is shared, and there is no fleet"));

    let registry = Registry::builder().build().unwrap();
    assert_eq!(registry.snapshot().fleet, None);
    registry.scope(geocode(1)).await.unwrap();
    assert_eq!(registry.scope(geocode(1)).await.unwrap_err().kind(), ErrorKind::RateLimited);
    assert_eq!(registry.snapshot().fleet.unwrap().members.len(), 1);
}

#[test]
fn a_registry_can_be_built_and_steered_before_there_is_a_runtime() {
    let fleet = MemoryFleet::new();
    let [one, other] = [(); 2].map(|()| Registry::builder().fleet(fleet.clone()).build().unwrap());
    one.circuit_breaker("maps").unwrap().force_open();
    for _ in 0..2 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        for registry in [&one, &other] {
            assert_eq!(runtime.block_on(registry.scope(geocode(1))).unwrap_err().kind(), ErrorKind::CircuitOpen);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_environment_can_turn_it_off_and_a_reload_cannot() {
    let off = [("RESILIENCE__RATE_LIMIT__MAPS__SHARED", "false")];
    let members = members(&MemoryFleet::new(), 2, |_, builder| builder.env_from(off)).await;
    for member in &members {
        member.scope(geocode(1)).await.unwrap();
    }
    let settings = toml::from_str("[bulkhead.maps]\nshared = false").unwrap();
    let problem = members[0].reload_with(settings).unwrap_err();
    assert_eq!(problem.problems(), ["bulkhead `maps`: `shared` cannot change while the process runs"]);
}

#[test]
fn what_cannot_be_shared_says_why() {
    let problem = Registry::builder().rate_limit("by hash", |r| r.shared(true)).build().unwrap_err();
    assert!(problem.to_string().contains("with `per`, write `shared` in the attribute"), "{problem}");
    let problem = Bulkhead::new("db", |b| b.shared(true)).unwrap_err();
    assert!(problem.to_string().contains("get this from `Registry::bulkhead`"), "{problem}");
    let problem = Registry::builder().bulkhead("maps", |b| b.adaptive(true)).build().unwrap_err();
    assert!(problem.to_string().contains("cannot be `shared`"), "{problem}");
    drop(by_hash(true));
}

#[tokio::test(start_paused = true)]
async fn a_layer_shares_each_key() {
    let rate = Rate::new(1, secs(60));
    let members = members(&MemoryFleet::new(), 2, |_, it| it.rate_limit("in", |r| r.rate(rate).shared(true))).await;
    let passes = async |member: usize, tenant: u64| {
        let layer = PolicyLayer::new().rate_limit(members[member].rate_limit("in").unwrap()).per_key(|it: &u64| *it);
        layer.layer(tower::service_fn(|_| std::future::ready(Ok::<_, Error>(())))).oneshot(tenant).await.is_ok()
    };
    assert!(passes(0, 7).await && !passes(1, 7).await && passes(1, 8).await);
}

#[tokio::test(start_paused = true)]
async fn the_status_page_shows_the_members_and_a_lost_fleet() {
    let fleet = MemoryFleet::new();
    let members = members(&fleet, 3, |_, builder| builder).await;
    let page = async || {
        let router = resilience::axum::status_router::<()>(members[0].clone());
        let response = router.oneshot(http::Request::new(Body::empty())).await.unwrap();
        String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
    };
    let calm = page().await;
    assert!(["3 members", "(this process)", "Connected"].iter().all(|words| calm.contains(words)), "{calm}");
    fleet.disconnect();
    sleep(secs(3)).await;
    let lost = page().await;
    assert!(
        ["1 thing to look at", "Redis lost", "the fleet is disconnected"].iter().all(|words| lost.contains(words)),
        "{lost}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_new_values_keeps_those_of_the_last_seconds_and_not_of_ten_minutes() {
    let registry = Registry::builder().rate_limit("api", |r| r.rate(Rate::per_second(1)).shared(true)).build().unwrap();
    let limit = registry.rate_limit("api").unwrap();
    for visitor in 0..30_000_u32 {
        limit.per_key(&visitor).unwrap();
        if visitor % 250 == 0 {
            sleep(secs(1)).await;
        }
    }
    let Some(Status::RateLimit(status)) = registry.snapshot().policies.remove(0).status else { panic!("no status") };
    assert!((9000..=11_000).contains(&status.values), "{}", status.values);
}

#[tokio::test(start_paused = true)]
async fn a_shared_policy_has_a_lower_default_cap_on_its_values() {
    let registry = Registry::builder().build().unwrap();
    registry.scope(geocode(1)).await.unwrap();
    let snapshot = serde_json::to_string(&registry.snapshot()).unwrap();
    assert_eq!(snapshot.matches(r#""option":"per_limit","value":"200000""#).count(), 3, "{snapshot}");
}
