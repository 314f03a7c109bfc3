//! How the policies behave, alone and together, on the paused clock.

mod arguments;
mod breaker;
mod cache;
mod cancellation;
mod deadline;
mod error;
mod events;
mod fallback;
mod last_good;
mod names;
mod order;
mod pipeline;
mod plain;
mod registry;
mod retry;
mod shared_timer;
mod starvation;
mod support;
mod timeout;
