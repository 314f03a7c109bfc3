//! `resilience::Error`, and its way into the function's own error type.

use std::io;

use resilience::{Error, ErrorKind, bulkhead, circuit_breaker, rate_limit, retry, timeout};
use resilience_tests::{ms, secs};

use crate::support::{Dependency, FAIL, HANG, OK, Step, begin, error_of, guarded};

guarded!(
    #[timeout("1s")]
    slow
);

#[tokio::test(start_paused = true)]
async fn a_timeout_names_its_function_and_may_have_run() {
    let error = error_of(slow(HANG)).await;
    assert_eq!(error.policy(), "policies::error::slow");
    assert_eq!((error.retry_after(), error.may_have_run()), (None, true));
    assert_eq!(error.to_string(), format!("`{}`: timed out", error.policy()));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_its_policy_tells_when_to_return_and_has_not_run() {
    guarded!(
        #[circuit_breaker(name = "tripped", window = 1, cooldown = "30s", jitter = 0.0)]
        tripped
    );
    guarded!(
        #[rate_limit(name = "limited", rate = "4/s", burst = 1)]
        limited
    );
    guarded!(
        #[bulkhead(name = "full", limit = 1)]
        full
    );
    let facts = |error: Error| (error.kind(), error.policy(), error.retry_after(), error.may_have_run());
    let _earlier = (tripped(FAIL).await, limited(OK).await, begin(full(HANG)));

    assert_eq!(facts(error_of(tripped(OK)).await), (ErrorKind::CircuitOpen, "tripped", Some(secs(30)), false));
    assert_eq!(facts(error_of(limited(OK)).await), (ErrorKind::RateLimited, "limited", Some(ms(250)), false));
    assert_eq!(facts(error_of(full(OK)).await), (ErrorKind::Overloaded, "full", None, false));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_an_earlier_attempt_may_have_run() {
    guarded!(
        #[retry]
        #[circuit_breaker(window = 1)]
        call
    );
    let error = error_of(call(FAIL)).await;
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::CircuitOpen, true));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_in_the_queue_has_not_run() {
    guarded!(
        #[timeout("1s")]
        #[bulkhead(limit = 1, queue = 1, max_wait = "1m")]
        call
    );
    let _running = begin(call(HANG));
    let error = error_of(call(OK)).await;
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Timeout, false));
}

#[tokio::test(start_paused = true)]
async fn it_can_be_found_again_in_the_usual_error_types() {
    #[timeout("1s")]
    async fn hang<E: From<Error>>() -> Result<(), E> {
        std::future::pending().await
    }
    let timeout = Some(ErrorKind::Timeout);
    assert_eq!(hang::<anyhow::Error>().await.unwrap_err().downcast_ref().map(Error::kind), timeout);
    assert_eq!(hang::<Box<dyn std::error::Error>>().await.unwrap_err().downcast_ref().map(Error::kind), timeout);

    let error = hang::<io::Error>().await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert_eq!(error.downcast().ok().as_ref().map(Error::kind), timeout);
}

#[tokio::test(start_paused = true)]
async fn map_err_on_one_attribute_converts_the_errors_of_all_and_not_the_bodys() {
    #[timeout("1s", map_err = |error| error.kind().as_str())]
    #[circuit_breaker(window = 2)]
    async fn call(step: Step) -> Result<u32, &'static str> {
        step.answer().await.map_err(|_| "the body's")
    }
    let errors = [call(FAIL).await, call(HANG).await, call(OK).await].map(Result::unwrap_err);
    assert_eq!(errors, ["the body's", "timeout", "circuit_open"]);
}
