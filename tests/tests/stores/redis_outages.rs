//! `RedisStore` while its server is down, silent or a replica, and afterwards.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redis::Client;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use resilience::store::{KeyStore, RedisStore, StoreError, Version, Write};
use resilience_tests::{ms, secs};
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep, timeout};

use super::Server;
use super::address::{Address, REDIS_6};
use crate::support::{HOUR, eventually, has, id, put};

async fn own(address: &Address) -> RedisStore {
    RedisStore::connect(&address.url).await.unwrap()
}

async fn managed(address: &Address) -> RedisStore {
    let config = ConnectionManagerConfig::new().set_max_delay(ms(500)).set_response_timeout(Some(secs(3)));
    let manager = ConnectionManager::new_with_config(Client::open(&*address.url).unwrap(), config);
    RedisStore::from_manager(manager.await.unwrap()).await.unwrap()
}

/// Makes it the replica of a port that is bound and not listening, so that it keeps its data.
async fn demote(server: &Server) -> TcpSocket {
    let primary = TcpSocket::new_v4().unwrap();
    primary.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    server.tell(&format!("REPLICAOF 127.0.0.1 {}", primary.local_addr().unwrap().port())).await;
    primary
}

/// 200 writes in 2 s, none of which may succeed. A caller leaves after `patience`.
async fn errors_of_a_crowd(store: &RedisStore, patience: Duration) -> Vec<StoreError> {
    let calls = (0..200).map(|number| async move {
        sleep(ms(10) * number).await;
        timeout(patience, put(store, 1000 + number, HOUR)).await.ok().map(Result::unwrap_err)
    });
    join_all(calls).await.into_iter().flatten().collect()
}

async fn assert_serves_again(store: &RedisStore, patience: Duration) {
    let start = Instant::now();
    let mut numbers = 5000..;
    let writes = async || matches!(timeout(patience, put(store, numbers.next().unwrap(), HOUR)).await, Ok(Ok(())));
    eventually("a write succeeds", writes).await;
    println!("served again after {:?}", start.elapsed());
    assert!(start.elapsed() < secs(5));
}

#[track_caller]
fn assert_few_connections(address: &Address) {
    println!("{} connections", address.connections());
    assert!(address.connections() <= 40);
}

async fn gets_over_a_server_that_is_down(open: impl AsyncFnOnce(&Address) -> RedisStore) {
    let server = Server::start("").await;
    let address = Address::of(&server).await;
    let store = open(&address).await;
    address.change(|route| route.socket = None);
    // The first copy reached the server, so the failure to send a second proves nothing.
    assert!(put(&store, 1, HOUR).await.unwrap_err().may_have_written());

    let errors = errors_of_a_crowd(&store, secs(60)).await;
    assert_eq!(errors.iter().filter(|error| !error.may_have_written()).count(), 200);
    assert_few_connections(&address);
    address.lead_to(&server);
    assert_serves_again(&store, secs(60)).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn while_the_server_is_down_dials_are_few_and_nothing_is_sent() {
    gets_over_a_server_that_is_down(own).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_same_holds_through_a_manager() {
    gets_over_a_server_that_is_down(managed).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn callers_who_leave_early_neither_multiply_dials_nor_hide_a_silent_connection() {
    let server = Server::start("").await;
    let address = Address::of(&server).await;
    let store = own(&address).await;
    address.change(|route| route.silent = true);
    for _ in 0..2 {
        assert_eq!(errors_of_a_crowd(&store, ms(50)).await.len(), 0);
    }
    assert_few_connections(&address);
    address.lead_to(&server);
    assert_serves_again(&store, ms(500)).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_replica_gets_few_connections_and_serves_once_it_is_promoted() {
    let check = async |is_managed| {
        let server = Server::start("").await;
        let address = Address::of(&server).await;
        let store = if is_managed { managed(&address).await } else { own(&address).await };
        let _primary = demote(&server).await;
        assert!(!put(&store, 1, HOUR).await.unwrap_err().may_have_written());
        let errors = errors_of_a_crowd(&store, secs(60)).await;
        assert_eq!(errors.iter().filter(|error| !error.may_have_written()).count(), 200);
        assert_few_connections(&address);
        server.tell("REPLICAOF NO ONE").await;
        assert_serves_again(&store, secs(60)).await;
    };
    tokio::join!(check(false), check(true));
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_write_follows_a_failover_in_the_words_of_any_redis() {
    for words in [None, Some(REDIS_6[0]), Some(REDIS_6[1])] {
        for is_managed in [false, true] {
            let (old, new) = (Server::start("").await, Server::start("").await);
            let address = Address::of(&old).await;
            let store = if is_managed { managed(&address).await } else { own(&address).await };
            let _primary = demote(&old).await;
            address.change(|route| route.read_only = words);
            address.lead_to(&new);
            put(&store, 1, HOUR).await.unwrap();
            assert!(has(&RedisStore::connect(&new.url).await.unwrap(), 1).await);
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn only_a_refusal_of_the_first_write_counts_as_unwritten() {
    let server = Server::start("").await;
    let address = Address::of(&server).await;
    let (store, _primary) = (own(&address).await, demote(&server).await);
    for words in
        ["-LOADING Redis is loading the dataset in memory\r\n", "-@user_script: 38: -MISCONF Errors writing\r\n"]
    {
        address.change(|route| route.read_only = Some(words));
        assert!(!put(&store, 1, HOUR).await.unwrap_err().may_have_written());
    }
    server.tell("REPLICAOF NO ONE").await;
    assert_eq!((has(&store, 1).await, address.connections()), (false, 1));

    server.tell("SET {resilience}:listed damaged").await;
    assert!(put(&store, 1, HOUR).await.unwrap_err().may_have_written());
    assert!(has(&store, 1).await);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_full_server_that_refuses_the_second_copy_proves_nothing_about_the_first() {
    let (first, full) = (Server::start("").await, Server::start("--maxmemory 1").await);
    let address = Address::of(&first).await;
    let store = own(&address).await;
    address.lead_to(&full);
    first.tell("CLIENT KILL TYPE normal").await;
    let write = Write { version: Version::fresh(), value: b"", keep: HOUR, listed: false };
    assert!(store.swap(id(1), None, write).await.unwrap_err().may_have_written());
    assert!(store.swap(id(2), None, write).await.unwrap_err().is_full());
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn a_dial_that_ends_with_its_runtime_is_made_again() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let lasting = runtime();
    let server = lasting.block_on(Server::start(""));
    let store = runtime().block_on(RedisStore::connect(&server.url)).unwrap();
    runtime().block_on(async { assert!(store.get(id(1)).now_or_never().is_none()) });
    lasting.block_on(put(&store, 1, HOUR)).unwrap();
}

#[test]
#[ignore = "needs scripts/with-servers"]
fn two_live_runtimes_use_one_store_in_turn() {
    let runtimes = [(); 2].map(|()| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let server = runtimes[0].block_on(Server::start(""));
    let store = runtimes[0].block_on(RedisStore::connect(&server.url)).unwrap();
    for (number, runtime) in (0..10).zip(runtimes.iter().cycle()) {
        runtime.block_on(put(&store, number, HOUR)).unwrap();
    }
}
