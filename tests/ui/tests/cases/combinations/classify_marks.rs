use std::time::Duration;

use resilience::Classify;

#[derive(Classify)]
#[classify(fatal)]
struct Unknown;

#[derive(Classify)]
#[classify(transient, permanent)]
struct Both;

#[derive(Classify)]
#[classify(throttled, retry_after)]
struct Misplaced(Duration);

#[derive(Classify)]
struct OnAField(#[classify(permanent)] u32);

#[derive(Classify)]
struct TwoHints(#[classify(retry_after)] Duration, #[classify(retry_after)] Duration);

#[derive(Classify)]
struct Seconds(#[classify(retry_after)] u64);

fn main() {}
