//! A response's body, with a bound on each wait for more of it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use http_body::{Body as HttpBody, Frame, SizeHint};
use reqwest::{Body, Response, ResponseBuilderExt, Url};
use tokio::task::JoinHandle;

use crate::context::{self, Expiries};
use crate::error::{Class, Error, ErrorKind};
use crate::integration::body::HeldBody;
use crate::integration::upload::Upload;
use crate::pipeline::{Held, IdleTimer, Policies};
use crate::telemetry::{Event, Reporter};
use crate::util::clock::Timestamp;
use crate::util::timer::Timer;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

type NextFrame<E> = Option<Result<Frame<<Body as HttpBody>::Data>, E>>;

/// `response`, the same in all but its body's guard. `hold` is called only if more of the body is to come.
pub(super) fn guard(response: Response, policies: &Policies, hold: impl FnOnce() -> Option<Box<Held>>) -> Response {
    let length = response.content_length();
    if length == Some(0) {
        return response;
    }
    let url = response.url().clone();
    let mut response = into_http(response, url);
    let mut body = std::mem::take(response.body_mut());

    // A body that came whole with its headers keeps no permit, so that a caller may read a large batch afterwards.
    let source = match length.map(|_| Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()))) {
        Some(Poll::Ready(Some(Ok(frame)))) if frame.is_data() && body.is_end_stream() => {
            return response.map(|_| frame.into_data().unwrap_or_default()).into();
        }
        Some(first) => Source::FirstRead(FirstRead::finish(first, body), length),
        None => Source::Body(body),
    };
    let (idle, function) = (IdleTimer::new(policies.timeout.clone()), policies.function.clone());
    let body = TimedBody { source, idle, deadline_timer: Box::pin(Timer::new()), function, class: None };
    let body = HeldBody::new(body, hold().map(Held::with_good_start), Upload::default(), |body| body.class);
    response.map(|_| Body::wrap(body)).into()
}

/// `response` in a form that can be changed, and that has `url` once it is converted back.
#[inline]
pub(super) fn into_http(response: Response, url: Url) -> http::Response<Body> {
    let mut response = http::Response::from(response);
    // A builder is the only way to give a response its URL, which it keeps in an extension.
    let mut builder = http::Response::builder();
    swap_extensions(&mut builder, response.extensions_mut());
    swap_extensions(&mut builder.url(url), response.extensions_mut());
    response
}

fn swap_extensions(builder: &mut http::response::Builder, extensions: &mut http::Extensions) {
    std::mem::swap(builder.extensions_mut().expect("nothing that can fail was set"), extensions);
}

/// A task that finishes the read that [`guard`] began. That read started the clock of reqwest's `read_timeout`, which only
/// a frame stops, so it cannot wait for a caller that reads later.
struct FirstRead(JoinHandle<(NextFrame<reqwest::Error>, Body)>);

impl FirstRead {
    fn finish(polled: Poll<NextFrame<reqwest::Error>>, mut body: Body) -> Self {
        Self(tokio::spawn(async move {
            match polled {
                Poll::Ready(frame) => (frame, body),
                Poll::Pending => (poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await, body),
            }
        }))
    }
}

impl Drop for FirstRead {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Where the next frame comes from.
enum Source {
    /// With the body's length.
    FirstRead(FirstRead, Option<u64>),
    Body(Body),
    /// A body that was cut off never ends well, so that no reader takes a part for the whole.
    CutOff(io::ErrorKind),
}

impl Source {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<NextFrame<BoxError>> {
        match self {
            Self::FirstRead(read, _) => {
                // The task fails only if the request's runtime has ended.
                let Ok((frame, body)) = ready!(Pin::new(&mut read.0).poll(cx)) else {
                    *self = Self::CutOff(io::ErrorKind::ConnectionAborted);
                    return self.poll_frame(cx);
                };
                *self = Self::Body(body);
                Poll::Ready(frame).map_err(BoxError::from)
            }
            Self::Body(body) => Pin::new(body).poll_frame(cx).map_err(BoxError::from),
            Self::CutOff(kind) => Poll::Ready(Some(Err(io::Error::from(*kind).into()))),
        }
    }
}

/// A body that fails when its reader has waited for `idle`, or past an inherited deadline.
struct TimedBody {
    source: Source,
    idle: IdleTimer,
    deadline_timer: Pin<Box<Timer>>,
    function: Reporter,
    /// How the response counts, where its frames do not tell.
    class: Option<Class>,
}

impl TimedBody {
    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        // An enclosing `#[timeout]` reports its own deadline.
        let (inherited, is_enforced) = context::deadline();
        let at = if is_enforced { Timestamp::NEVER } else { inherited.at };
        let error = if self.deadline_timer.as_mut().poll_deadline(at, cx).is_ready() {
            self.function.emit(Event::TimedOut);
            Error::new(ErrorKind::Timeout, self.function.name(), &"the caller's deadline passed").after_running(true)
        } else {
            let stalled = ready!(self.idle.poll_timeout(&"the response's body stalled", cx));
            self.class = Some(Class::TRANSIENT);
            stalled
        };
        Expiries::count_if_passed(inherited, Timestamp::now());
        Poll::Ready(error)
    }
}

impl HttpBody for TimedBody {
    type Data = <Body as HttpBody>::Data;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame<BoxError>> {
        if let Poll::Ready(frame) = self.source.poll_frame(cx) {
            self.idle.reset();
            self.class = None;
            return Poll::Ready(frame);
        }
        // A reader that gives up waiting has seen neither a success nor a failure of the host.
        self.class = Some(Class::REFUSED);
        let error = ready!(self.poll_timeout(cx));
        // Dropping the body closes its connection.
        self.source = Source::CutOff(io::ErrorKind::TimedOut);
        // As an `io::Error`, which reqwest's `is_timeout` knows.
        Poll::Ready(Some(Err(io::Error::from(error).into())))
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.source, Source::Body(body) if body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::FirstRead(_, Some(length)) => SizeHint::with_exact(*length),
            Source::Body(body) => body.size_hint(),
            _ => SizeHint::new(),
        }
    }
}
