struct Response;

trait IntoResponse: Sized {
    fn into_response(self) -> Response {
        Response
    }
}

impl IntoResponse for u64 {}

#[resilience::idempotent(name = "place", key = order, scope = (), on_unknown = refuse)]
async fn place(order: u64) -> Response {
    order.into_response()
}

fn main() {}
