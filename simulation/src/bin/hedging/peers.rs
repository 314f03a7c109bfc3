//! The hedges of other crates, each with at most one extra copy.

use std::sync::Mutex;
use std::time::Duration;

use layered::{Execute, Stack};
use resilience::Error;
use resilience_simulation::hedging::{Hedger, Request};
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{Service, ServiceExt};

#[derive(Clone)]
struct Always;

impl tower::hedge::Policy<Request> for Always {
    fn clone_request(&self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }

    fn can_retry(&self, _: &Request) -> bool {
        true
    }
}

struct Tower<S>(Mutex<S>);

impl<S: Service<Request, Future: Send> + Send + 'static> Hedger for Tower<S> {
    async fn call(&self, request: Request) -> bool {
        let call = {
            let mut service = self.0.lock().expect("no call panics");
            let ready = std::pin::pin!(service.ready());
            assert!(ready.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_ready());
            service.call(request)
        };
        call.await.is_ok()
    }
}

pub(crate) fn tower() -> impl Hedger {
    let send = tower::service_fn(async |request: Request| request.send().await);
    Tower(Mutex::new(tower::hedge::Hedge::new(send, Always, 20, 0.95, Duration::from_secs(5))))
}

struct Seatbelt<S>(S);

impl<S: layered::Service<Request, Out = Result<(), Error>> + 'static> Hedger for Seatbelt<S> {
    async fn call(&self, request: Request) -> bool {
        self.0.execute(request).await.is_ok()
    }
}

pub(crate) fn seatbelt(delay: Duration) -> impl Hedger {
    // Its own clock does not follow tokio's paused one.
    let control = tick::ClockControl::new();
    let context = ResilienceContext::new(control.to_clock());
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(1)).await;
            control.advance(Duration::from_millis(1));
        }
    });
    let layer = seatbelt::hedging::Hedging::layer("peer", &context)
        .clone_input()
        .recovery_with(
            |answer: &Result<(), Error>, _| if answer.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() },
        )
        .hedging_delay(delay);
    Seatbelt((layer, Execute::new(|request: Request| async move { request.send().await })).into_service())
}
