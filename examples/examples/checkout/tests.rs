//! What the protected service does, and no scene asks for.

use std::num::NonZeroU8;
use std::path::Path;
use std::time::Duration;

use reqwest::Client;
use resilience::Uuid;
use serde_json::json;

use crate::driver::{Books, SETTINGS};
use crate::fakes::{Fakes, Fault};
use crate::loopback::serve;
use crate::service::{self, Backends, Basket, Charge, CustomerId, Dish, Kitchen, OrderPlaced};

// One test, because a process can start the service only once.
#[tokio::test]
async fn refusals_cost_nothing_strand_no_key_and_show_in_the_status_and_metrics() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let (fakes, endpoints) = Fakes::start().await?;
    let url = serve(service::start(folder.path(), Path::new(SETTINGS), Backends::new(endpoints)?).await?).await?;
    let client = Client::builder().no_proxy().build()?;
    let order = async |customer: &str, key: Option<&str>, portions: u8| {
        let mut request = client.post(format!("{url}/checkout")).header("x-customer", customer);
        if let Some(key) = key {
            request = request.header("idempotency-key", key);
        }
        request.json(&json!({ "dish": "Pizza", "portions": portions })).send().await
    };

    let too_long = "k".repeat(256);
    for (customer, key, portions, status) in [
        ("nobody", Some("a"), 1, 401),
        ("1", None, 1, 400),
        ("1", Some(""), 1, 400),
        ("1", Some(too_long.as_str()), 1, 400),
        ("1", Some("a"), 0, 422),
        ("1", Some("a"), 101, 400),
        // A key that had stayed taken would give 422 for this other basket.
        ("1", Some("a"), 100, 402),
        ("1", Some("\"a\""), 100, 402),
        ("1", Some("a"), 1, 422),
    ] {
        assert_eq!(order(customer, key, portions).await?.status(), status, "{customer}, {key:?}, {portions}");
    }

    fakes.switch_on(Fault::NoCouriers, Duration::MAX);
    assert_eq!(order("2", Some("a"), 1).await?.status(), 424);
    fakes.switch_off(Fault::NoCouriers);
    assert_eq!(order("2", Some("a"), 1).await?.status(), 424);

    // Each try has another basket, so it finds out whether the one before it freed the key.
    fakes.switch_on(Fault::GatewayDown, Duration::MAX);
    let gateway = resilience::Registry::current().circuit_breaker("gateway")?;
    assert_eq!(order("3", Some("a"), 1).await?.status(), 503);
    gateway.force_open();
    fakes.take_seen();
    for portions in [2, 3] {
        assert_eq!(order("3", Some("a"), portions).await?.status(), 503);
    }
    assert_eq!(fakes.take_seen().calls_to_dead_gateway, 0);

    let books = Books::settled(folder.path(), &fakes).await?;
    assert_eq!(books.charges, [Charge { customer: CustomerId(2), cents: 1150 }]);
    assert_eq!((books.refunds, books.orders, books.tickets), (vec![CustomerId(2)], vec![], vec![]));

    for (path, expected) in [
        ("metrics", r#"resilience_replays_total{policy="place_order"} 2"#),
        ("status/json", r#""source":"file""#),
        ("status", "place_order"),
    ] {
        let page = client.get(format!("{url}/{path}")).send().await?.text().await?;
        assert!(page.contains(expected), "{page}");
    }
    Ok(())
}

#[tokio::test]
async fn a_message_that_comes_again_after_a_restart_makes_no_second_ticket() -> anyhow::Result<()> {
    let _registry = resilience::Registry::builder().build()?.enter();
    let folder = tempfile::tempdir()?;
    let basket = Basket { dish: Dish::Ramen, portions: NonZeroU8::MIN };
    let placed = OrderPlaced { order_id: 1, customer: CustomerId(7), basket };
    for (message_id, expected) in [(1, 1), (1, 1), (2, 2)] {
        let kitchen = Kitchen::open(folder.path()).await?;
        kitchen.consume(Uuid::from_u128(message_id), &placed).await?;
        let tickets: i64 = sqlx::query_scalar("SELECT count(*) FROM tickets").fetch_one(&kitchen.pool).await?;
        assert_eq!(tickets, expected);
    }
    Ok(())
}
