//! Plain calls to the services that a checkout depends on.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use resilience::Uuid;
use resilience::http::retry_after;
use serde::{Deserialize, Serialize};

use super::{Basket, Charge, CheckoutError, CustomerId, Declined, Dish, Eta, Receipt};

/// Base URLs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Endpoints {
    pub(crate) eta: String,
    pub(crate) recommendations: String,
    pub(crate) menus: String,
    pub(crate) gateway: String,
    pub(crate) couriers: String,
}

pub(crate) struct Backends {
    client: Client,
    endpoints: Endpoints,
}

impl Backends {
    pub(crate) fn new(endpoints: Endpoints) -> reqwest::Result<Self> {
        // With redirects, a 503 could come after the charge, and `GatewayDown` says that there was none.
        let client = Client::builder().no_proxy().redirect(Policy::none()).timeout(Duration::from_secs(3)).build()?;
        Ok(Self { client, endpoints })
    }

    /// The gateway makes one charge for each `key`, however often it is sent.
    pub(crate) async fn charge(&self, key: Uuid, customer: CustomerId, cents: u32) -> Result<Receipt, CheckoutError> {
        let request = self.client.post(format!("{}/charges", self.endpoints.gateway));
        let response =
            request.header("idempotency-key", key.to_string()).json(&Charge { customer, cents }).send().await?;
        match response.status() {
            StatusCode::PAYMENT_REQUIRED => Err(Declined::Card.into()),
            StatusCode::SERVICE_UNAVAILABLE => Err(CheckoutError::GatewayDown(retry_after(response.headers()))),
            _ => Ok(response.error_for_status()?.json().await?),
        }
    }

    /// The gateway refunds the charge with this key once, and does nothing if there is none.
    pub(crate) async fn refund(&self, charge: Uuid) -> Result<(), CheckoutError> {
        let url = format!("{}/charges/{charge}/refund", self.endpoints.gateway);
        self.client.post(url).send().await?.error_for_status()?;
        Ok(())
    }

    /// One courier for each `key`.
    pub(crate) async fn book_courier(&self, key: Uuid) -> Result<(), CheckoutError> {
        let response = self.client.put(format!("{}/bookings/{key}", self.endpoints.couriers)).send().await?;
        match response.status() {
            StatusCode::CONFLICT => Err(Declined::NoCourier.into()),
            _ => Ok(response.error_for_status().map(drop)?),
        }
    }

    pub(crate) async fn eta(&self, basket: &Basket) -> Result<Eta, CheckoutError> {
        let response = self.client.post(format!("{}/eta", self.endpoints.eta)).json(basket).send().await?;
        Ok(Eta::Minutes(response.error_for_status()?.json().await?))
    }

    pub(crate) async fn menu(&self, restaurant: u32) -> Result<Vec<Dish>, CheckoutError> {
        let url = format!("{}/menus/{restaurant}", self.endpoints.menus);
        Ok(self.client.get(url).send().await?.error_for_status()?.json().await?)
    }

    pub(crate) async fn recommendations(&self, basket: &Basket) -> Result<Vec<String>, CheckoutError> {
        let url = format!("{}/recommendations", self.endpoints.recommendations);
        Ok(self.client.post(url).json(basket).send().await?.error_for_status()?.json().await?)
    }
}
