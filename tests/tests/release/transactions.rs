//! Records that were committed with the application's writes.

use resilience::ErrorKind;
use sqlx::Pool;

use crate::load::Loaded;
use crate::records::{NOTHING, mismatches, refused};
use crate::shop::Ending::Succeed;
use crate::shop::model::{Decline, Order, Receipt};
use crate::shop::sql::{Sql, book, place};

pub(crate) async fn transactions_replay<DB: Sql>(Loaded { shop, pool, .. }: &Loaded<Pool<DB>>) {
    for (key, order) in Order::samples() {
        assert_eq!(place(shop, pool, key, &order, Succeed).await, Ok(Receipt::of(&order)), "{key}");
    }
    for (key, order) in mismatches() {
        assert_eq!(place(shop, pool, key, &order, Succeed).await, refused(ErrorKind::KeyReused), "{key}: {order:?}");
    }
    assert_eq!(place(shop, pool, "declined", &Order::full(), Succeed).await, Err(Decline::of_funds().into()));
    assert_eq!(shop.work_done(), NOTHING);
    assert_eq!(DB::ledger(pool, "place ").await.len(), Order::samples().len());
}

pub(crate) async fn a_transaction_step_is_not_repeated<DB: Sql>(Loaded { shop, pool, .. }: &Loaded<Pool<DB>>) {
    for key in ["unknown", "unheard"] {
        assert_eq!(book(shop, pool, key, Succeed, &|| ()).await, Ok(Order::full()), "{key}");
        assert_eq!(shop.work_done(), ["confirm"], "{key}");
    }
    assert_eq!(DB::ledger(pool, "hold ").await.len(), 2);
}
