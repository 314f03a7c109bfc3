//! One suite for every PostgreSQL driver. Each test runs on all of them at once, with a database for each.
//!
//! `RESILIENCE_TEST_KILLS` sets the number of kills on each driver.

mod after_restart;
mod app;
mod bodies;
mod classes;
mod conformance;
mod database;
mod deployments;
mod libraries;
mod outages;
mod processes;
#[path = "../../../tests/stores/transactions/proxy.rs"]
mod proxy;
mod sharing;
#[allow(dead_code, reason = "only `Cuts` is used here")]
#[path = "../../../tests/stores/transactions/support.rs"]
mod support;
