//! What answers the requests: a last middleware that sends nothing, or a server on loopback.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::any;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderValue};
use http_body::Frame;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use tokio::net::TcpListener;

use crate::load::yield_once;

pub(super) const ANSWER: &str = r#"{"id":4711,"status":"accepted","minutes":45}"#;

#[derive(Clone, Copy)]
pub(super) enum Transport {
    /// With `streams`, the answer's length is not known, so its body cannot be taken as whole.
    Stub {
        yields: bool,
        streams: bool,
    },
    Loopback,
}

impl Transport {
    pub(super) fn client(self, add: impl FnOnce(ClientBuilder) -> ClientBuilder) -> ClientWithMiddleware {
        let client = add(ClientBuilder::new(reqwest::Client::builder().no_proxy().build().expect("it needs no TLS")));
        match self {
            Self::Stub { yields, streams } => client.with(Stub { yields, streams }).build(),
            Self::Loopback => client.build(),
        }
    }
}

struct Stub {
    yields: bool,
    streams: bool,
}

#[async_trait::async_trait]
impl Middleware for Stub {
    async fn handle(&self, request: Request, _: &mut Extensions, _: Next<'_>) -> reqwest_middleware::Result<Response> {
        if self.yields {
            yield_once().await;
        }
        let response = http::Response::builder().url(request.url().clone());
        let response = response.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let body = if self.streams { Body::wrap(Chunked(Some(ANSWER))) } else { ANSWER.into() };
        Ok(response.body(body).expect("its parts are valid").into())
    }
}

struct Chunked(Option<&'static str>);

impl http_body::Body for Chunked {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.take().map(|text| Ok(Frame::data(text.into()))))
    }
}

/// Starts a server on a thread of its own, which ends with the process.
pub(super) fn serve() -> anyhow::Result<Url> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}/v1/orders?customer=4711", listener.local_addr()?).parse()?;
    let router = Router::new().route("/v1/orders", any(async |_: Bytes| ANSWER)).layer(DefaultBodyLimit::disable());
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("it is a TCP socket"));
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, router).await }));
    Ok(url)
}
