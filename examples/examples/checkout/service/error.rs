//! How a checkout fails, and what the policies need to know about each way.

use std::time::Duration;

use resilience::Classify;
use serde::{Deserialize, Serialize};

use super::Basket;

/// A final no. It undoes the order's steps, and a duplicate gets it too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Declined {
    #[error("the card was declined")]
    Card,
    #[error("no courier is free, so the payment was refunded")]
    NoCourier,
}

#[derive(Debug, thiserror::Error, Classify)]
pub(crate) enum CheckoutError {
    #[error("an order has at most {} portions", Basket::MAX_PORTIONS)]
    #[classify(permanent)]
    TooLarge,
    #[error(transparent)]
    #[classify(permanent)]
    Declined(#[from] Declined),
    /// With the wait that the gateway asked for.
    #[error("the payment gateway is down")]
    #[classify(transient, no_effect)]
    GatewayDown(#[classify(retry_after)] Option<Duration>),
    /// The request may have had its effect.
    #[error("a call to another service failed")]
    Http(#[from] reqwest::Error),
    #[error("the database failed")]
    Database(#[from] sqlx::Error),
    #[error("an order could not be encoded or decoded")]
    #[classify(permanent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Policy(#[from] resilience::Error),
}

impl CheckoutError {
    pub(crate) fn as_decline(&self) -> Option<Declined> {
        if let Self::Declined(declined) = self { Some(*declined) } else { None }
    }
}
