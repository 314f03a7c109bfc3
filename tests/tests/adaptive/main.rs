//! `#[bulkhead(adaptive)]`. The simulation's tests have its figures.

mod settings;
mod signals;
mod support;
