//! Takes a response's body from the call that records it to its first client.
//!
//! The pipe has one writer and one reader, and the writer never waits: a slow or absent client does not hold up the
//! record. The writer stops at the record's limit and hands over the unread body, which bounds the pipe. The reader gets
//! the body's end only once the writer is gone, and so after the record has been written.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use axum::body::{Body, Bytes, HttpBody};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;

use super::buffer::Buffer;

#[derive(Default)]
struct State {
    unsent: Buffer,
    /// `None` if the writer panicked or was dropped before it got there.
    end: Option<End>,
    is_closed: bool,
    reader: Option<Waker>,
}

/// What follows the bytes that the writer has read.
pub(super) enum End {
    Whole(Option<HeaderMap>),
    Broken(axum::Error),
    Unread(Body),
}

/// The two ends of a pipe, for a body of `length`.
pub(super) fn pipe(length: Option<u64>) -> (Writer, Body) {
    let state = Arc::default();
    (Writer(Arc::clone(&state)), Body::new(Reader { state, left: length, has_yielded: false }))
}

pub(super) struct Writer(Arc<Mutex<State>>);

impl Writer {
    pub(super) fn data(&self, chunk: Bytes) {
        self.0.lock().unsent.push(chunk);
        self.wake_reader();
    }

    pub(super) fn end(&self, end: End) {
        self.0.lock().end = Some(end);
    }

    fn wake_reader(&self) {
        let reader = self.0.lock().reader.take();
        reader.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.wake_reader();
    }
}

/// The first client's body.
struct Reader {
    state: Arc<Mutex<State>>,
    /// How many bytes are still to come, if that is known.
    left: Option<u64>,
    has_yielded: bool,
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { state, left, has_yielded } = self.get_mut();
        let state = &mut *state.lock();
        let frame = match &mut state.end {
            _ if state.unsent.len() > 0 => Poll::Ready(Some(Ok(Frame::data(state.unsent.take())))),
            _ if !state.is_closed => {
                state.reader = Some(cx.waker().clone());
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
        let state = self.state.lock();
        state.is_closed && state.unsent.len() == 0 && matches!(state.end, Some(End::Whole(None)))
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
