//! The limits that a trial can put in front of the dependency.

use std::convert::Infallible;
use std::time::Duration;

use resilience::options::BulkheadOptions;
use resilience::{Bulkhead, CircuitBreaker, Failure, Pipeline, Timeout};
use tokio::sync::Semaphore;

use crate::client::Ending;

/// One client's timeout and concurrency limit.
pub trait Limiter: Send + Sync + 'static {
    /// Runs `work`, or refuses it.
    fn call(&self, work: impl Future<Output = ()> + Send) -> impl Future<Output = Ending> + Send;

    /// The limit now.
    fn limit(&self) -> usize;
}

/// A timeout, a default circuit breaker and a bulkhead.
#[derive(Debug)]
pub struct Stack(Pipeline, Bulkhead);

impl Stack {
    /// With `adaptive` and no other option.
    pub fn adaptive(timeout: Duration) -> Self {
        Self::new(timeout, BulkheadOptions::new().adaptive(true))
    }

    /// # Panics
    /// If an option is out of range.
    pub fn new(timeout: Duration, options: BulkheadOptions) -> Self {
        let bulkhead = Bulkhead::new("dependency", |_| options).expect("valid options");
        let pipeline = Pipeline::new()
            .timeout(Timeout::new("dependency", |t| t.limit(timeout)).expect("a valid timeout"))
            .circuit_breaker(CircuitBreaker::new("dependency", |b| b).expect("the defaults are valid"));
        Self(pipeline.bulkhead(bulkhead.clone()), bulkhead)
    }
}

impl Limiter for Stack {
    async fn call(&self, work: impl Future<Output = ()> + Send) -> Ending {
        let mut work = Some(work);
        let attempt = || {
            let work = work.take().expect("nothing retries");
            async {
                work.await;
                Ok::<_, Infallible>(())
            }
        };
        Ending::of(self.0.call(attempt).await.map_err(|Failure::Policy(error)| error))
    }

    fn limit(&self) -> usize {
        self.1.limit()
    }
}

/// tokio's semaphore, which refuses a call that finds no permit, and tokio's timeout.
#[derive(Debug)]
pub struct Fixed {
    permits: Semaphore,
    limit: usize,
    timeout: Duration,
}

impl Fixed {
    /// With `limit` permits.
    pub fn new(limit: usize, timeout: Duration) -> Self {
        Self { permits: Semaphore::new(limit), limit, timeout }
    }
}

impl Limiter for Fixed {
    async fn call(&self, work: impl Future<Output = ()> + Send) -> Ending {
        let Ok(_permit) = self.permits.try_acquire() else { return Ending::Shed };
        tokio::time::timeout(self.timeout, work).await.map_or(Ending::TimedOut, |()| Ending::Answered)
    }

    fn limit(&self) -> usize {
        self.limit
    }
}
