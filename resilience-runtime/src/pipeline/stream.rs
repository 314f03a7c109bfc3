//! A stream that keeps the permits of the attempt that opened it.
//!
//! They go back when it ends, stalls or is dropped. Its latest item says how it went, so a stream that gives an error
//! and goes on has not failed.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};
use pin_project_lite::pin_project;

use super::held::Held;
use crate::error::{Class, Error, ErrorKind};
use crate::policy::Policy;
use crate::telemetry::Event;
use crate::util::clock::Timestamp;
use crate::util::timer::Timer;

pin_project! {
    /// `class_of` gives each item's class, and `convert` makes this stream's item of that or of a policy's error.
    #[must_use = "streams do nothing unless polled"]
    pub struct Guarded<S, C, F> {
        // Before `watch`, so that it is dropped while its permits are still held.
        #[pin]
        stream: Option<S>,
        // In a box, so that this is `Unpin` if the stream is.
        watch: Option<Pin<Box<Watch>>>,
        refusal: Option<Error>,
        class_of: C,
        convert: F,
    }
}

pin_project! {
    struct Watch {
        held: Held,
        // Whether the items have room for a timeout. Ending without one would pass a part off as the whole.
        can_time_out: bool,
        wait: Option<Wait>,
        #[pin]
        timer: Timer,
    }
}

/// The consumer's wait for one item.
struct Wait {
    until: Timestamp,
    was_restarted: bool,
}

impl<S, C, F> Guarded<S, C, F> {
    /// A refusal becomes the only item. Without `held`, as for a fallback's answer, items pass as they are.
    pub(crate) fn new(
        opened: Result<S, Error>,
        held: Option<Held>,
        can_time_out: bool,
        class_of: C,
        convert: F,
    ) -> Self {
        let watch = held.map(|held| Box::pin(Watch { held, can_time_out, wait: None, timer: Timer::new() }));
        let (stream, refusal) = opened.map_or_else(|refusal| (None, Some(refusal)), |stream| (Some(stream), None));
        Self { stream, watch, refusal, class_of, convert }
    }
}

impl<S, C, F, T> Stream for Guarded<S, C, F>
where
    S: Stream,
    C: Fn(&S::Item) -> Class,
    F: Fn(Result<S::Item, Error>) -> T,
{
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let mut this = self.project();
        let item = match (this.stream.as_mut().as_pin_mut(), &mut *this.watch) {
            (None, _) => this.refusal.take().map(Err),
            (Some(stream), None) => ready!(stream.poll_next(cx)).map(Ok),
            (Some(stream), Some(watch)) => ready!(watch.as_mut().poll_item(stream, &*this.class_of, cx)),
        };
        if !matches!(item, Some(Ok(_))) {
            this.stream.set(None);
            *this.watch = None;
        }
        Poll::Ready(item.map(&*this.convert))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let (least, most) = self.stream.as_ref().map_or((0, Some(usize::from(self.refusal.is_some()))), S::size_hint);
        // A timeout cuts it short, or is one item more.
        (least.min(1), most.and_then(|most| most.checked_add(self.watch.is_some().into())))
    }
}

impl<S, C, F> FusedStream for Guarded<S, C, F>
where
    Self: Stream,
{
    fn is_terminated(&self) -> bool {
        self.stream.is_none() && self.refusal.is_none()
    }
}

impl<S, C, F> fmt::Debug for Guarded<S, C, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").finish_non_exhaustive()
    }
}

impl Watch {
    fn poll_item<S: Stream>(
        mut self: Pin<&mut Self>,
        stream: Pin<&mut S>,
        class_of: impl FnOnce(&S::Item) -> Class,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<S::Item, Error>>> {
        let this = self.as_mut().project();
        // The stream goes first, so that an item that has come is never passed over for the timer.
        let Poll::Ready(item) = this.held.within(|| stream.poll_next(cx)) else {
            return self.poll_idle(cx).map(|error| Some(Err(error)));
        };
        *this.wait = None;
        match &item {
            Some(item) => this.held.note(class_of(item)),
            None => this.held.complete(),
        }
        Poll::Ready(item.map(Ok))
    }

    fn poll_idle(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Error> {
        let this = self.project();
        let timeout = this.held.policies.timeout.as_ref().filter(|_| *this.can_time_out);
        let Some((reporter, idle)) = timeout.and_then(|it| Some((it.reporter(), it.idle()?))) else {
            return Poll::Pending;
        };
        let now = Timestamp::now();
        let wait = this.wait.get_or_insert(Wait { until: now + idle, was_restarted: false });
        // A consumer that was waiting has been woken on time. This one left, and nothing drove the stream meanwhile.
        if now > wait.until + idle / 4 && !wait.was_restarted {
            *wait = Wait { until: now + idle, was_restarted: true };
        }
        ready!(this.timer.poll_deadline(wait.until, cx));
        reporter.emit(Event::TimedOut);
        let error = Error::new(ErrorKind::Timeout, reporter.name(), &"the stream's next item did not come in time");
        this.held.note(Class::TRANSIENT);
        Poll::Ready(error.after_running(true))
    }
}
