//! The checkout's calls, each under its policies. `resilience.toml` tunes the named ones.

use resilience::outbox::{Message, Outbox};
use resilience::{Uuid, bulkhead, circuit_breaker, fallback, idempotent, retry, timeout};
use sqlx::{Sqlite, SqlitePool};

use super::{Backends, Basket, Checkout, CheckoutError, CustomerId, Eta, Order, Receipt, orders};

pub(crate) struct Protected {
    pub(super) backends: Backends,
    pub(super) pool: SqlitePool,
    pub(super) outbox: Outbox<Sqlite>,
}

impl Protected {
    // Apart from `place_order`, so that a slow database neither opens this breaker nor holds these permits.
    #[circuit_breaker(name = "gateway")]
    // The provider of payments and recommendations serves ten of our calls at a time. Payments go first.
    #[bulkhead(name = "provider", limit = 10, reserve = 0.3, queue = 50, max_wait = "400ms", priority = critical)]
    #[timeout("1s")]
    async fn charge(&self, key: Uuid, customer: CustomerId, cents: u32) -> Result<Receipt, CheckoutError> {
        self.backends.charge(key, customer, cents).await
    }
}

impl Checkout for Protected {
    // `rerun` is safe: the charge dedupes on its derived key, and the step commits at most once.
    #[idempotent(name = "place_order", key = key, scope = customer, skip(self), operation = op,
                 on_unknown = rerun, keep_input = (customer, key, basket),
                 release_when = CheckoutError::had_no_effect, record_err = CheckoutError::as_decline)]
    #[retry(attempts = 3, delay = "50ms")]
    #[timeout(total = "1500ms")]
    async fn place_order(&self, customer: CustomerId, key: &str, basket: &Basket) -> Result<Order, CheckoutError> {
        let receipt = self.charge(op.derived_key("charge"), customer, basket.cents()).await?;
        let order = Order { basket: basket.clone(), receipt };
        let save = op.transaction_step("save", &self.pool, |mut tx| async move {
            let placed = orders::insert(&mut tx, customer, key, &order).await?;
            self.outbox.enqueue(&mut tx, Message::new("OrderPlaced", serde_json::to_vec(&placed)?)).await?;
            Ok(order)
        });
        save.await
    }

    #[fallback(Ok(Eta::Usual))]
    #[circuit_breaker(name = "eta")]
    #[timeout("300ms")]
    async fn eta(&self, basket: &Basket) -> Result<Eta, CheckoutError> {
        self.backends.eta(basket).await
    }

    #[fallback(Ok(Vec::new()))]
    #[bulkhead(name = "provider", priority = optional)]
    #[timeout("800ms")]
    async fn recommendations(&self, basket: &Basket) -> Result<Vec<String>, CheckoutError> {
        self.backends.recommendations(basket).await
    }
}
