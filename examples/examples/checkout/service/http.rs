//! The customers' routes, and the status that each error gets.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use resilience::axum::IdempotencyKey;

use super::{Basket, Checkout, CheckoutError, Confirmation, CustomerId, Declined, Dish, Eta};

pub(crate) fn router<C: Checkout>(service: Arc<C>) -> Router {
    Router::new()
        .route("/checkout", post(checkout::<C>))
        .route("/browse", post(browse::<C>))
        .route("/eta", post(eta::<C>))
        .route("/menus/{restaurant}", get(menu::<C>))
        .with_state(service)
}

async fn checkout<C: Checkout>(
    State(service): State<Arc<C>>,
    customer: CustomerId,
    IdempotencyKey(key): IdempotencyKey,
    Json(basket): Json<Basket>,
) -> Result<Json<Confirmation>, CheckoutError> {
    let (order, eta, recommendations) = tokio::join!(
        service.place_order(customer, &key, &basket),
        service.eta(&basket),
        service.recommendations(&basket),
    );
    Ok(Json(Confirmation { order: order?, eta: eta?, recommendations: recommendations? }))
}

async fn browse<C: Checkout>(
    State(service): State<Arc<C>>,
    Json(basket): Json<Basket>,
) -> Result<Json<Vec<String>>, CheckoutError> {
    service.recommendations(&basket).await.map(Json)
}

async fn eta<C: Checkout>(
    State(service): State<Arc<C>>,
    Json(basket): Json<Basket>,
) -> Result<Json<Eta>, CheckoutError> {
    service.eta(&basket).await.map(Json)
}

async fn menu<C: Checkout>(
    State(service): State<Arc<C>>,
    Path(restaurant): Path<u32>,
) -> Result<Json<Vec<Dish>>, CheckoutError> {
    service.menu(restaurant).await.map(Json)
}

/// Stands in for authentication: a real service takes the customer from a verified login.
impl<S: Sync> FromRequestParts<S> for CustomerId {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let id = parts.headers.get("x-customer").and_then(|id| id.to_str().ok()?.parse().ok());
        id.map(Self).ok_or((StatusCode::UNAUTHORIZED, "the X-Customer header must hold a customer's number"))
    }
}

impl IntoResponse for CheckoutError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::TooLarge => StatusCode::BAD_REQUEST,
            Self::Declined(Declined::Card) => StatusCode::PAYMENT_REQUIRED,
            Self::Declined(Declined::NoCourier) => StatusCode::FAILED_DEPENDENCY,
            Self::GatewayDown(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Http(_) => StatusCode::BAD_GATEWAY,
            Self::Database(_) | Self::Json(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Policy(error) => return error.into_response(),
        };
        (status, self.to_string()).into_response()
    }
}
