//! Which isolated registry, if any, the code on this thread runs in.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::Registry;

/// Stays false in production, which then never looks at the thread's state.
static EVER_ENTERED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static ENTERED: RefCell<Option<Registry>> = const { RefCell::new(None) };
}

#[inline]
pub(super) fn may_be_isolated() -> bool {
    EVER_ENTERED.load(Relaxed)
}

pub(super) fn isolated() -> Option<Registry> {
    let entered = ENTERED.try_with(|entered| entered.borrow().clone()).ok().flatten();
    entered.filter(|registry| !registry.is_global())
}

impl Registry {
    /// Makes calls on this thread use this registry, until the guard is dropped.
    ///
    /// A `#[tokio::test]` has one thread, so this covers the tasks that it spawns. On several
    /// threads, use [`scope`](Self::scope).
    pub fn enter(&self) -> Entered {
        if !self.is_global() && !EVER_ENTERED.load(Relaxed) {
            EVER_ENTERED.store(true, Relaxed);
        }
        let outer = ENTERED.try_with(|entered| entered.replace(Some(self.clone()))).ok().flatten();
        Entered { outer, stays_on_thread: PhantomData }
    }

    /// Makes the calls in `future` use this registry, on whichever thread polls it. Tasks that it
    /// spawns need their own `scope`.
    ///
    /// # Cancellation
    /// Dropping the result drops `future`.
    pub fn scope<F: Future>(&self, future: F) -> InRegistry<F> {
        InRegistry { registry: self.clone(), future }
    }
}

/// The guard of [`Registry::enter`].
///
/// ```
/// use resilience::Registry;
///
/// let registry = Registry::builder().retry("stock", |r| r.attempts(1)).build()?;
/// let entered = registry.enter();
/// assert!(Registry::current().retry("stock").is_ok());
/// drop(entered);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "the registry is left as soon as this is dropped"]
pub struct Entered {
    outer: Option<Registry>,
    stays_on_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = ENTERED.try_with(|entered| entered.replace(self.outer.take()));
    }
}

pin_project! {
    /// The future of [`Registry::scope`].
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use resilience::Registry;
    ///
    /// let registry = Registry::builder().retry("stock", |r| r.attempts(1)).build()?;
    /// let task = tokio::spawn(registry.scope(async { Registry::current().retry("stock") }));
    /// assert!(task.await?.is_ok());
    /// # Ok(()) }
    /// ```
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct InRegistry<F> {
        registry: Registry,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for InRegistry<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _entered = this.registry.enter();
        this.future.poll(cx)
    }
}
