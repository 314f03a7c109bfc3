//! One function for each claim that the manual makes. A load is a multiple of capacity.

mod burst;
mod faults;
mod probes;
mod retries;
mod steady;

pub use self::burst::{Burst, burst};
pub use self::faults::{Attribute, Breaker, Fault, Refusals, Trial, answer, refusals};
pub use self::probes::{BREAKERS, first_probes};
pub use self::retries::{Retries, attempts_per_call};
pub use self::steady::{Goodput, critical_success, goodput, quiet_tenants_success};
