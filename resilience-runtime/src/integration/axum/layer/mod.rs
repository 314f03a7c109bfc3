//! `IdempotencyLayer`: each request with a key is one call of the plain type, and its body is the inner service.

mod buffer;
mod fingerprint;
mod handover;
mod operation;
mod request;
mod response;
mod run;
mod service;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use http::request::Parts;
use tower_layer::Layer;

pub use self::response::RecordedResponse;
pub use self::service::IdempotencyService;
use crate::idempotency::{Idempotent, Key};
use crate::policy::Policy;

/// As axum's own.
const REQUEST_LIMIT: usize = 2 << 20;
const STREAM_LIMIT: Duration = Duration::from_secs(5 * 60);

/// Makes a router idempotent: for one `Idempotency-Key` of one caller the handler runs once, and duplicates get its
/// response with `Idempotent-Replayed: true`.
///
/// It takes the requests that have a key and an unsafe method. A 5xx, 408, 409, 425 or 429 is an error, and leaves the
/// outcome unknown. Any other response is recorded, up to 1 MiB. A handler can extract its
/// [`Operation`](crate::Operation).
///
/// Put it inside the layer that authenticates, because a replay passes no layer within this one. Put it inside a
/// [`PolicyLayer`](crate::tower::PolicyLayer) too, whose refusals then claim no key.
///
/// ```
/// use axum::{Router, http::StatusCode, routing::post};
/// use resilience::{Idempotent, axum::IdempotencyLayer, store::MemoryStore};
///
/// /// The application's authentication puts this in the request.
/// #[derive(Clone, resilience::Key)]
/// struct Customer(u64);
///
/// let policy = Idempotent::new("api", MemoryStore::new(), |options| options)?;
/// let app: Router = Router::new()
///     .route("/orders", post(async || StatusCode::CREATED))
///     .route_layer(IdempotencyLayer::refuse(policy, |request| request.extensions.get::<Customer>().cloned()));
/// # Ok::<(), resilience::ConfigError>(())
/// ```
///
/// # Duplicates
///
/// A duplicate must have the same method, whole path, query and body. JSON may differ in spacing, escapes and the order of
/// members, but `1.0` is not `1`. A multipart body may differ in its boundary.
///
/// A replay has no `Set-Cookie`, `Date` or hop-by-hop headers. Handlers see `Accept-Encoding: identity`, so that any retry
/// can read the record. If a response is over 1 MiB or outlasts `stream_limit`, its first client gets all of it, and
/// duplicates get 503. An extractor's rejection is recorded too, and `route_layer` keeps the router's own 404 out.
/// Resolve an unknown record with a [`RecordedResponse`](super::RecordedResponse).
///
/// # Handlers
///
/// A handler moves to a task of its own when it first suspends. It keeps its span, registry and priority, but no
/// task-local that was set outside the layer. It finishes although its client leaves or a deadline outside passes, and
/// then holds no permit from outside. A refusal from inside the layer may follow an effect, so it leaves the outcome
/// unknown unless there is [`effects_in_steps`](Self::effects_in_steps).
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct IdempotencyLayer {
    policy: Idempotent,
    scope: Arc<ScopeOf>,
    reruns: bool,
    requires_key: bool,
    has_effects_in_steps: bool,
    request_limit: usize,
    stream_limit: Duration,
    release_when: Arc<dyn Fn(&Response) -> bool + Send + Sync>,
}

type ScopeOf = dyn Fn(&Parts) -> Option<Scope> + Send + Sync;

/// The parts of the application's scope, whose own type need not be `Send`.
type Scope = Vec<String>;

impl IdempotencyLayer {
    /// A handler starts at most once for a key. After an error or a crash, duplicates get a 500 until someone resolves
    /// the record.
    ///
    /// `scope` gives the authenticated caller. If it gives `None`, the answer is 403 and the handler does not run.
    pub fn refuse<K: Key>(policy: Idempotent, scope: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        let scope = move |request: &Parts| {
            let mut parts = Vec::new();
            scope(request)?.add_parts(&mut parts);
            Some(parts)
        };
        Self {
            policy,
            scope: Arc::new(scope),
            reruns: false,
            requires_key: false,
            has_effects_in_steps: false,
            request_limit: REQUEST_LIMIT,
            stream_limit: STREAM_LIMIT,
            release_when: Arc::new(|_| false),
        }
    }

    /// As [`refuse`](Self::refuse), but after an error or a crash a duplicate runs the handler again. Every effect
    /// behind the layer must then dedupe on a [derived key](crate::Operation::derived_key).
    pub fn rerun<K: Key>(policy: Idempotent, scope: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        Self { reruns: true, ..Self::refuse(policy, scope) }
    }

    /// Answers 400 to a request that has an unsafe method and no key.
    pub fn require_key(self) -> Self {
        Self { requires_key: true, ..self }
    }

    /// Declares that every effect behind the layer is inside a [step](crate::Operation::step), as `effects = steps`
    /// does. An error then frees the key, unless a step was cut off or failed without `no_effect`.
    pub fn effects_in_steps(self) -> Self {
        Self { has_effects_in_steps: true, ..self }
    }

    /// The 4xx and 5xx responses that prove that there was no effect. They are not recorded, and free the key.
    pub fn release_when(self, accepts: impl Fn(&Response) -> bool + Send + Sync + 'static) -> Self {
        Self { release_when: Arc::new(accepts), ..self }
    }

    /// The most bytes in the body of a request with a key. A larger one gets 413. Default: 2 MiB.
    pub fn request_limit(self, bytes: usize) -> Self {
        Self { request_limit: bytes, ..self }
    }

    /// How long a response's body may stream and still be recorded. Its own client gets all of it. Default: 5 minutes.
    pub fn stream_limit(self, limit: Duration) -> Self {
        Self { stream_limit: limit, ..self }
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        IdempotencyService { inner, layer: Arc::new(self.clone()) }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("name", &self.policy.reporter().name())
            .field("reruns", &self.reruns)
            .finish_non_exhaustive()
    }
}
