use std::pin::Pin;

#[resilience::retry]
fn length(text: &str) -> Pin<Box<dyn Future<Output = Result<usize, resilience::Error>>>> {
    Box::pin(std::future::ready(Ok(text.len())))
}

fn main() {}
