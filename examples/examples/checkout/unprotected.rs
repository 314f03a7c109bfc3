//! The checkout as one would write it without the attributes.
//!
//! It has the HTTP client's timeout, does without an ETA or recommendations that fail, answers a key that it knows
//! with the order that it saved, refunds an order that gets no courier, and tells the kitchen once an order is saved.

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use resilience::Uuid;
use sqlx::SqlitePool;

use crate::service::{
    Backends, Basket, Checkout, CheckoutError, CustomerId, Dish, Eta, Kitchen, Order, orders, router,
};

struct Unprotected {
    backends: Backends,
    pool: SqlitePool,
    kitchen: Kitchen,
}

pub(crate) async fn start(folder: &Path, backends: Backends) -> anyhow::Result<Router> {
    let pool = orders::open(folder).await?;
    Ok(router(Arc::new(Unprotected { backends, pool, kitchen: Kitchen::open(folder).await? })))
}

impl Checkout for Unprotected {
    async fn place_order(&self, customer: CustomerId, key: &str, basket: &Basket) -> Result<Order, CheckoutError> {
        basket.validate()?;
        let find = sqlx::query_scalar::<_, String>("SELECT details FROM orders WHERE customer = ? AND key = ?");
        if let Some(saved) = find.bind(customer.0).bind(key).fetch_optional(&self.pool).await? {
            return Ok(serde_json::from_str(&saved)?);
        }
        // A new key for each call, which is what payment libraries send unless they are given one.
        let payment = Uuid::new_v4();
        let receipt = self.backends.charge(payment, customer, basket.cents()).await?;
        if let Err(error) = self.backends.book_courier(Uuid::new_v4()).await {
            self.backends.refund(payment).await?;
            return Err(error);
        }
        let order = Order { basket: basket.clone(), receipt };
        let placed = orders::insert(&mut *self.pool.acquire().await?, customer, key, &order).await?;
        Kitchen::write_ticket(&mut *self.kitchen.pool.acquire().await?, &placed).await?;
        Ok(order)
    }

    async fn menu(&self, restaurant: u32) -> Result<Vec<Dish>, CheckoutError> {
        self.backends.menu(restaurant).await
    }

    async fn eta(&self, basket: &Basket) -> Result<Eta, CheckoutError> {
        Ok(self.backends.eta(basket).await.unwrap_or(Eta::Usual))
    }

    async fn recommendations(&self, basket: &Basket) -> Result<Vec<String>, CheckoutError> {
        Ok(self.backends.recommendations(basket).await.unwrap_or_default())
    }
}
