//! What an attempt can do apart from its call.

use std::convert::Infallible;
use std::future::{pending, poll_fn, ready};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use super::{Call, Pipeline, Policies};
use crate::error::Class;
use crate::error::{ErrorKind, On, Outcome};
use crate::pipeline::no_hook;
use crate::policy::bulkhead::Bulkhead;

fn call_through(bulkhead: &Bulkhead) -> Call<Arc<Policies>> {
    Call::holding(Pipeline::new().bulkhead(bulkhead.clone()).policies, On::NOTHING, None)
}

async fn poll_once<F: Future>(mut future: Pin<&mut F>) -> Poll<F::Output> {
    poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await
}

#[tokio::test]
async fn attempts_of_one_call_run_at_once_and_each_has_its_own_permit() {
    let bulkhead = Bulkhead::new("two", |options| options.limit(2)).unwrap();
    let mut call = call_through(&bulkhead);
    let (mut first, mut second, mut third) = (call.attempt(), call.attempt(), call.attempt());
    for attempt in [&mut first, &mut second] {
        assert!(poll_once(pin!(attempt.run(pin!(pending::<()>())))).await.is_pending());
    }
    assert_eq!(third.run(pin!(ready(()))).await.unwrap_err().kind(), ErrorKind::Overloaded);
    drop((first, third));
    assert_eq!(bulkhead.running(), 1);
    drop(second);
    assert_eq!(bulkhead.running(), 0);
}

#[tokio::test]
async fn an_attempt_keeps_its_permit_after_its_call_is_gone() {
    let bulkhead = Bulkhead::new("one", |options| options.limit(1)).unwrap();
    let mut attempt = call_through(&bulkhead).attempt();
    attempt.run(pin!(ready(()))).await.unwrap();
    assert_eq!(bulkhead.running(), 1);
    let outcome: Outcome<(), Infallible> = Ok(());
    tokio::spawn(async move { attempt.classify(&outcome, |_| Class::NONE, |()| Class::NONE, no_hook(), no_hook()) })
        .await
        .unwrap();
    assert_eq!(bulkhead.running(), 0);
}
