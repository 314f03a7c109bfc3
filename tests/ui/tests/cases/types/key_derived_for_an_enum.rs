#[derive(resilience::Key)]
enum Caller {
    User(u64),
}

fn main() {}
