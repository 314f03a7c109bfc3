//! A cache as a plain type, and around a pipeline.

use std::any::TypeId;
use std::fmt;
use std::hash::Hash;

use super::cached::Miss;
use super::call::Call;
use super::classifier::Classifier;
use super::compose::{Pipeline, run};
use super::inferred::{Inferred, InferredOk};
use super::policies::{Policies, PolicySet};
use super::with_classes::WithClasses;
use crate::error::{Failure, On, Outcome};
use crate::policy::cache::{Cache, Lookup, Sharing};
use crate::telemetry::Reporter;

/// One input's place in a [`Cache`], with what an attribute's options say of its value. Give it to
/// [`Pipeline::call_cached`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{Cache, Pipeline, Retry};
///
/// let pages = Cache::new("pages", |c| c.ttl(std::time::Duration::from_secs(30)).capacity(1 << 20))?;
/// let pipeline = Pipeline::new().retry(Retry::new("pages", |r| r)?);
/// let entry = pages.entry("/about").weight(String::len).share_errors();
/// let page = pipeline.call_cached(entry, || async { Ok::<_, &str>(String::from("We deliver.")) }).await;
/// assert_eq!(page.unwrap(), "We deliver.");
/// # Ok(()) }
/// ```
#[must_use = "it does nothing until a pipeline is called with it"]
pub struct CacheEntry<'a, I: ?Sized, T, E> {
    cache: &'a Cache,
    input: &'a I,
    errors: Option<Sharing<E>>,
    when_ok: Option<fn(&T) -> bool>,
    weight: Option<fn(&T) -> usize>,
}

impl<I: ?Sized, T, E> CacheEntry<'_, I, T, E> {
    /// Keeps only the values that `when_ok` accepts.
    pub fn when_ok(self, when_ok: fn(&T) -> bool) -> Self {
        Self { when_ok: Some(when_ok), ..self }
    }

    /// Counts a value as so much of the cache's `capacity`, and not as one.
    pub fn weight(self, weight: fn(&T) -> usize) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Gives the waiters clones of a load's error. Without this, each of them then runs its own `work`.
    pub fn share_errors(self) -> Self
    where
        E: Clone + Send + Sync + 'static,
    {
        Self { errors: Some(Sharing::new()), ..self }
    }

    async fn call<F, How, ValueHow>(
        self,
        policies: &impl PolicySet,
        errors: &impl Classifier<E, How>,
        values: &impl Classifier<T, ValueHow>,
        work: impl FnMut() -> F,
    ) -> Outcome<T, E>
    where
        I: Hash + PartialEq + ToOwned<Owned: PartialEq + Send + Sync + 'static>,
        T: Clone + Send + Sync + 'static,
        F: IntoFuture<Output = Result<T, E>>,
    {
        let miss = {
            let key = Lookup::new(TypeId::of::<(I::Owned, T)>()).and(self.input);
            if let Some(value) = self.cache.hit(&key, Sharing::new()) {
                return Ok(value);
            }
            Miss::new(self.cache, &key, Sharing::new(), self.errors, None)
        };
        let mut call = Call::through(policies, On::NOTHING);
        let leader = match call.begin_load(&miss).await {
            Ok(leader) => leader,
            Err(outcome) => return outcome,
        };
        let outcome = run(&mut call, errors, values, &mut (), work).await;
        call.finish_load(&miss, leader, &outcome, self.when_ok, self.weight);
        outcome
    }
}

/// A pipeline, with the cache that one call gave.
struct WithCache<'a>(&'a Policies, &'a Cache);

impl PolicySet for WithCache<'_> {
    fn base(&self) -> Option<&Policies> {
        Some(self.0)
    }

    fn function(&self) -> &Reporter {
        &self.0.function
    }

    fn cache(&self) -> Option<&Cache> {
        Some(self.1)
    }
}

/// It does not show the input.
impl<I: ?Sized, T, E> fmt::Debug for CacheEntry<'_, I, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheEntry").field("cache", self.cache).finish_non_exhaustive()
    }
}

impl Cache {
    /// The place of `input`, which must hold all that the value depends on, such as the customer. A copy of it is kept,
    /// and compared with `==`. Calls share a value if their inputs are equal and their values have one type.
    pub fn entry<'a, I: ?Sized, T, E>(&'a self, input: &'a I) -> CacheEntry<'a, I, T, E> {
        CacheEntry { cache: self, input, errors: None, when_ok: None, weight: None }
    }

    /// The value for `input`: a kept one, that of a concurrent call, or else that of `work`. See [`entry`](Self::entry)
    /// for `input`, and for more options.
    ///
    /// # Errors
    /// The error of `work`, `Overloaded` if too many callers wait, or `Timeout` at a client's deadline.
    ///
    /// # Cancellation
    /// Dropping this drops `work`, and a caller that waited for it runs its own.
    pub fn call<T, E, How, SayValuesByClass>(
        &self,
        input: &(impl Hash + PartialEq + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized),
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, Failure<E>>>
    where
        T: Clone + Send + Sync + 'static,
        Inferred: Classifier<E, How>,
        InferredOk: Classifier<T, SayValuesByClass>,
    {
        WithClasses::inferred(self).call(input, work)
    }

    /// Names the classifier of one call's errors, as [`Pipeline::errors`] does.
    pub fn errors<C>(&self, errors: C) -> WithClasses<'_, Self, C> {
        WithClasses::inferred(self).errors(errors)
    }

    /// Names the classifier of one call's `Ok` values, as [`Pipeline::values`] does.
    pub fn values<C>(&self, values: C) -> WithClasses<'_, Self, Inferred, C> {
        WithClasses::inferred(self).values(values)
    }
}

impl<Errors, Values> WithClasses<'_, Cache, Errors, Values> {
    /// As [`Cache::call`], with these classifiers.
    ///
    /// # Errors
    /// As [`Cache::call`].
    ///
    /// # Cancellation
    /// As [`Cache::call`].
    #[expect(clippy::missing_panics_doc, reason = "a cache alone makes at most one attempt")]
    pub async fn call<T, E, How, SayValuesByClass>(
        self,
        input: &(impl Hash + PartialEq + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized),
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, Failure<E>>
    where
        T: Clone + Send + Sync + 'static,
        Errors: Classifier<E, How>,
        Values: Classifier<T, SayValuesByClass>,
    {
        let mut work = Some(work);
        let once = || work.take().expect("there is no retry or hedge");
        self.policy.entry(input).call(self.policy, &self.errors, &self.values, once).await
    }
}

impl<Errors, Values> Pipeline<Errors, Values> {
    /// As [`call`](Self::call), with a cache around the attempts and inside the timeout's `total`. A hit passes no policy.
    ///
    /// # Errors
    /// As [`call`](Self::call), or `Overloaded` if too many callers wait.
    ///
    /// # Cancellation
    /// As [`call`](Self::call). A caller that waited for this one's load then runs its own `work`.
    pub async fn call_cached<I, T, E, F, How, SayValuesByClass>(
        &self,
        entry: CacheEntry<'_, I, T, E>,
        work: impl FnMut() -> F,
    ) -> Result<T, Failure<E>>
    where
        I: Hash + PartialEq + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized,
        T: Clone + Send + Sync + 'static,
        F: IntoFuture<Output = Result<T, E>>,
        Errors: Classifier<E, How>,
        Values: Classifier<T, SayValuesByClass>,
    {
        let policies = WithCache(&self.policies, entry.cache);
        entry.call(&policies, &self.errors, &self.values, work).await
    }
}
