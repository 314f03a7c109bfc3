//! An adaptive limit gets stuck nowhere, and hides no dead dependency from its breaker.

use std::future::pending;

use futures_util::{FutureExt, Stream, stream};
use resilience::{Error, ErrorKind, bulkhead, circuit_breaker, timeout, with_deadline};
use resilience_tests::{isolated, ms, secs};
use tokio::time::{Instant, sleep};

use crate::adaptive::support::{BODY, Server, offer, status};

async fn answer_unless(hangs: bool) -> Result<(), Error> {
    if hangs {
        pending::<()>().await;
    } else {
        sleep(ms(50)).await;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_that_never_ends_does_not_keep_it_shut_after_a_hang() {
    #[bulkhead(adaptive)]
    async fn fetch(hangs: bool) -> Result<(), Error> {
        answer_unless(hangs).await
    }
    let _registry = isolated();
    let call = |hangs| move |_| tokio::time::timeout(secs(2), fetch(hangs)).map(|it| matches!(it, Ok(Ok(()))));
    offer(ms(50), secs(5), call(false)).await;
    let with_no_timeout = tokio::spawn(fetch(true));
    offer(ms(50), secs(8), call(true)).await;
    assert_eq!((status().limit, status().running), (1, 1));
    offer(ms(50), secs(15), call(false)).await;
    assert!(offer(ms(20), secs(5), call(false)).await > 0.99);
    with_no_timeout.abort();
    assert!(offer(ms(20), secs(1), call(false)).await > 0.99 && status().limit == 1000);
}

fn is_open(answer: Result<(), Error>) -> bool {
    answer.is_err_and(|error| error.kind() == ErrorKind::CircuitOpen)
}

#[tokio::test(start_paused = true)]
async fn one_dead_host_among_many_opens_its_breaker() {
    #[timeout("1s")]
    #[circuit_breaker(per = host)]
    #[bulkhead(adaptive)]
    async fn fetch(host: u32) -> Result<(), Error> {
        answer_unless(host == 0).await
    }
    let _registry = isolated();
    let of_all = offer(ms(10), secs(60), |call| async move { is_open(fetch(call % 20).await) }).await;
    assert!(of_all * 20.0 > 0.7, "{of_all}");
}

#[tokio::test(start_paused = true)]
async fn so_does_a_dead_dependency_behind_a_limit_for_each_user() {
    #[timeout("1s")]
    #[circuit_breaker]
    #[bulkhead(adaptive, per = user)]
    async fn fetch(user: u32) -> Result<(), Error> {
        pending().await
    }
    let _registry = isolated();
    assert!(offer(ms(10), secs(60), |call| async move { is_open(fetch(call % 2000).await) }).await > 0.9);
}

#[tokio::test(start_paused = true)]
async fn it_rises_again_from_below_the_permits_that_streams_hold() {
    #[bulkhead(name = "mixed", adaptive)]
    async fn watch() -> Result<impl Stream<Item = u8>, Error> {
        Ok(stream::pending())
    }
    #[timeout("1s")]
    #[bulkhead(name = "mixed")]
    async fn fetch(hangs: bool) -> Result<(), Error> {
        answer_unless(hangs).await
    }
    let (_registry, mut streams) = (isolated(), Vec::new());
    for _ in 0..15 {
        streams.push(watch().await.unwrap());
    }
    for (hangs, span) in [(false, 10), (true, 2), (false, 60)] {
        offer(ms(10), secs(span), |_| async move { fetch(hangs).await.is_ok() }).await;
    }
    let served = offer(ms(10), secs(10), |_| async { fetch(false).await.is_ok() }).await;
    assert!(served > 0.9, "{served} {:?}", status());
}

/// The checkout example's two scenes. Three workers could serve at most 60 of the first 96 calls.
#[tokio::test(start_paused = true)]
async fn it_follows_a_provider_that_loses_seven_of_ten_workers_and_gets_them_back() {
    #[timeout("800ms")]
    #[bulkhead(adaptive, limit = 10, reserve = 0.3, queue = 50, max_wait = "400ms", priority = optional)]
    async fn recommend(server: Server) -> Result<(), Error> {
        server.serve(ms(400)).await;
        Ok(())
    }
    let (_registry, server) = (isolated(), Server::new(10));
    let browse = |seconds| {
        let server = server.clone();
        offer(ms(83), secs(seconds), move |_| recommend(server.clone()).map(|answer| answer.is_ok()))
    };
    browse(8).await;
    server.0.forget_permits(7);
    let with_few = browse(8).await;
    server.0.add_permits(7);
    let afterwards = browse(5).await;
    assert!(with_few > 0.4 && afterwards > 0.8, "{with_few}, then {afterwards}");
}

#[tokio::test(start_paused = true)]
async fn one_stall_does_not_keep_it_low() {
    #[bulkhead(adaptive)]
    async fn fetch(server: Server) -> Result<(), Error> {
        server.serve(BODY).await;
        Ok(())
    }
    let (_registry, server) = (isolated(), Server::new(10));
    let load = offer(ms(4), secs(41), |_| {
        let server = server.clone();
        async move { fetch(server).await.is_ok() }
    });
    let stall = async {
        sleep(secs(10)).await;
        let workers = server.0.acquire_many(10).await;
        sleep(secs(10)).await;
        drop(workers);
        sleep(secs(20)).await;
        status().limit
    };
    let (_, limit) = tokio::join!(load, stall);
    assert!(limit >= 8, "{limit}");
}

#[tokio::test(start_paused = true)]
async fn it_falls_while_a_backlog_drains_with_no_new_calls() {
    #[bulkhead(adaptive, queue = 10000, max_wait = "1h")]
    async fn fetch(server: Server) -> Result<(), Error> {
        server.serve(BODY).await;
        Ok(())
    }
    let (_registry, server) = (isolated(), Server::new(100));
    for _ in 0..9000 {
        tokio::spawn(fetch(server.clone()));
    }
    sleep(secs(3)).await;
    server.0.acquire_many(95).await.unwrap().forget();
    sleep(secs(60)).await;
    assert!(status().limit < 20, "{:?}", status());
}

#[tokio::test(start_paused = true)]
async fn under_lasting_overload_a_waiter_with_no_deadline_keeps_its_turn() {
    #[bulkhead(limit = 4, queue = 100, max_wait = "20s")]
    async fn fetch() -> Result<(), Error> {
        sleep(BODY).await;
        Ok(())
    }
    let _registry = isolated();
    let load = offer(ms(5), secs(40), |_| async { with_deadline(Instant::now() + secs(1), fetch()).await.is_ok() });
    let patient = async {
        sleep(secs(10)).await;
        offer(ms(1013), secs(10), |_| async { fetch().await.is_ok() }).await
    };
    assert!(tokio::join!(load, patient).1 > 0.99);
}
