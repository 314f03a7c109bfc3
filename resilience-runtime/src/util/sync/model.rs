//! Loom's types in the shape of the real ones, and what the models share.

use std::task::Waker;

use loom::thread::{self, JoinHandle};

/// Runs `model` under each schedule that loom finds, on a clock that stands still. A schedule
/// has at most two preemptions, unless `LOOM_MAX_PREEMPTIONS` allows more.
pub(crate) fn check(model: fn()) {
    // Loom's threads are coroutines on this one, so they all see this runtime's clock.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _clock = runtime.enter();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(model);
}

/// Starts a thread that has its own handle to `shared`.
pub(crate) fn spawn<S: Clone + 'static, T: 'static>(shared: &S, work: impl FnOnce(&S) -> T + 'static) -> JoinHandle<T> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}

pub(crate) fn join<T, const N: usize>(threads: [JoinHandle<T>; N]) -> [T; N] {
    threads.map(|thread| thread.join().unwrap())
}

/// Runs three things at once. One is on this thread, because each further thread multiplies the schedules.
pub(crate) fn race<S: Clone + 'static, T: 'static>(shared: &S, [first, second, third]: [fn(&S) -> T; 3]) -> [T; 3] {
    let others = [spawn(shared, first), spawn(shared, second)];
    let third = third(shared);
    let [first, second] = join(others);
    [first, second, third]
}

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

#[derive(Debug, Default)]
pub(crate) struct AtomicWaker(loom::future::AtomicWaker);

impl AtomicWaker {
    pub(crate) fn register(&self, waker: &Waker) {
        self.0.register_by_ref(waker);
    }

    pub(crate) fn take(&self) -> Option<Waker> {
        self.0.take_waker()
    }
}

/// Loom has no oneshot channel and cannot see into tokio's. So each operation first writes an atomic
/// that both ends share, which makes loom try the operations in each order.
pub(crate) mod oneshot {
    use std::pin::Pin;
    use std::sync::Arc;
    use std::task::{Context, Poll};

    use tokio::sync::oneshot as real;

    use crate::util::sync::AtomicUsize;
    use crate::util::sync::Ordering::AcqRel;

    #[derive(Debug)]
    pub(crate) struct Sender<T>(real::Sender<T>, Arc<AtomicUsize>);

    pub(crate) struct Receiver<T>(real::Receiver<T>, Arc<AtomicUsize>);

    pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
        let ((sender, receiver), steps) = (real::channel(), Arc::default());
        (Sender(sender, Arc::clone(&steps)), Receiver(receiver, steps))
    }

    impl<T> Sender<T> {
        pub(crate) fn send(self, value: T) -> Result<(), T> {
            self.1.fetch_add(1, AcqRel);
            self.0.send(value)
        }
    }

    impl<T> Future for Receiver<T> {
        type Output = Result<T, real::error::RecvError>;

        fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
            self.1.fetch_add(1, AcqRel);
            Pin::new(&mut self.0).poll(cx)
        }
    }

    impl<T> Drop for Receiver<T> {
        fn drop(&mut self) {
            self.1.fetch_add(1, AcqRel);
        }
    }
}
