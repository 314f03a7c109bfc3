//! Takes a response from the call that records it to its first client.
//!
//! It is a pipe with one writer and one reader, and the writer never waits: a slow or absent client does not hold up the
//! record. The writer stops at the record's limit and hands over the unread body, which bounds the pipe. The reader gets
//! the body's end only once the writer is gone, and so after the record has been written.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use atomic_waker::AtomicWaker;
use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use http::HeaderMap;
use http::response::Parts;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;

use super::buffer::Buffer;

#[derive(Default)]
pub(super) struct Handover {
    state: Mutex<State>,
    client: AtomicWaker,
}

#[derive(Default)]
struct State {
    stage: Stage,
    had_no_effect: bool,
    /// With the body's length, if that is known.
    head: Option<(Parts, Option<u64>)>,
    unsent: Buffer,
    /// `None` if the writer panicked or was dropped before it got there.
    end: Option<End>,
    is_closed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Claiming,
    Running,
    /// The client gets the response once it is recorded.
    Buffering,
    /// The client gets the response as it comes.
    Streaming,
}

/// What follows the bytes that the writer has read.
pub(super) enum End {
    Whole(Option<HeaderMap>),
    Broken(axum::Error),
    Unread(Body),
}

impl Handover {
    pub(super) fn sender(self: &Arc<Self>) -> Sender {
        Sender(Arc::clone(self))
    }

    pub(super) fn has_begun(&self) -> bool {
        self.state.lock().stage >= Stage::Running
    }

    /// Wakes `cx` when that may have changed.
    pub(super) fn is_streaming(&self, cx: &Context<'_>) -> bool {
        self.client.register(cx.waker());
        self.state.lock().stage == Stage::Streaming
    }

    pub(super) fn response(self: &Arc<Self>) -> Response {
        let (head, left) = self.state.lock().head.take().expect("the call has sent a head, and it is taken once");
        Response::from_parts(head, Body::new(Receiver { handover: Arc::clone(self), left, has_yielded: false }))
    }
}

/// The call's end.
pub(super) struct Sender(Arc<Handover>);

impl Sender {
    pub(super) fn begin(&self) {
        self.0.state.lock().stage = Stage::Running;
    }

    pub(super) fn note_no_effect(&self) {
        self.0.state.lock().had_no_effect = true;
    }

    pub(super) fn had_no_effect(&self) -> bool {
        self.0.state.lock().had_no_effect
    }

    pub(super) fn has_head(&self) -> bool {
        self.0.state.lock().stage >= Stage::Buffering
    }

    pub(super) fn head(&self, head: Parts, length: Option<u64>, is_streamed: bool) {
        let stage = if is_streamed { Stage::Streaming } else { Stage::Buffering };
        self.send(|state| (state.head, state.stage) = (Some((head, length)), stage));
    }

    pub(super) fn data(&self, chunk: Bytes) {
        self.send(|state| state.unsent.push(chunk));
    }

    pub(super) fn end(&self, end: End) {
        self.0.state.lock().end = Some(end);
    }

    fn send(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.state.lock());
        self.0.client.wake();
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.send(|state| state.is_closed = true);
    }
}

/// The first client's body.
struct Receiver {
    handover: Arc<Handover>,
    left: Option<u64>,
    has_yielded: bool,
}

impl HttpBody for Receiver {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { handover, left, has_yielded } = self.get_mut();
        let state = &mut *handover.state.lock();
        let frame = match &mut state.end {
            _ if state.unsent.len() > 0 => Poll::Ready(Some(Ok(Frame::data(state.unsent.take())))),
            _ if !state.is_closed => {
                handover.client.register(cx.waker());
                Poll::Pending
            }
            Some(End::Whole(trailers)) => Poll::Ready(trailers.take().map(Frame::trailers).map(Ok)),
            Some(End::Unread(body)) => Pin::new(body).poll_frame(cx),
            // A server drops what it has not flushed when a body fails.
            Some(End::Broken(_)) | None if !*has_yielded => {
                *has_yielded = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            end => Poll::Ready(Some(Err(match end.take() {
                Some(End::Broken(error)) => error,
                _ => axum::Error::new("the response was cut off"),
            }))),
        };
        if let (Poll::Ready(Some(Ok(frame))), Some(left)) = (&frame, left) {
            *left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        let state = self.handover.state.lock();
        state.is_closed && state.unsent.len() == 0 && matches!(state.end, Some(End::Whole(None)))
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
