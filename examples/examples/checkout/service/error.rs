//! How a checkout fails, and what the policies need to know about each way.

use std::time::Duration;

use resilience::Classify;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("the card was declined")]
pub(crate) struct Declined;

#[derive(Debug, thiserror::Error, Classify)]
pub(crate) enum CheckoutError {
    #[error(transparent)]
    #[classify(permanent)]
    Declined(#[from] Declined),
    /// With the wait that the gateway asked for.
    #[error("the payment gateway is down")]
    #[classify(transient)]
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
    /// Whether it is certain that nobody was charged.
    pub(crate) fn had_no_effect(&self) -> bool {
        match self {
            Self::GatewayDown(_) => true,
            Self::Policy(error) => !error.may_have_run(),
            _ => false,
        }
    }

    /// A decline is a final answer, which a duplicate must get too.
    pub(crate) fn as_decline(&self) -> Option<Declined> {
        matches!(self, Self::Declined(_)).then_some(Declined)
    }
}
