//! The middleware for reqwest, beside reqwest-retry and `seatbelt_http`: over a stub, and over loopback.
//!
//! A call builds a request, sends it and reads the answer. Each contender is judged by what it adds to its own bare client.

mod by_hand;
mod seatbelt;
mod transport;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::{Request, Url};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use resilience::reqwest::PolicyMiddleware;
use tokio::runtime::Builder;

use self::by_hand::PerHost;
use self::transport::{ANSWER, Transport};
use crate::Run;
use crate::load::{Caller, Fault, Job, Load};
use crate::race::Role::{Plain, Weaker};
use crate::race::race;
use crate::report::Bound::AtMost;
use crate::report::print_scores;

/// What every contender sends.
#[derive(Clone)]
struct Case {
    name: &'static str,
    url: Url,
    body: Option<Bytes>,
}

impl Case {
    fn all(url: &Url) -> [Self; 3] {
        // Static, so that the threads share no count of references.
        let post = |size| Some(Bytes::from_static(vec![b'x'; size].leak()));
        [("GET", None), ("POST of 200 B", post(200)), ("POST of 256 KiB", post(256 << 10))].map(|(name, body)| Self {
            name,
            url: url.clone(),
            body,
        })
    }

    fn method(&self) -> Method {
        if self.body.is_some() { Method::POST } else { Method::GET }
    }

    /// Those that a service learns at run time are copied, as reqwest's builder does.
    fn headers(&self) -> HeaderMap {
        let copied = |text| HeaderValue::from_str(text).expect("it is a header's value");
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(AUTHORIZATION, copied("Bearer 8c1f0a7e5b3d4c29a6e0f4b7d2c9e135"));
        if self.body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            headers.insert("idempotency-key", copied("0b9c6a52-3f1e-4d87-9a40-5e2c7d18f6b3"));
        }
        headers
    }

    fn request(&self, headers: HeaderMap) -> Request {
        let mut request = Request::new(self.method(), self.url.clone());
        *request.headers_mut() = headers;
        *request.body_mut() = self.body.clone().map(Into::into);
        request
    }
}

pub(crate) fn measure(run: &mut Run) -> anyhow::Result<()> {
    let cases = Case::all(&transport::serve()?);
    for load in run.options.loads() {
        for case in &cases {
            compare(
                run,
                &format!("stub, {}", case.name),
                &load,
                case,
                Transport::Stub { yields: load.yields, streams: false },
            );
        }
        compare(
            run,
            "stub, GET of a chunked answer",
            &load,
            &cases[0],
            Transport::Stub { yields: load.yields, streams: true },
        );
    }
    for load in run.options.loads().filter(|load| load.yields) {
        let load = Load::with_drivers(load.threads, true, Builder::enable_all);
        for case in &cases {
            compare(run, &format!("loopback, {}", case.name), &load, case, Transport::Loopback);
        }
    }
    Ok(())
}

fn compare(run: &mut Run, title: &str, load: &Load, case: &Case, transport: Transport) {
    let _runtime = load.runtime.enter();
    let retry = || RetryTransientMiddleware::new_with_policy(ExponentialBackoff::builder().build_with_max_retries(2));
    let through = |add: Box<dyn FnOnce(ClientBuilder) -> ClientBuilder + '_>| caller(case, transport.client(add));
    let mut contenders = vec![load.contender(
        "resilience",
        Plain,
        through(Box::new(|client| client.with(PolicyMiddleware::standard()))),
    )];
    if !run.options.only_ours {
        let lacks = Weaker("no timeout, breaker, bulkhead or budget");
        let bare = || transport.client(|client| client);
        contenders.extend([
            load.contender("reqwest-retry", lacks, through(Box::new(|client| client.with(retry())))),
            load.contender(
                "reqwest-retry and by hand",
                Weaker("no budget or total; the breaker does not see a body fail"),
                through(Box::new(|client| client.with(retry()).with(PerHost::default()))),
            ),
            load.contender("no middleware", Plain, caller(case, bare())),
            load.contender("seatbelt_http", Weaker("no bulkhead or budget"), seatbelt::standard(case, bare())),
            load.contender("its types, no middleware", Plain, seatbelt::bare(case, bare())),
        ]);
    }
    let scores = race(run.options.rounds(), run.options.batch(), contenders);
    let title = format!("client, {title}, {}", load.label());
    print_scores(&title, &scores);
    if let [ours, retry, by_hand, bare, seatbelt, its_bare] = &scores[..] {
        for (peer, peers_bare) in [(retry, bare), (by_hand, bare), (seatbelt, its_bare)] {
            let peers_cost = peer.nanos.median() - peers_bare.nanos.median();
            // Over loopback a difference is mostly noise, so whole calls are compared.
            let (what, ratio) = match transport {
                Transport::Stub { .. } => ("added time", (ours.nanos.median() - bare.nanos.median()) / peers_cost),
                Transport::Loopback => ("time", ours.nanos.median() / peer.nanos.median()),
            };
            run.targets.check(&format!("{title}: {what}, ours / {}", peer.name), ratio, AtMost(1.0));
        }
    }
}

fn caller(case: &Case, client: ClientWithMiddleware) -> impl Caller + use<> {
    Shared(Arc::new((case.clone(), client)))
}

#[derive(Clone)]
struct Shared(Arc<(Case, ClientWithMiddleware)>);

impl Caller for Shared {
    async fn call(&mut self, job: Job) -> Result<u64, Fault> {
        let (case, client) = &*self.0;
        let response = client.execute(case.request(case.headers())).await.expect("the request succeeds");
        assert_eq!(response.bytes().await.expect("the answer comes").len(), ANSWER.len());
        Ok(job.answer())
    }
}
