//! Which Redis servers are refused.

use redis::Client;
use redis::aio::ConnectionManager;
use resilience::store::{KeyStore, RedisStore};
use resilience_tests::Log;

use crate::redis_server::Server;
use crate::support::{HOUR, has, id, put, refusal};

const EVICTION: &str = "accept_eviction()";
const PERSISTENCE: &str = "accept_weak_persistence()";
const HOSTED: &str = "--rename-command CONFIG HIDDEN";

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_setting_that_can_lose_records_is_refused_with_its_remedy_unless_accepted() {
    for (options, setting, remedy) in [
        ("--maxmemory-policy allkeys-lru", "`maxmemory-policy` is `allkeys-lru`", "`noeviction`"),
        ("--maxmemory-policy volatile-ttl", "`maxmemory-policy` is `volatile-ttl`", "`noeviction`"),
        ("--appendonly no", "`appendonly` is `no`", "`yes`"),
        ("--appendfsync everysec", "`appendfsync` is `everysec`", "`always`"),
        ("--no-appendfsync-on-rewrite yes", "`no-appendfsync-on-rewrite` is `yes`", "`no`"),
        ("--rename-command CONFIG HIDDEN", "`appendfsync` cannot be read", "CONFIG GET"),
        ("--appendonly no --appendfsync no", "`appendonly` is `no`", "`appendfsync` is `no`"),
    ] {
        let (evicts, builder) = (options.contains("maxmemory"), RedisStore::builder);
        let (server, parts) =
            (Server::start(options).await, [setting, remedy, if evicts { EVICTION } else { PERSISTENCE }]);
        let client = Client::open(&*server.url).unwrap();
        refusal(RedisStore::connect(&server.url).await, &parts);
        refusal(RedisStore::from_client(client.clone()).await, &parts);
        refusal(RedisStore::from_manager(ConnectionManager::new(client).await.unwrap()).await, &parts);
        assert_eq!(builder().accept_eviction().connect(&server.url).await.is_ok(), evicts);
        assert_eq!(builder().accept_weak_persistence().connect(&server.url).await.is_ok(), !evicts);
        let accepted = builder().accept_lost_records().connect(&server.url).await.unwrap();
        put(&accepted, 1, HOUR).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_server_that_hides_config_still_tells_whether_it_evicts() {
    let (hosted, log) = (RedisStore::builder().accept_weak_persistence(), Log::start());
    let server = Server::start(&format!("{HOSTED} --appendonly no")).await;
    let text = refusal(RedisStore::connect(&server.url).await, &["`appendonly` is `no`", PERSISTENCE]);
    assert!(!text.contains("evict"), "{text}");
    hosted.clone().connect(&server.url).await.unwrap();
    RedisStore::builder().accept_lost_records().connect(&server.url).await.unwrap();
    assert_eq!(log.values("redis_evicts", "setting"), [""; 0]);

    server.tell("HIDDEN SET maxmemory-policy volatile-lru").await;
    refusal(hosted.connect(&server.url).await, &["`maxmemory-policy` is `volatile-lru`", EVICTION]);
    RedisStore::builder().accept_lost_records().connect(&server.url).await.unwrap();
    assert_eq!(log.values("redis_evicts", "setting"), ["volatile-lru"]);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_server_that_tells_nothing_needs_both_choices() {
    let server = Server::start(&format!("{HOSTED} --rename-command INFO SECRET")).await;
    refusal(RedisStore::connect(&server.url).await, &["`maxmemory-policy` cannot be read", EVICTION, PERSISTENCE]);
    RedisStore::builder().accept_weak_persistence().accept_eviction().connect(&server.url).await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_user_needs_only_the_rights_that_the_manual_lists() {
    let server = Server::start("").await;
    let rights = "~{resilience}:* +evalsha +script|load +time +get +setnx +hget +hmget +hset +pexpireat \
        +zadd +zrem +zrangebylex +zrangebyscore";
    server.tell(&format!("ACL SETUSER app on >secret {rights}")).await;
    let url = format!("{}?user=app&pass=secret", server.url);
    refusal(RedisStore::connect(&url).await, &["cannot be read", PERSISTENCE]);
    server.tell("ACL SETUSER app +config|get").await;
    resilience::store::conformance::check(RedisStore::connect(&url).await.unwrap()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn settings_are_checked_again_on_each_new_connection() {
    let server = Server::start("").await;
    let store = RedisStore::connect(&server.url).await.unwrap();
    put(&store, 1, HOUR).await.unwrap();
    server.tell("CONFIG SET appendfsync everysec").await;
    server.tell("CLIENT KILL TYPE normal").await;
    refusal(store.get(id(1)).await, &["appendfsync"]);
    server.tell("CONFIG SET appendfsync always").await;
    server.tell("SCRIPT FLUSH").await;
    assert!(has(&store, 1).await);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_later_layout_is_refused_even_when_loss_is_accepted() {
    let server = Server::start("").await;
    RedisStore::connect(&server.url).await.unwrap();
    server.tell("SET {resilience}:layout 3").await;
    refusal(RedisStore::builder().accept_lost_records().connect(&server.url).await, &["version 3", "versions 1 and 2"]);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn an_open_store_restores_a_lost_stamp_and_refuses_a_changed_one() {
    let server = Server::start("").await;
    let store = RedisStore::connect(&server.url).await.unwrap();
    server.tell("FLUSHALL").await;
    server.tell("CLIENT KILL TYPE normal").await;
    assert!(!has(&store, 1).await);
    assert_eq!(server.ask::<u8>("INCR {resilience}:layout").await, 2);
    server.tell("CLIENT KILL TYPE normal").await;
    refusal(store.get(id(1)).await, &["now at version 2", "opened on version 1"]);
}
