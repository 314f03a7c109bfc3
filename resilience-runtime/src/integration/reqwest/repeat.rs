//! A request for each attempt: the caller's own, and then copies.
//!
//! Nearly all requests are sent once, so what is kept for a retry is made cheaply: the URL and the headers are packed
//! into one buffer, and the body's bytes are shared. `Request::try_clone` allocates six times, and once more for a header.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, Version};
use http_body::Body as HttpBody;
use reqwest::{Body, Request};

/// All that it takes to make a request again.
pub(super) struct Packed {
    method: Method,
    version: Version,
    timeout: Option<Duration>,
    body: Option<<Body as HttpBody>::Data>,
    /// The URL, and then a line for each header: its name, `:` or for a sensitive one `=`, and its value. None of these
    /// can hold a newline, and a name can hold neither mark.
    head: Vec<u8>,
}

impl Packed {
    /// `None` if the body is a stream.
    pub(super) fn of(request: &mut Request) -> Option<Self> {
        let body = match request.body_mut() {
            Some(body) => Some(share(body)?),
            None => None,
        };
        let url = request.url().as_str();
        let mut head = Vec::with_capacity(url.len() + 64 * request.headers().len());
        head.extend_from_slice(url.as_bytes());
        for (name, value) in request.headers() {
            head.push(b'\n');
            head.extend_from_slice(name.as_str().as_bytes());
            head.push(if value.is_sensitive() { b'=' } else { b':' });
            head.extend_from_slice(value.as_bytes());
        }
        let (method, version, timeout) = (request.method().clone(), request.version(), request.timeout().copied());
        Some(Self { method, version, timeout, body, head })
    }

    /// `None` for a header that was built unchecked, and is not valid.
    #[cold]
    pub(super) fn unpack(&self) -> Option<Request> {
        let mut lines = self.head.split(|&byte| byte == b'\n');
        let mut request = Request::new(self.method.clone(), str::from_utf8(lines.next()?).ok()?.parse().ok()?);
        for line in lines {
            let mark = line.iter().position(|byte| b":=".contains(byte))?;
            let mut value = HeaderValue::from_bytes(&line[mark + 1..]).ok()?;
            value.set_sensitive(line[mark] == b'=');
            request.headers_mut().append(HeaderName::from_bytes(&line[..mark]).ok()?, value);
        }
        *request.version_mut() = self.version;
        *request.timeout_mut() = self.timeout;
        *request.body_mut() = self.body.clone().map(Body::from);
        Some(request)
    }
}

/// A second handle to the bytes of a body that is in memory. Such a body gives them all as its first frame.
fn share(body: &mut Body) -> Option<<Body as HttpBody>::Data> {
    body.as_bytes()?;
    let bytes = match Pin::new(&mut *body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().ok()?,
        _ => <Body as HttpBody>::Data::new(),
    };
    *body = Body::from(bytes.clone());
    Some(bytes)
}
