//! A response's body, which keeps the call's deadline until the status comes in the trailers, and classifies that.
//!
//! tonic bounds only the wait for the head, but a gRPC deadline is for the whole call. A failure past the deadline counts
//! against the breaker only if that deadline is a timeout of ours, and never if a client chose it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};
use pin_project_lite::pin_project;
use tonic::Status;
use tonic::body::Body;

use super::class::{class_in, is_bad_request};
use super::status::{REFUSED, deadline_exceeded};
use crate::context::{Deadline, Expiries};
use crate::error::{Class, Classify};
use crate::integration::body::HeldBody;
use crate::integration::upload::Upload;
use crate::pipeline::Held;
use crate::util::clock::Timestamp;
use crate::util::timer::Timer;

/// `bytes::Bytes`.
pub(super) type Bytes = <Body as HttpBody>::Data;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Server,
    Client { sent_at: Timestamp },
}

pin_project! {
    struct CallBody {
        body: Body,
        deadline: Deadline,
        side: Side,
        // Of the call, once it has ended.
        class: Option<Class>,
        #[pin]
        timer: Timer,
    }
}

/// `body`, with the permits and the deadline if its call goes on.
pub(super) fn holding(body: Body, held: Option<Box<Held>>, upload: Upload, deadline: Deadline, side: Side) -> Body {
    if held.is_none() {
        return body;
    }
    let body = CallBody { body, deadline, side, class: None, timer: Timer::new() };
    Body::new(HeldBody::new(body, held, upload, |body| body.class))
}

impl Side {
    /// The class of a call that has ended with `trailers`, or with none.
    fn class_of_end(self, trailers: Option<&HeaderMap>) -> Class {
        let stated = trailers.and_then(class_in);
        match self {
            Self::Server if trailers.is_some_and(|it| it.contains_key(REFUSED) || is_bad_request(it)) => Class::REFUSED,
            // With no status, a client's stream was cut short. A server may have other routes than gRPC's.
            Self::Server => stated.unwrap_or(Class::NONE),
            Self::Client { .. } => stated.unwrap_or(Class::TRANSIENT),
        }
    }

    fn class_when_late(self, deadline: Deadline) -> Class {
        let (Self::Client { sent_at }, now) = (self, Timestamp::now()) else { return Class::REFUSED };
        Expiries::count_if_passed(deadline, now);
        if deadline.blames_body(sent_at, now) { Class::TRANSIENT } else { Class::REFUSED }
    }

    /// A server that gave an error would reset the stream, and send no status.
    fn last_frame(self, status: Status) -> Result<Frame<Bytes>, Status> {
        let Self::Server = self else { return Err(status) };
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers)?;
        Ok(Frame::trailers(trailers))
    }
}

impl HttpBody for CallBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.project();
        if this.class.is_some() {
            return Pin::new(this.body).poll_frame(cx);
        }
        let (deadline, side) = (*this.deadline, *this.side);
        let polled = {
            let _guard = deadline.enter_if_nearest();
            Pin::new(&mut *this.body).poll_frame(cx)
        };
        let is_late = deadline.is_set() && Timestamp::now() >= deadline.at;
        let class = match &polled {
            Poll::Pending => {
                ready!(this.timer.poll_deadline(deadline.at, cx));
                side.class_when_late(deadline)
            }
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !this.body.is_end_stream() => {
                if !is_late {
                    return polled;
                }
                // Messages still come, so it may be the reader who is late.
                Class::REFUSED
            }
            Poll::Ready(last) => {
                let class = match last {
                    Some(Ok(frame)) => side.class_of_end(frame.trailers_ref()),
                    Some(Err(status)) => status.classify(),
                    None => side.class_of_end(None),
                };
                *this.class =
                    Some(if class.kind().is_some() && is_late { side.class_when_late(deadline) } else { class });
                return polled;
            }
        };
        (*this.body, *this.class) = (Body::empty(), Some(class));
        Poll::Ready(Some(side.last_frame(deadline_exceeded())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
