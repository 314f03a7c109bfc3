//! The forms of function that a cache works on.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use resilience::{Error, cache, fallback, hedge, retry, timeout};
use tokio::task::yield_now;

use crate::support::Answer;

fn is_send<F: Future + Send>(future: F) -> F {
    future
}

#[tokio::test(start_paused = true)]
async fn owned_arguments_reach_the_body_the_hooks_and_each_attempt() {
    #[cache(ttl = "1m", weight = |page| page.len() + path.len(), when_ok = |_| !path.is_empty())]
    #[retry]
    #[hedge]
    #[timeout("1s")]
    async fn page(mut path: String, (first, _last): (u8, u8)) -> anyhow::Result<Arc<str>> {
        path.push(first.into());
        Ok(path.into())
    }
    assert_eq!(&*is_send(page("/".into(), (b'a', 0))).await.unwrap(), "/a");
}

#[tokio::test(start_paused = true)]
async fn trait_methods_and_functions_that_return_a_future_are_cached() {
    #[async_trait::async_trait]
    trait Prices {
        async fn price(&self, item: &str) -> Answer;
    }
    #[derive(Clone, PartialEq, Hash)]
    struct Shop(u32);
    #[async_trait::async_trait]
    impl Prices for Shop {
        #[cache(ttl = "1m")]
        async fn price(&self, _item: &str) -> Answer {
            Ok(self.0 + fastrand::u32(..1_000_000) * 10)
        }
    }
    #[cache(ttl = "1m", skip(answer))]
    fn boxed(id: u32, answer: u32) -> BoxFuture<'static, Answer> {
        Box::pin(async move { Ok(id + answer) })
    }
    let prices = [Shop(1).price("tea").await, Shop(2).price("tea").await, Shop(1).price("tea").await];
    assert!(prices[0] != prices[1] && prices[0] == prices[2]);
    assert_eq!([boxed(1, 1).await, boxed(1, 5).await, boxed(2, 5).await], [Ok(2), Ok(2), Ok(7)]);
}

#[tokio::test(start_paused = true)]
async fn an_error_may_borrow_or_not_be_send_and_a_value_may_be_opaque() {
    #[cache(ttl = "1m", map_err = |_| "refused")]
    async fn borrowing(text: &str) -> Result<u8, &str> {
        text.parse().map_err(|_| text)
    }
    #[cache(ttl = "1m", map_err = |_| Rc::new(0))]
    async fn local() -> Result<u8, Rc<u8>> {
        yield_now().await;
        Err(Rc::new(1))
    }
    #[cache(ttl = "1m")]
    async fn opaque(id: u8) -> Result<impl Display, Error> {
        Ok(id)
    }
    #[cache(ttl = "1m")]
    #[fallback(None)]
    async fn generic<T: Clone + PartialEq + std::hash::Hash + Send + Sync + 'static>(id: T) -> Option<T> {
        Some(id)
    }
    assert_eq!((borrowing("x").await, is_send(local()).await), (Err("x"), Err(Rc::new(1))));
    assert_eq!((opaque(7).await.unwrap().to_string(), generic(7).await), ("7".to_owned(), Some(7)));
}
