//! Each host has a breaker and a bulkhead of its own.

use futures_util::future::try_join_all;
use resilience::options::Rate;
use resilience::reqwest::PolicyMiddleware;
use resilience::{ErrorKind, RateLimit};
use resilience_tests::{isolated, ms, secs};

use crate::support::Reply::{Drip, Header, Status};
use crate::support::{NAME, Server, client, client_with, kind, running};

#[tokio::test]
async fn a_failing_host_opens_only_its_own_breaker() {
    let (client, _registry) = client(|b| b.circuit_breaker(NAME, |b| b.window(3).cooldown(secs(60))));
    let (bad, good) = (Server::start([Status(500)]), Server::start([Status(404)]));
    assert_eq!(client.get(&bad.url).send().await.unwrap().status(), 500);
    assert_eq!(kind(client.get(format!("{}/other?path", bad.url)).send().await), ErrorKind::CircuitOpen);
    for _ in 0..5 {
        assert_eq!(client.get(&good.url).send().await.unwrap().status(), 404);
    }
    let other_scheme = client.post(bad.url.replace("http", "https")).timeout(ms(500)).send().await.unwrap_err();
    assert!(!other_scheme.is_middleware(), "{other_scheme:?}");
}

#[tokio::test]
async fn a_circle_of_redirects_is_not_retried_and_opens_no_breaker() {
    let (client, _registry) = client(|b| b.circuit_breaker(NAME, |b| b.window(1)));
    let server = Server::start([Header(302, "location", "/".into())]);
    for round in 1..=2 {
        assert!(client.get(&server.url).send().await.unwrap_err().is_redirect());
        assert_eq!(server.requests(), 11 * round);
    }
}

#[tokio::test]
async fn a_full_host_leaves_room_for_the_others() {
    let (client, _registry) = client(|b| b.bulkhead(NAME, |b| b.limit(1).queue(0)));
    let (full, other) = (Server::start([Drip(1)]), Server::start([Status(200)]));
    let _unread = client.get(&full.url).send().await.unwrap();
    assert_eq!(kind(client.get(&full.url).send().await), ErrorKind::Overloaded);
    assert!(client.get(&other.url).send().await.is_ok());
}

#[tokio::test]
async fn a_burst_that_is_read_only_afterwards_is_not_refused() {
    let (_registry, client) = (isolated(), client_with(PolicyMiddleware::standard()));
    let server = Server::start([Drip(1)]);
    let responses = try_join_all((0..300).map(|_| client.get(&server.url).send())).await.unwrap();
    assert_eq!(running(), 300);
    try_join_all(responses.into_iter().map(reqwest::Response::text)).await.unwrap();
    assert_eq!(running(), 0);
}

#[tokio::test]
async fn a_rate_limit_counts_all_hosts_or_each() {
    let _registry = isolated();
    let (one, two) = (Server::start([Status(200)]), Server::start([Status(200)]));
    let limit = || RateLimit::new("quota", |r| r.rate(Rate::new(1, secs(60)))).unwrap();
    let all = client_with(PolicyMiddleware::standard().rate_limit(limit()));
    assert!(all.get(&one.url).send().await.is_ok());
    assert_eq!(kind(all.get(&two.url).send().await), ErrorKind::RateLimited);
    let each = client_with(PolicyMiddleware::standard().rate_limit_per_host(limit()));
    assert!(each.get(&one.url).send().await.is_ok() && each.get(&two.url).send().await.is_ok());
    assert_eq!(kind(each.get(&two.url).send().await), ErrorKind::RateLimited);
}
