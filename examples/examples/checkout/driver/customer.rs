//! A customer's app. It keeps one key for an order, and retries as HTTP clients do.

use std::num::NonZeroU8;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Client, StatusCode};
use resilience::http::retry_after;
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep};

use crate::service::{Basket, Confirmation, CustomerId, Dish, Eta};

const PATIENCE_PER_TRY: Duration = Duration::from_secs(4);
/// For all tries of one basket. This is what keeps a hang from stalling the run.
const PATIENCE: Duration = Duration::from_secs(6);
/// Doubles with each try.
const FIRST_PAUSE: Duration = Duration::from_millis(200);

pub(super) const BASKET: Basket = Basket { dish: Dish::Pizza, portions: NonZeroU8::MIN };
const OTHER_BASKET: Basket = Basket { dish: Dish::Ramen, portions: NonZeroU8::MIN };

#[derive(Clone, Copy)]
pub(super) enum Habit {
    OrdersOnce,
    /// Sends one basket twice at the same moment.
    TapsTwice,
    /// Orders, then sends another basket under the same key.
    ReusesKey,
}

/// What people look at who do not order.
#[derive(Clone, Copy)]
pub(super) enum Page {
    Recommendations,
    Eta,
    /// Of one restaurant, the same for all.
    Menu,
}

pub(super) struct View {
    /// The page had recommendations, a real estimate or dishes.
    pub(super) is_full: bool,
    pub(super) latency: Duration,
}

pub(super) enum Answer {
    Confirmed(Confirmation),
    Refused(StatusCode),
    GaveUp,
}

pub(super) struct Visit {
    pub(super) customer: CustomerId,
    pub(super) answer: Answer,
    /// To the second tap, or the other basket.
    pub(super) second_answer: Option<Answer>,
    /// From the first try until `answer`, with the pauses.
    pub(super) latency: Duration,
    /// How long each HTTP request took.
    pub(super) requests: Vec<Duration>,
}

pub(super) struct Customer {
    id: CustomerId,
    client: Client,
    url: Arc<RwLock<String>>,
    requests: Mutex<Vec<Duration>>,
}

/// A failure that is worth another try, and how long the server asked to wait for it.
#[derive(Default)]
struct TryAgain(Duration);

/// Someone who only looks at a page, and does not try again.
pub(super) async fn browse(page: Page, client: Client, url: Arc<RwLock<String>>) -> View {
    let (start, url) = (Instant::now(), url.read().await.clone());
    let ask = |path| client.post(format!("{url}/{path}")).json(&BASKET).timeout(PATIENCE_PER_TRY).send();
    let is_full = async {
        reqwest::Result::Ok(match page {
            Page::Recommendations => !ask("browse").await?.json::<Vec<String>>().await?.is_empty(),
            Page::Eta => ask("eta").await?.json::<Eta>().await? != Eta::Usual,
            Page::Menu => {
                let menu = client.get(format!("{url}/menus/7")).timeout(PATIENCE_PER_TRY).send();
                !menu.await?.json::<Vec<Dish>>().await?.is_empty()
            }
        })
    };
    View { is_full: is_full.await.unwrap_or(false), latency: start.elapsed() }
}

impl Customer {
    pub(super) fn new(id: CustomerId, client: Client, url: Arc<RwLock<String>>) -> Self {
        Self { id, client, url, requests: Mutex::default() }
    }

    pub(super) async fn visit(self, habit: Habit) -> Visit {
        let start = Instant::now();
        let first = async { (self.order(&BASKET).await, start.elapsed()) };
        let ((answer, latency), second_answer) = match habit {
            Habit::OrdersOnce => (first.await, None),
            Habit::TapsTwice => tokio::join!(first, async { Some(self.order(&BASKET).await) }),
            Habit::ReusesKey => (first.await, Some(self.order(&OTHER_BASKET).await)),
        };
        Visit { customer: self.id, answer, second_answer, latency, requests: self.requests.into_inner() }
    }

    async fn order(&self, basket: &Basket) -> Answer {
        let deadline = Instant::now() + PATIENCE;
        let mut backoff = FIRST_PAUSE;
        loop {
            let url = format!("{}/checkout", self.url.read().await);
            let start = Instant::now();
            let outcome = self.send(&url, basket, PATIENCE_PER_TRY.min(deadline - start)).await;
            self.requests.lock().push(start.elapsed());
            let pause = match outcome {
                Ok(answer) => return answer,
                Err(TryAgain(asked)) => backoff.max(asked),
            };
            if pause >= deadline - Instant::now() {
                return Answer::GaveUp;
            }
            sleep(pause).await;
            backoff *= 2;
        }
    }

    async fn send(&self, url: &str, basket: &Basket, patience: Duration) -> Result<Answer, TryAgain> {
        let CustomerId(id) = self.id;
        let request = self.client.post(url).header("x-customer", id).header("idempotency-key", format!("order-{id}"));
        let response = request.json(basket).timeout(patience).send().await.map_err(|_| TryAgain::default())?;
        let status = response.status();
        if status.is_success() {
            response.json().await.map(Answer::Confirmed).map_err(|_| TryAgain::default())
        } else if status.is_server_error() || matches!(status, StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS) {
            Err(TryAgain(retry_after(response.headers()).unwrap_or_default()))
        } else {
            Ok(Answer::Refused(status))
        }
    }
}
