//! A call's way through its policies. This is the only layer that knows their order:
//! fallback, total timeout, retry, hedge, attempt timeout, idempotent, breaker, rate limit, bulkhead, body.
//!
//! A [`Call`] is what lasts over all attempts, and each [`Attempt`] owns its permits. The loop between them
//! is the macro `attempts!`, so that the attributes and [`Pipeline`] share it and no closure or box stands
//! around a body.

mod attempt;
mod call;
mod classifier;
mod compose;
mod deadline;
mod held;
mod inferred;
pub(crate) mod injection;
mod permits;
mod plain;
mod policies;
mod policy_set;
mod race;
mod run;
mod stream;
#[cfg(test)]
mod tests;
mod with_classes;

pub use self::attempt::Attempt;
#[cfg(feature = "idempotent")]
pub(crate) use self::attempt::Finality;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use self::attempt::Stage;
pub use self::call::Call;
pub use self::classifier::{ByCause, ByClass, Classifier, Displayed, Unclassified, class_or_outage, no_hook};
pub use self::compose::Pipeline;
pub(crate) use self::held::Held;
pub use self::held::Keeper;
#[cfg(feature = "tower")]
pub use self::inferred::ByType;
pub use self::inferred::{Inferred, InferredOk};
pub use self::plain::BulkheadPermit;
pub(crate) use self::policies::{Misconfiguration, Policies};
#[cfg(feature = "idempotent")]
pub(crate) use self::policy_set::PolicySet;
pub use self::race::Race;
pub(crate) use self::stream::Guarded;
#[cfg(feature = "reqwest")]
pub(crate) use self::stream::IdleTimer;
pub use self::with_classes::WithClasses;

/// The outcome of all of `$call`'s attempts. `$run` makes one. `classify(..)`, `retry(..)` and `text(..)` have the rest of
/// the arguments of [`Attempt::classify`] and [`Call::retry`]. A keyed `$run` classifies by itself,
/// and one that may open a stream has `classify_or_hold(..)`, and `release(..)` for a stream that is retried.
///
/// No outcome is in scope during a pause, so that a result that is not `Send` does no harm.
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_attempts {
    // Hedged: `$body` makes each copy's future, and `$split` an outcome of what a copy gave.
    (@one $outcome:ident = $call:ident, |$attempt:ident| [$body:expr, $split:expr], $end:ident($($classify:tt)*)) => {{
        let mut race = ::core::pin::pin!($crate::__private::Race::default());
        $outcome = 'race: loop {
            $call.start_in(race.as_mut(), $body);
            while let ::core::option::Option::Some((mut $attempt, ran)) = $call.next_in(race.as_mut()).await {
                let outcome = $split(ran);
                $attempt.$end(&outcome, $($classify)*);
                if $call.decides(race.as_mut(), &$attempt, &outcome) {
                    break 'race outcome;
                }
            }
        };
    }};
    // Assigned in place, because moving an outcome out of a block costs as much as a policy does.
    (@one $outcome:ident = $call:ident, |$attempt:ident| $run:tt $(, $end:ident($($classify:tt)*))?) => {{
        let mut $attempt = $call.attempt();
        $outcome = $run;
        $($attempt.$end(&$outcome, $($classify)*);)?
        $call.note(&$attempt);
    }};
    ($call:ident, |$attempt:ident| $run:tt $(, $end:ident($($classify:tt)*))?) => {{
        let attempted;
        $crate::__resilience_attempts!(@one attempted = $call, |$attempt| $run $(, $end($($classify)*))?);
        attempted
    }};
    (
        $call:ident, |$attempt:ident| $run:tt $(, $end:ident($($classify:tt)*))?;
        retry($($retry:tt)*), text($($text:tt)*) $(, release($keeper:expr))?
    ) => {
        loop {
            let pause = {
                let attempted;
                $crate::__resilience_attempts!(@one attempted = $call, |$attempt| $run $(, $end($($classify)*))?);
                match $call.retry(&attempted, $($retry)*, $($text)*) {
                    ::core::option::Option::Some(pause) => pause,
                    // Taken apart in place, so that a success copies only its value.
                    ::core::option::Option::None => match attempted {
                        ::core::result::Result::Ok(value) => break ::core::result::Result::Ok(value),
                        ::core::result::Result::Err(failure) => break ::core::result::Result::Err($call.explain(failure)),
                    },
                }
            };
            $($crate::__private::Keeper::keep($keeper, ::core::option::Option::None);)?
            pause.await;
        }
    };
}
