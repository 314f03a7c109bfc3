#[derive(Clone, PartialEq)]
struct Order(u32);

#[resilience::fallback(last_good = "1m")]
async fn call(order: Order) -> Result<u32, resilience::Error> {
    Ok(order.0)
}

fn main() {}
