use futures_core::Stream;

#[resilience::bulkhead]
async fn prices(source: impl Stream<Item = u32>) -> impl Stream<Item = u32> {
    source
}

fn main() {}
