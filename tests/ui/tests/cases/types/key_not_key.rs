#[derive(serde::Serialize)]
struct ApiKey(String);

#[resilience::idempotent(name = "pay", key = 1, scope = caller, on_unknown = rerun)]
async fn call(caller: ApiKey) -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
