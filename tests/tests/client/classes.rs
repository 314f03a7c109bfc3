//! What the caller of a request learns from its result.

use anyhow::Context;
use reqwest_middleware::ClientWithMiddleware;
use resilience::reqwest::policy_error;
use resilience::testing::Fault;
use resilience::{Class, ClassKind, Classify, ErrorKind, Registry, retry, timeout};
use resilience_tests::{Log, ms, secs};

use crate::support::Reply::{Hang, Header, Status};
use crate::support::{NAME, Port, Server, client, kind, running};

#[derive(Debug, thiserror::Error, Classify)]
enum MenuError {
    #[error(transparent)]
    Http(#[from] reqwest_middleware::Error),
    #[error(transparent)]
    Policy(#[from] resilience::Error),
}

#[retry(delay = "1ms")]
async fn by_enum(client: &ClientWithMiddleware, url: &str, runs: &mut u32) -> Result<(), MenuError> {
    *runs += 1;
    client.post(url).send().await?.error_for_status().map_err(reqwest_middleware::Error::from)?;
    Ok(())
}

#[retry(delay = "1ms")]
async fn by_anyhow(client: &ClientWithMiddleware, url: &str, runs: &mut u32) -> anyhow::Result<()> {
    *runs += 1;
    let response = client.post(url).send().await.context("no menu")?;
    response.error_for_status().map_err(reqwest_middleware::Error::from)?;
    Ok(())
}

#[tokio::test]
async fn an_annotated_caller_sees_the_classes() {
    let (client, _registry) = client(|b| b);
    let (missing, failing) = (Server::start([Status(404)]), Server::start([Status(500)]));
    let runs = async |url| {
        let (mut of_enum, mut of_anyhow) = (0, 0);
        assert!(
            by_enum(&client, url, &mut of_enum).await.is_err()
                && by_anyhow(&client, url, &mut of_anyhow).await.is_err()
        );
        (of_enum, of_anyhow)
    };
    assert_eq!((runs(&missing.url).await, runs(&failing.url).await), ((1, 1), (3, 3)));
    Registry::current().circuit_breaker(NAME).unwrap().force_open();
    assert_eq!(runs(&failing.url).await, (1, 1));
}

#[tokio::test]
async fn an_annotated_callers_timeout_ends_the_request_and_frees_its_permit() {
    #[timeout(name = "page", limit = "300ms")]
    async fn page(client: &ClientWithMiddleware, url: &str) -> Result<reqwest::Response, MenuError> {
        Ok(client.get(url).send().await?)
    }
    let (client, _registry) = client(|b| b);
    let server = Server::start([Hang]);
    assert!(matches!(page(&client, &server.url).await, Err(MenuError::Policy(error)) if error.policy() == "page"));
    assert_eq!(running(), 0);
}

#[tokio::test]
async fn a_refusal_may_have_run_only_if_an_attempt_was_sent() {
    let (client, _registry) = client(|b| b.circuit_breaker(NAME, |b| b.window(2).cooldown(secs(60))));
    let (dead, failing) = (Port::closed(), Server::start([Status(500)]));
    for (url, may_have_run) in [(&dead.url(), false), (&failing.url, true), (&failing.url, false)] {
        let error = client.put(url).send().await.unwrap_err();
        let refusal = policy_error(&error).unwrap();
        assert_eq!((refusal.kind(), refusal.may_have_run()), (ErrorKind::CircuitOpen, may_have_run));
        let class = error.classify();
        assert_eq!((class.kind(), class.no_effect()), (Some(ClassKind::Refused), !may_have_run));
    }
}

#[tokio::test]
async fn no_effect_speaks_of_all_attempts() {
    let (client, _registry) = client(|b| b);
    let dead = Port::closed();
    let never_sent = client.put(dead.url()).send().await.unwrap_err();
    assert!(never_sent.is_connect() && never_sent.classify().no_effect());

    let server = Server::start([Status(429), Status(400), Status(500), Status(400)]);
    assert!(client.put(&server.url).send().await.unwrap().classify().no_effect());
    assert_eq!(client.put(&server.url).send().await.unwrap().classify(), Class::PERMANENT);

    let redirecting = Server::start([Header(303, "location", "/receipt".into()), Status(404)]);
    assert_eq!(client.post(&redirecting.url).send().await.unwrap().classify(), Class::PERMANENT);
}

#[tokio::test]
async fn a_server_that_dies_after_the_first_attempt_may_have_acted() {
    let (client, _registry) = client(|b| b);
    // The second socket keeps the port ours, and closed, once the listener is gone.
    let bind = |address| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseport(true).and_then(|()| socket.bind(address)).unwrap();
        socket
    };
    let listener = bind(([127, 0, 0, 1], 0).into()).listen(1).unwrap();
    let _reserved = bind(listener.local_addr().unwrap());
    let put = client.put(format!("http://{}", listener.local_addr().unwrap())).send();
    let (result, ()) = tokio::join!(put, async move { listener.accept().await.unwrap().0.readable().await.unwrap() });
    let error = anyhow::Error::from(result.unwrap_err());
    assert_eq!((*error).classify(), Class::TRANSIENT);
    assert!(error.to_string().contains("may have had its effect"), "{error}");
}

#[tokio::test]
async fn no_part_of_a_url_reaches_our_errors_logs_or_snapshots() {
    let (client, _registry) = client(|b| b.circuit_breaker(NAME, |b| b.window(2)).timeout(NAME, |t| t.limit(ms(300))));
    let (log, dead) = (Log::start(), Port::closed());
    let (hung, redirecting) =
        (Server::start([Hang]), Server::start([Header(303, "location", dead.url() + "/hunter2")]));
    let mut told = Vec::new();
    for host in [&dead.url(), &hung.url, &redirecting.url] {
        let url = format!("{}/hunter2?key=hunter2", host.replace("//", "//me:hunter2@"));
        let error = anyhow::Error::from(client.post(url).send().await.unwrap_err());
        told.push(format!("{error:#} {error:#?}"));
    }
    assert!(told[0].contains("no connection was made") && !log.all().is_empty(), "{told:?}");
    let told = format!("{told:?} {:?} {:?}", log.all(), Registry::current().snapshot());
    assert!(!told.contains("hunter2"), "{told}");
}

#[tokio::test]
async fn faults_can_be_injected_by_the_clients_name() {
    let (client, _registry) = client(|b| b.timeout(NAME, |t| t.limit(ms(50))));
    let server = Server::start([Status(200)]);
    Registry::current().inject(NAME, Fault::latency(secs(60))).unwrap();
    assert_eq!(kind(client.get(&server.url).send().await), ErrorKind::Timeout);
    assert_eq!(server.requests(), 0);
}
