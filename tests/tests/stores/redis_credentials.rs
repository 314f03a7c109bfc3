//! Credentials that rotate, from a provider of the redis crate's.

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{AsyncConnectionConfig, BasicAuth, Client, RedisResult, StreamingCredentialsProvider};
use resilience::fleet::RedisFleet;
use resilience::store::{RedisConnector, RedisStore};
use resilience_tests::own_redis::RedisCluster;
use tokio::sync::watch;

use crate::redis_cluster::{a_shard_of_each, in_shard};
use crate::support::{HOUR, put};

struct Passwords(watch::Receiver<&'static str>);

impl StreamingCredentialsProvider for Passwords {
    fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
        let mut passwords = self.0.clone();
        passwords.mark_changed();
        let next = async |mut passwords: watch::Receiver<&'static str>| {
            passwords.changed().await.ok()?;
            let credentials = BasicAuth::new("app".to_owned(), passwords.borrow_and_update().to_string());
            Some((Ok(credentials), passwords))
        };
        stream::unfold(passwords, next).boxed()
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn every_node_is_reached_with_the_password_of_the_moment() {
    let cluster = RedisCluster::without_replicas("").await;
    let tell_all = async |command: &str| {
        for node in &cluster.nodes {
            node.tell(command).await;
        }
    };
    let shards = a_shard_of_each(&cluster).await;
    tell_all("ACL SETUSER app on >first-secret ~* +@all").await;
    // A connection that does not log in as `app` can run no script.
    tell_all("ACL SETUSER default -@scripting").await;
    let (password, passwords) = watch::channel("first-secret");
    let config = AsyncConnectionConfig::new().set_credentials_provider(Passwords(passwords));
    let connector = RedisConnector::from(Client::open(cluster.url()).unwrap()).connection_config(config);
    let store = RedisStore::from_client(connector.clone()).await.unwrap();
    let fleet = RedisFleet::from_client(connector).unwrap().join().await.unwrap();
    assert!(!format!("{store:?} {fleet:?}").contains("secret"));

    tell_all("ACL SETUSER app resetpass >second-secret").await;
    password.send_replace("second-secret");
    tell_all("CLIENT KILL USER app").await;
    for shard in shards {
        put(&store, in_shard(shard, 0), HOUR).await.unwrap();
    }
    // A fleet sends nothing twice, so its first request may only find its connection closed.
    assert!(fleet.clone().join().await.is_ok() || fleet.join().await.is_ok());
}
