//! The stream of a function that is not async. Its call runs at the first poll.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use pin_project_lite::pin_project;

pin_project! {
    /// The stream that the future `F` gives.
    #[must_use = "streams do nothing unless polled"]
    pub struct Opening<F, S> {
        // In a box, so that this is `Unpin` if the stream is, and small once that is open.
        call: Option<Pin<Box<F>>>,
        #[pin]
        stream: Option<S>,
    }
}

impl<F: Future<Output = S>, S> Opening<F, S> {
    /// Starts nothing.
    pub fn new(call: F) -> Self {
        Self { call: Some(Box::pin(call)), stream: None }
    }
}

impl<F: Future<Output = S>, S: Stream> Stream for Opening<F, S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let mut this = self.project();
        if let Some(call) = this.call {
            this.stream.set(Some(ready!(call.as_mut().poll(cx))));
            *this.call = None;
        }
        this.stream.as_pin_mut().map_or(Poll::Ready(None), |stream| stream.poll_next(cx))
    }
}

/// Takes `body` as one that runs once, so that it can move what it captures.
pub fn call_once<T>(body: impl FnOnce() -> T) -> T {
    body()
}
