//! The checkout service. It knows nothing of the fakes or the driver.

mod backends;
mod database;
mod error;
mod http;
mod kitchen;
mod model;
pub(crate) mod orders;
mod protected;
mod start;

pub(crate) use self::backends::{Backends, Endpoints};
pub(crate) use self::error::{CheckoutError, Declined};
pub(crate) use self::http::router;
pub(crate) use self::kitchen::Kitchen;
pub(crate) use self::model::{Basket, Charge, Confirmation, CustomerId, Dish, Eta, Order, OrderPlaced, Receipt};
use self::protected::Protected;
pub(crate) use self::start::{KEYS_FILE, start};

/// What the HTTP handler needs. It is a trait only so that the example can compare two versions.
pub(crate) trait Checkout: Send + Sync + 'static {
    /// Charges the customer, books a courier and saves the order. `key` is the same in each of the client's tries.
    fn place_order(
        &self,
        customer: CustomerId,
        key: &str,
        basket: &Basket,
    ) -> impl Future<Output = Result<Order, CheckoutError>> + Send;

    fn menu(&self, restaurant: u32) -> impl Future<Output = Result<Vec<Dish>, CheckoutError>> + Send;

    fn eta(&self, basket: &Basket) -> impl Future<Output = Result<Eta, CheckoutError>> + Send;

    fn recommendations(&self, basket: &Basket) -> impl Future<Output = Result<Vec<String>, CheckoutError>> + Send;
}
