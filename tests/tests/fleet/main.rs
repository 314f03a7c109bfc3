//! Costs, several rate limits, and policies that a fleet in memory shares, on the paused clock.

mod breaker;
mod bulkhead;
mod costs;
mod outages;
mod quota;
mod setup;
mod support;
