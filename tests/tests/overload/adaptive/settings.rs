//! Bounds, reloads, `per`, the queue, and what an operator sees.

use metrics::set_default_local_recorder;
use metrics_exporter_prometheus::PrometheusBuilder;
use resilience::{Bulkhead, Error, Event, Priority, Registry, bulkhead, with_priority};
use resilience_tests::{isolated, ms, secs};

use crate::adaptive::support::{BODY, Server, offer, status};

fn reload(registry: &Registry, options: &str) {
    registry.reload_with(toml::from_str(&format!("[bulkhead.db]\n{options}")).unwrap()).unwrap();
}

async fn load(bulkhead: &Bulkhead, server: &Server) {
    let call = |_| {
        let (bulkhead, server) = (bulkhead.clone(), server.clone());
        async move { bulkhead.call(server.serve(BODY)).await.is_ok() }
    };
    offer(ms(2), secs(12), call).await;
}

#[tokio::test(start_paused = true)]
async fn the_limit_stays_between_min_limit_and_limit() {
    for (workers, bound) in [(2, 8), (200, 30)] {
        let registry = Registry::builder().bulkhead("db", |b| b.adaptive(true).min_limit(8).limit(30)).build().unwrap();
        let (bulkhead, mut events, mut limits) = (registry.bulkhead("db").unwrap(), registry.subscribe(), Vec::new());
        limits.push(bulkhead.limit());
        let server = Server::new(workers);
        let watch = async {
            for _ in 0..300 {
                tokio::time::sleep(BODY).await;
                limits.extend(events.drain().into_iter().filter_map(|heard| match heard.event {
                    Event::LimitChanged { to, .. } => Some(to),
                    _ => None,
                }));
            }
        };
        let call = |_| {
            let (bulkhead, server) = (bulkhead.clone(), server.clone());
            async move { bulkhead.call(server.serve(BODY)).await.is_ok() }
        };
        tokio::join!(offer(ms(3), secs(30), call), watch);
        assert!(limits.contains(&bound) && limits.iter().all(|limit| (8..=30).contains(limit)), "{limits:?}");
    }
}

#[test]
fn a_min_limit_above_the_limit_is_refused() {
    let error = Bulkhead::new("wrong", |b| b.adaptive(true).min_limit(9).limit(8)).unwrap_err();
    assert!(error.to_string().contains("`min_limit` is more than `limit`"), "{error}");
    assert!(Bulkhead::new("wrong", |b| b.adaptive(true).min_limit(1001)).is_err());
    assert_eq!(Bulkhead::new("right", |b| b.adaptive(true).min_limit(100)).unwrap().limit(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_reload_switches_it_on_moves_its_bounds_and_switches_it_off() {
    let registry = Registry::builder().bulkhead("db", |b| b.limit(60)).build().unwrap();
    let (bulkhead, server) = (registry.bulkhead("db").unwrap(), Server::new(5));
    let reload = |options| reload(&registry, options);

    let running = futures_util::future::try_join_all((0..40).map(|_| bulkhead.acquire())).await.unwrap();
    reload("adaptive = true");
    assert_eq!(bulkhead.limit(), 60, "calls that fitted still do");
    drop(running);
    load(&bulkhead, &server).await;
    load(&bulkhead, &server).await;
    load(&bulkhead, &server).await;
    let learnt = bulkhead.limit();
    assert!(learnt < 12, "{learnt}");

    reload("adaptive = true\nqueue = 5");
    assert_eq!(bulkhead.limit(), learnt);
    reload("adaptive = true\nmin_limit = 15");
    assert_eq!(bulkhead.limit(), 15);

    reload("adaptive = false");
    load(&bulkhead, &server).await;
    assert_eq!(bulkhead.limit(), 60);
}

#[tokio::test(start_paused = true)]
async fn each_value_finds_its_own_limit_and_the_status_shows_the_highest() {
    let registry = Registry::builder().bulkhead("hosts", |b| b.adaptive(true)).build().unwrap();
    let (_entered, hosts) = (registry.enter(), registry.bulkhead("hosts").unwrap());
    let [small, large] = ["small", "large"].map(|host| hosts.per(host).unwrap());
    load(&small, &Server::new(4)).await;
    assert_eq!(status().limit, 1000, "the other is still at its ceiling");
    load(&large, &Server::new(50)).await;
    assert!(small.limit() < 10 && large.limit() >= 40, "{}, {}", small.limit(), large.limit());
    assert_eq!(status().limit, large.limit());
}

#[tokio::test(start_paused = true)]
async fn critical_calls_succeed_beside_an_overload_of_optional_ones() {
    #[bulkhead(adaptive, queue = 20)]
    async fn fetch(server: Server) -> Result<(), Error> {
        server.serve(BODY).await;
        Ok(())
    }
    let (_registry, server) = (isolated(), Server::new(30));
    let stream = |priority, gap| {
        let server = server.clone();
        offer(ms(gap), secs(10), move |_| {
            let call = with_priority(priority, fetch(server.clone()));
            async { call.await.is_ok() }
        })
    };
    let (critical, optional) = tokio::join!(stream(Priority::Critical, 10), stream(Priority::Optional, 1));
    assert!(critical > 0.9999 && optional > 0.2 * 0.8, "{critical}, {optional}");
    assert!(status().limit < 75, "{:?}", status());
}

#[tokio::test(start_paused = true)]
async fn a_rising_limit_serves_the_queue() {
    let bulkhead = Bulkhead::new("batch", |b| b.adaptive(true).limit(200).queue(4000).max_wait(secs(600))).unwrap();
    let server = Server::new(5);
    let calls = (0..4000).map(|_| {
        let (bulkhead, server) = (bulkhead.clone(), server.clone());
        async move { bulkhead.call(server.serve(BODY)).await.unwrap() }
    });
    let calls: tokio::task::JoinSet<_> = calls.collect();
    tokio::time::sleep(secs(30)).await;
    assert!(bulkhead.limit() < 12, "{}", bulkhead.limit());
    server.0.add_permits(1000);
    // That limit would need over 20 s for the rest.
    tokio::time::timeout(secs(5), calls.join_all()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn every_change_is_an_event_and_shows_in_the_gauge() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = set_default_local_recorder(&recorder);
    let registry = Registry::builder().bulkhead("db", |b| b.adaptive(true).queue(2000).max_wait(secs(600)));
    let registry = registry.build().unwrap();
    let (bulkhead, mut events, server) = (registry.bulkhead("db").unwrap(), registry.subscribe(), Server::new(4));
    let call = |_| {
        let (bulkhead, server) = (bulkhead.clone(), server.clone());
        async move { bulkhead.call(server.serve(BODY)).await.is_ok() }
    };
    offer(ms(2), secs(3), call).await;
    let last = events.drain().into_iter().fold(1000, |limit, heard| match heard.event {
        Event::LimitChanged { from, to } if from == limit => to,
        other => panic!("{other:?} at {limit}"),
    });
    assert!(last < 20 && last == bulkhead.limit());
    if cfg!(feature = "metrics") {
        let shows = |limit| {
            recorder.handle().render().contains(&format!("resilience_bulkhead_limit{{policy=\"db\"}} {limit}\n"))
        };
        assert!(shows(last));
        reload(&registry, "adaptive = false");
        assert!(shows(0));
    }
}
