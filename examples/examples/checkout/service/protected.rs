//! The checkout's calls, each under its policies. `resilience.toml` tunes the named ones.

use resilience::outbox::{Message, Outbox};
use resilience::{Uuid, bulkhead, cache, circuit_breaker, fallback, hedge, idempotent, retry, timeout};
use sqlx::{Sqlite, SqlitePool};

use super::{Backends, Basket, Checkout, CheckoutError, CustomerId, Dish, Eta, Order, Receipt, orders};

pub(crate) struct Protected {
    pub(super) backends: Backends,
    pub(super) pool: SqlitePool,
    pub(super) outbox: Outbox<Sqlite>,
}

impl Protected {
    // Apart from `place_order`, so that a slow database neither opens this breaker nor holds these permits.
    #[circuit_breaker(name = "gateway")]
    // The provider of payments and recommendations serves ten of our calls at a time, or fewer when it is unwell.
    // The limit follows it, and payments go first.
    #[bulkhead(name = "provider", adaptive, limit = 10, reserve = 0.3, queue = 50, max_wait = "400ms",
               priority = critical)]
    #[timeout("1s")]
    async fn charge(&self, key: Uuid, customer: CustomerId, cents: u32) -> Result<Receipt, CheckoutError> {
        self.backends.charge(key, customer, cents).await
    }

    #[circuit_breaker(name = "gateway")]
    #[bulkhead(name = "provider", priority = critical)]
    #[timeout("1s")]
    async fn refund(&self, charge: Uuid) -> Result<(), CheckoutError> {
        self.backends.refund(charge).await
    }
}

impl Checkout for Protected {
    // Every effect is a step, so an error frees the key unless a step is in doubt. `rerun` is safe even then: the
    // charge and the booking dedupe on their derived keys, and the order commits at most once.
    #[idempotent(name = "place_order", key = key, scope = customer, skip(self), operation = op, effects = steps,
                 on_unknown = rerun, keep_input = (customer, key, basket), record_err = CheckoutError::as_decline)]
    #[retry(attempts = 3, delay = "50ms")]
    #[timeout(total = "1500ms")]
    async fn place_order(&self, customer: CustomerId, key: &str, basket: &Basket) -> Result<Order, CheckoutError> {
        basket.validate()?;
        let (payment, booking) = (op.derived_key("charge"), op.derived_key("book"));
        let pay_and_book = op.saga(|saga| async move {
            let charge = self.charge(payment, customer, basket.cents());
            let receipt = saga.step("charge", charge, move |_| self.refund(payment)).await?;
            // Nothing can be declined after the last step, so it needs no undo.
            saga.step("book", self.backends.book_courier(booking), |_| async { Ok(()) }).await?;
            Ok(Order { basket: basket.clone(), receipt })
        });
        let order = pay_and_book.await?;
        let save = op.transaction_step("save", &self.pool, |mut tx| async move {
            let placed = orders::insert(&mut tx, customer, key, &order).await?;
            self.outbox.enqueue(&mut tx, Message::new("OrderPlaced", serde_json::to_vec(&placed)?)).await?;
            Ok(order)
        });
        save.await
    }

    // `self` holds only connections, and every customer sees the same menu.
    #[cache(name = "menu", ttl = "30s", stale = "5m", skip(self))]
    #[bulkhead(name = "provider")]
    #[timeout("1s")]
    async fn menu(&self, restaurant: u32) -> Result<Vec<Dish>, CheckoutError> {
        self.backends.menu(restaurant).await
    }

    #[fallback(Ok(Eta::Usual))]
    #[hedge(name = "eta")]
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
