//! Configuration, reload, snapshots, steering, events, metrics and the testing aids.

mod aids;
mod cache;
mod defaults;
mod environment;
mod error_text;
mod layers;
mod manual;
#[cfg(feature = "metrics")]
mod metrics;
mod mistakes;
mod on_call;
mod own_process;
#[cfg(feature = "metrics")]
mod recorders;
mod reload;
mod snapshot;
mod spans;
mod steering;
mod subscribers;
mod support;
