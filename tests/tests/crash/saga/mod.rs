//! Sagas under the same kills, with providers that fail, hang and answer late.

pub(crate) mod audit;
mod controls;
pub(crate) mod decisions;
pub(crate) mod ledger;
pub(crate) mod operations;
mod providers;
