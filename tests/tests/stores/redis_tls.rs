//! The manual's recipe for `rediss://`.

#[path = "../operations/own_process.rs"]
mod own_process;

use std::process::Command;

use resilience::store::RedisStore;

use self::own_process::{is_own_process, run_in_own_process};
use super::Server;
use crate::support::{HOUR, eventually, has, put, refusal};

const RECIPE: &str = "let _ = rustls::crypto::ring::default_provider().install_default();";

#[test]
fn the_manuals_recipe_is_the_one_that_is_tested() {
    let page = include_str!("../../../docs/idempotency/redis.md");
    let block = page.split_once("```toml\n[dependencies]\n").unwrap().1.split_once("```").unwrap().0;
    assert!(include_str!("../../Cargo.toml").contains(block), "{block}");
    assert!(page.contains(RECIPE));
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn it_connects_to_a_server_that_it_trusts_and_to_no_other() {
    #[allow(deprecated, reason = "ring has no post-quantum algorithms")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    if is_own_process() {
        let store = RedisStore::connect(&std::env::var("TLS_URL").unwrap()).await.unwrap();
        put(&store, 1, HOUR).await.unwrap();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(&folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let [cert, key] = ["cert", "key"].map(|file| folder.path().join(file).display().to_string());
    let start = async |options: &str| {
        let port = free_port();
        let tls = format!("--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert}");
        let server = Server::start(&format!("--bind 127.0.0.1 {tls} --tls-auth-clients no {options}")).await;
        (server, format!("rediss://127.0.0.1:{port}"))
    };
    let (server, url) = start("").await;
    refusal(RedisStore::connect(&url).await, &["cannot connect", "certificate"]);
    // The roots that a process trusts come from its environment.
    run_in_own_process(&[("TLS_URL", &url), ("SSL_CERT_FILE", &cert)]);
    assert!(has(&RedisStore::connect(&server.url).await.unwrap(), 1).await);

    // A cluster tells only the host and the port of each node.
    let (node, url) = start(&format!("--cluster-enabled yes --tls-cluster yes --cluster-port {}", free_port())).await;
    node.tell("CLUSTER ADDSLOTSRANGE 0 16383").await;
    eventually("the cluster is up", async || node.ask::<String>("CLUSTER INFO").await.contains("state:ok")).await;
    run_in_own_process(&[("TLS_URL", &url), ("SSL_CERT_FILE", &cert)]);
    assert_eq!(node.ask::<Vec<String>>("KEYS {00}*:record:*").await.len(), 1);
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
