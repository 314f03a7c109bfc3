//! `clear` and `remove`.

use resilience::{Cache, cache, fallback};
use resilience_tests::isolated;

use super::named;
use crate::support::{Answer, Dependency, FAIL, Step, begin, value};

#[cache(name = "removed", ttl = "1m", skip(step))]
#[fallback(Ok(0), name = "removed", last_good = "1h", skip(step))]
async fn menu(restaurant: u64, step: Step) -> Answer {
    let _ = restaurant;
    step.answer().await
}

const WAYS: [fn(&Cache); 2] = [Cache::clear, |cache| cache.remove(&7_u64).unwrap()];

#[tokio::test(start_paused = true)]
async fn remove_takes_one_value_and_clear_takes_all_also_from_last_good() {
    for (invalidate, other) in WAYS.into_iter().zip([0, 8]) {
        let _registry = isolated();
        assert_eq!([menu(7, value(7)).await, menu(8, value(8)).await], [Ok(7), Ok(8)]);
        invalidate(&named("removed"));
        assert_eq!([menu(7, FAIL).await, menu(8, FAIL).await], [Ok(0), Ok(other)]);
        assert_eq!([menu(7, value(9)).await, menu(7, value(10)).await], [Ok(9), Ok(9)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_earlier_is_neither_joined_nor_kept() {
    for invalidate in WAYS {
        let _registry = isolated();
        let (old, its_waiter) = (begin(menu(7, value(1).after(100))), begin(menu(7, FAIL)));
        invalidate(&named("removed"));
        assert_eq!(tokio::join!(old, its_waiter, menu(7, FAIL.after(10))), (Ok(1), Ok(1), Ok(0)));
        assert_eq!(menu(7, FAIL).await, Ok(0));

        let old = begin(menu(7, value(1).after(100)));
        invalidate(&named("removed"));
        assert_eq!([menu(7, value(2)).await, old.await, menu(7, FAIL).await], [Ok(2), Ok(1), Ok(2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn another_function_of_the_same_fallback_keeps_its_latest_success() {
    #[fallback(Ok(0), name = "removed", last_good = "1h", skip(step))]
    async fn rating(restaurant: u64, step: Step) -> Answer {
        let _ = restaurant;
        step.answer().await
    }
    for invalidate in WAYS {
        let _registry = isolated();
        assert_eq!([menu(7, value(1)).await, rating(7, value(5)).await], [Ok(1), Ok(5)]);
        invalidate(&named("removed"));
        assert_eq!(rating(7, FAIL).await, Ok(5));
    }
}

#[tokio::test(start_paused = true)]
async fn arguments_of_a_wrong_type_are_an_error_that_names_the_right_ones() {
    let _registry = isolated();
    menu(7, value(1)).await.unwrap();
    let cache = named("removed");
    let error = cache.remove(&7).unwrap_err();
    assert_eq!(error.problems(), ["cache `removed`: `remove` was given `(i32)`, and the arguments are `(u64)`"]);
    assert!(cache.remove(()).is_err() && cache.remove((&7_u64, &7_u64)).is_err());
    assert_eq!((cache.remove(&8_u64), menu(7, FAIL).await), (Ok(()), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_function_that_has_not_been_called_yet_makes_no_error() {
    #[cache(name = "two functions", ttl = "1m")]
    async fn by_id(id: u32) -> Answer {
        Ok(id)
    }
    #[cache(name = "two functions")]
    async fn by_name(name: &str) -> Answer {
        Ok(name.len().try_into().unwrap())
    }
    let _registry = isolated();
    let cache = named("two functions");
    assert_eq!((cache.remove("tea"), by_id(1).await, cache.remove("tea")), (Ok(()), Ok(1), Ok(())));
    by_name("tea").await.unwrap();
    assert!(cache.remove("tea").is_ok() && cache.remove(&1_u8).is_err());
}
