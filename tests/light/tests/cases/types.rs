use resilience::Idempotent;
use resilience::store::MemoryStore;

fn main() {}
