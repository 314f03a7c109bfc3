use std::time::{Duration, SystemTime};

use axum::Router;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::routing::get;
use resilience::http::{parse_retry_after, retry_after};
use resilience::{Error, Event, Registry, retry};
use resilience_tests::{isolated, secs};

use crate::support::Server;

const NOON: &str = "Sun, 06 Nov 1994 12:00:00 GMT";

#[test]
fn seconds_and_every_form_of_date_are_read() {
    let noon = httpdate::parse_http_date(NOON).unwrap();
    for (value, seconds) in [
        ("0", 0),
        (" 120 ", 120),
        ("99999999999999999999999", u64::MAX),
        ("Sun, 06 Nov 1994 12:01:30 GMT", 90),
        ("Sunday, 06-Nov-94 12:01:30 GMT", 90),
        ("Sun Nov  6 12:01:30 1994", 90),
        ("Sun, 06 Nov 1994 11:00:00 GMT", 0),
    ] {
        assert_eq!(parse_retry_after(value, noon), Some(secs(seconds)), "{value}");
    }
    assert_eq!(parse_retry_after("1.5", noon), Some(secs(3) / 2));
}

#[test]
fn anything_else_is_no_hint() {
    for value in
        ["", "-1", "+1", ".", "1.5.0", "1e3", "NaN", "inf", "1, 2", "soon", "١٢", "Sun, 31 Feb 1994 12:00:00 GMT"]
    {
        assert_eq!(parse_retry_after(value, SystemTime::now()), None, "{value}");
    }
    assert_eq!(retry_after(&HeaderMap::new()), None);
}

#[test]
fn a_date_is_measured_on_the_servers_clock_if_it_gives_one() {
    let mut headers = HeaderMap::new();
    headers.insert("retry-after", HeaderValue::from_static("Sun, 06 Nov 1994 12:00:07 GMT"));
    assert_eq!(retry_after(&headers), Some(Duration::ZERO));
    headers.insert("date", HeaderValue::from_static(NOON));
    assert_eq!(retry_after(&headers), Some(secs(7)));
}

#[retry(attempts = 2, delay = "1ms", when_ok = |response| response.status() == 503,
        retry_after_ok = |response| retry_after(response.headers()))]
async fn fetch(server: &Server) -> Result<reqwest::Response, Error> {
    Ok(server.get("/").await)
}

async fn pauses_when_told(value: &'static str) -> Vec<Duration> {
    let _entered = isolated();
    let mut events = Registry::current().subscribe();
    let busy = get(async move || (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", value), ("date", NOON)]));
    let server = Server::start(Router::new().route("/", busy)).await;
    assert_eq!(fetch(&server).await.unwrap().status(), 503);
    let events = events.drain().into_iter();
    events.filter_map(|seen| if let Event::Retry { pause, .. } = seen.event { Some(pause) } else { None }).collect()
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_as_long_as_the_server_asks() {
    for value in ["3", "Sun, 06 Nov 1994 12:00:03 GMT"] {
        let pauses = pauses_when_told(value).await;
        assert!(matches!(pauses[..], [pause] if (secs(3)..secs(5)).contains(&pause)), "{pauses:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_huge_hint_ends_the_retries() {
    assert_eq!(pauses_when_told("99999999999999999999999").await, []);
}
