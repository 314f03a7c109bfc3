//! Claims, leases and records: compare-and-swap on one entry for each key.

pub(super) mod cause;
pub(super) mod claim;
pub(super) mod code;
pub(super) mod journal;
pub(super) mod lease;
pub(crate) mod machine;
pub(super) mod path;
pub(crate) mod record;
pub(super) mod request;
pub(super) mod spill;
