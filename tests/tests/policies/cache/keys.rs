//! One caller never gets another's value.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use resilience::cache;
use resilience_tests::{AppError, isolated};

use super::{named, status_of};
use crate::support::{Answer, Dependency, Step, value};

#[tokio::test(start_paused = true)]
async fn arguments_do_not_run_together_while_loading_or_after() {
    #[cache(ttl = "1m", skip(step))]
    async fn balance(customer: &str, account: &str, step: Step) -> Answer {
        let _ = (customer, account);
        step.answer().await
    }
    let keys = [("ab", "c"), ("a", "bc"), ("c", "ab"), ("abc", ""), ("", "abc")];
    for offset in [0, 10] {
        let calls = (offset..).zip(keys).map(|(n, (customer, account))| balance(customer, account, value(n).after(10)));
        assert_eq!(futures_util::future::join_all(calls).await, [0, 1, 2, 3, 4].map(Ok));
    }
}

#[tokio::test(start_paused = true)]
async fn self_is_one_of_the_arguments() {
    #[derive(Clone, PartialEq, Hash)]
    struct Session(u32);
    impl Session {
        #[cache(ttl = "1m", skip(step))]
        async fn basket(&self, step: Step) -> Answer {
            step.answer().await
        }
    }
    let calls = [(1, 5), (2, 6), (1, 7)].map(async |(user, n)| Session(user).basket(value(n)).await);
    assert_eq!(futures_util::future::join_all(calls).await, [5, 6, 5].map(Ok));
}

#[tokio::test(start_paused = true)]
async fn functions_that_share_a_name_and_uses_of_a_generic_one_keep_their_own() {
    #[cache(name = "one room", ttl = "1m", skip(step))]
    async fn price<Currency, const DIGITS: usize>(step: Step) -> Answer {
        let _ = size_of::<Currency>();
        step.answer().await
    }
    #[cache(name = "one room", skip(step))]
    async fn stock(step: Step) -> Answer {
        step.answer().await
    }
    struct Shop<Region>(Region);
    impl<Region> Shop<Region> {
        #[cache(name = "one room", skip(step))]
        async fn open(step: Step) -> Answer {
            step.answer().await
        }
    }
    let _registry = isolated();
    for offset in [0, 10] {
        let step = |n: u32| value(n + offset).after(10);
        let prices = tokio::join!(price::<u8, 2>(step(1)), price::<i8, 2>(step(2)), price::<u8, 3>(step(3)));
        let others = tokio::join!(stock(step(4)), Shop::<u8>::open(step(5)), Shop::<i8>::open(step(6)));
        assert_eq!((prices, others), ((Ok(1), Ok(2), Ok(3)), (Ok(4), Ok(5), Ok(6))));
    }
}

/// Each of `==`, `Hash` and `Serialize` sees one field.
#[derive(Clone, Copy, serde::Serialize)]
struct Customer {
    #[serde(skip)]
    compared: u8,
    #[serde(skip)]
    hashed: u8,
    serialized: u8,
}

impl PartialEq for Customer {
    fn eq(&self, other: &Self) -> bool {
        self.compared == other.compared
    }
}

impl Hash for Customer {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.hashed.hash(hasher);
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_that_is_only_compared_only_hashed_or_only_serialized_tells_customers_apart() {
    #[cache(name = "orders", ttl = "1m", skip(step))]
    async fn orders(customer: &Customer, step: Step) -> Answer {
        let _ = customer;
        step.answer().await
    }
    let customers = [(0, 0, 0), (0, 0, 1), (1, 0, 0), (0, 1, 0)];
    let customers = customers.map(|(compared, hashed, serialized)| Customer { compared, hashed, serialized });
    let all = |offset: u32| {
        futures_util::future::join_all((offset..).zip(&customers).map(|(n, it)| orders(it, value(n).after(10))))
    };
    let _registry = isolated();
    assert_eq!([all(0).await, all(10).await], [[0, 1, 2, 3].map(Ok), [0, 1, 2, 3].map(Ok)]);
    // `remove` cannot see what an argument serializes, so it takes both of those.
    named("orders").remove(&customers[0]).unwrap();
    assert_eq!(all(20).await, [20, 21, 2, 3].map(Ok));
}

#[tokio::test(start_paused = true)]
async fn an_argument_that_does_not_equal_itself_never_hits_and_stays_within_the_capacity() {
    #[derive(Clone, PartialEq)]
    struct Latitude(f64);
    impl Hash for Latitude {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            self.0.to_bits().hash(hasher);
        }
    }
    #[cache(name = "places", ttl = "1m", capacity = 5, skip(value))]
    async fn place(at: Latitude, value: &Arc<()>) -> Result<Arc<()>, AppError> {
        let _ = at;
        Ok(Arc::clone(value))
    }
    let (_registry, value) = (isolated(), Arc::new(()));
    for _ in 0..50 {
        place(Latitude(f64::NAN), &value).await.unwrap();
    }
    let status = status_of("places");
    assert_eq!((status.misses, status.loading, Arc::strong_count(&value)), (50, 0, 6));
}

#[tokio::test(start_paused = true)]
async fn borrowed_arguments_are_kept_as_copies_and_removed_by_any_form() {
    #[cache(name = "searches", ttl = "1m", skip(step))]
    async fn search(text: String, ids: &[u8], filter: Option<&str>, sort: Cow<'_, str>, step: Step) -> Answer {
        let _ = (text, ids, filter, sort);
        step.answer().await
    }
    let (_registry, filter) = (isolated(), String::from("vegan"));
    search("soup".into(), &[1], Some(&filter), Cow::Borrowed(&filter), value(5)).await.unwrap();
    drop(filter);
    let again = |filter, n| search("soup".into(), &[1], filter, Cow::Owned("vegan".into()), value(n));
    assert_eq!([again(Some("vegan"), 6).await, again(None, 7).await], [Ok(5), Ok(7)]);
    named("searches").remove(("soup", &vec![1_u8], Some("vegan"), &String::from("vegan"))).unwrap();
    assert_eq!([again(Some("vegan"), 8).await, again(None, 9).await], [Ok(8), Ok(7)]);
}
