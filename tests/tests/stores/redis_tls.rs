//! The manual's recipe for `rediss://`.

#[path = "../operations/own_process.rs"]
mod own_process;

use std::process::Command;

use redis::cluster::NodeAddress;
use redis::{Client, TlsCertificates};
use resilience::fleet::RedisFleet;
use resilience::store::{RedisConnector, RedisStore};
use tempfile::TempDir;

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
    let certificate = Certificate::of("IP:127.0.0.1");
    let cert = certificate.file("cert");
    let url_of = |(server, port)| (server, format!("rediss://127.0.0.1:{port}"));
    let (server, url) = url_of(certificate.server("").await);
    refusal(RedisStore::connect(&url).await, &["cannot connect", "certificate"]);
    // The roots that a process trusts come from its environment.
    run_in_own_process(&[("TLS_URL", &url), ("SSL_CERT_FILE", &cert)]);
    assert!(has(&RedisStore::connect(&server.url).await.unwrap(), 1).await);

    // A cluster tells only the host and the port of each node.
    let (node, url) = url_of(certificate.cluster_of_one().await);
    run_in_own_process(&[("TLS_URL", &url), ("SSL_CERT_FILE", &cert)]);
    assert_eq!(node.ask::<Vec<String>>("KEYS {00}*:record:*").await.len(), 1);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_cluster_whose_certificate_has_only_names_may_announce_addresses_or_a_wildcard() {
    #[allow(deprecated, reason = "ring has no post-quantum algorithms")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let certificate = Certificate::of("DNS:localhost");
    let (node, port) = certificate.cluster_of_one().await;
    let roots = TlsCertificates { client_tls: None, root_cert: std::fs::read(certificate.file("cert")).ok() };
    let plain = RedisConnector::from(Client::build_with_tls(format!("rediss://localhost:{port}"), roots).unwrap());
    let names = [(NodeAddress::new("127.0.0.1", port), NodeAddress::new("localhost", port))];

    node.tell("CONFIG SET cluster-announce-ip 127.0.0.1").await;
    refusal(RedisStore::from_client(plain.clone()).await, &["127.0.0.1", "certificate"]);
    for (number, announced, connector) in
        [(1, "127.0.0.1", plain.clone().node_address_map(names.into())), (2, "0.0.0.0", plain)]
    {
        node.tell(&format!("CONFIG SET cluster-announce-ip {announced}")).await;
        put(&RedisStore::from_client(connector.clone()).await.unwrap(), number, HOUR).await.unwrap();
        drop(RedisFleet::from_client(connector).unwrap().join().await.unwrap());
    }
}

/// A self-signed certificate and its key.
struct Certificate(TempDir);

impl Certificate {
    fn of(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test \
             -addext subjectAltName={name} -addext basicConstraints=critical,CA:FALSE"
        );
        let made = Command::new("openssl").args(request.split(' ')).current_dir(&folder).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        Self(folder)
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// With its TLS port.
    async fn server(&self, options: &str) -> (Server, u16) {
        let (port, cert, key) = (free_port(), self.file("cert"), self.file("key"));
        let tls = format!("--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert}");
        (Server::start(&format!("--bind 127.0.0.1 {tls} --tls-auth-clients no {options}")).await, port)
    }

    async fn cluster_of_one(&self) -> (Server, u16) {
        let options = format!("--cluster-enabled yes --tls-cluster yes --cluster-port {}", free_port());
        let (node, port) = self.server(&options).await;
        node.tell("CLUSTER ADDSLOTSRANGE 0 16383").await;
        eventually("the cluster is up", async || node.ask::<String>("CLUSTER INFO").await.contains("state:ok")).await;
        (node, port)
    }
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
