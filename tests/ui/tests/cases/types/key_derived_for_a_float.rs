#[derive(resilience::Key)]
struct Account(f64);

fn main() {}
