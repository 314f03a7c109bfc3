//! What really happened, from the gateway's ledger and the database files.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};
use tokio::time::{Instant, sleep};

use crate::fakes::Fakes;
use crate::service::{Charge, CustomerId, Kitchen, orders};

/// Enough for the lease of a killed relay to end.
const KITCHEN_WAIT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub(crate) struct Books {
    pub(crate) charges: Vec<Charge>,
    /// The customer of each row.
    pub(crate) refunds: Vec<CustomerId>,
    pub(crate) orders: Vec<CustomerId>,
    pub(crate) tickets: Vec<CustomerId>,
}

impl Books {
    pub(super) async fn read(folder: &Path, fakes: &Fakes) -> sqlx::Result<Self> {
        let tickets = customers(&folder.join(Kitchen::FILE), "SELECT customer FROM tickets").await?;
        let orders = customers(&folder.join(orders::FILE), "SELECT customer FROM orders").await?;
        Ok(Self { charges: fakes.ledger(), refunds: fakes.refunds(), orders, tickets })
    }

    /// Gives the kitchen some time to catch up first.
    pub(crate) async fn settled(folder: &Path, fakes: &Fakes) -> sqlx::Result<Self> {
        let give_up = Instant::now() + KITCHEN_WAIT;
        loop {
            let books = Self::read(folder, fakes).await?;
            if books.tickets.len() >= books.orders.len() || Instant::now() >= give_up {
                return Ok(books);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn customers(file: &Path, select: &'static str) -> sqlx::Result<Vec<CustomerId>> {
    let mut conn = SqliteConnectOptions::new().filename(file).read_only(true).connect().await?;
    let ids = sqlx::query_scalar(select).fetch_all(&mut conn).await?;
    conn.close().await?;
    Ok(ids.into_iter().map(CustomerId).collect())
}
