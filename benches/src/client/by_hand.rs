//! What a user of reqwest-retry adds to get a timeout, and a breaker and a bulkhead for each host.

use std::collections::HashMap;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use http::Extensions;
use http_body_util::BodyExt;
use recloser::{AsyncRecloser, Recloser};
use reqwest::{Body, Request, Response, ResponseBuilderExt};
use reqwest_middleware::{Middleware, Next, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

#[derive(Default)]
pub(super) struct PerHost(RwLock<HashMap<String, Arc<Host>>>);

struct Host {
    breaker: AsyncRecloser,
    bulkhead: Arc<Semaphore>,
}

impl PerHost {
    fn host(&self, name: &str) -> Arc<Host> {
        let found = self.0.read().expect("nothing panics").get(name).cloned();
        found.unwrap_or_else(|| {
            let host = Host { breaker: Recloser::default().into(), bulkhead: Arc::new(Semaphore::new(512)) };
            Arc::clone(self.0.write().expect("nothing panics").entry(name.to_owned()).or_insert(Arc::new(host)))
        })
    }
}

#[async_trait::async_trait]
impl Middleware for PerHost {
    async fn handle(&self, request: Request, extensions: &mut Extensions, next: Next<'_>) -> Result<Response> {
        let host = self.host(request.url().authority());
        let permit = Arc::clone(&host.bulkhead).acquire_owned().await.expect("it is never closed");
        let send = async { anyhow::Ok(timeout(Duration::from_secs(10), next.run(request, extensions)).await??) };
        let response = host.breaker.call(send).await.map_err(|error| anyhow::anyhow!("{error:?}"))?;
        Ok(holding(response, permit))
    }
}

/// Without this the bulkhead would not bound downloads. reqwest has no cheaper way to wrap a body and keep the URL.
fn holding(response: Response, permit: OwnedSemaphorePermit) -> Response {
    let url = http::Response::builder().url(response.url().clone());
    let (mut head, body) = http::Response::from(response).into_parts();
    head.extensions.extend(url.body(()).expect("it has only a URL").into_parts().0.extensions);
    let body = body.map_err(move |error| {
        let _held = &permit;
        error
    });
    http::Response::from_parts(head, Body::wrap(body)).into()
}
