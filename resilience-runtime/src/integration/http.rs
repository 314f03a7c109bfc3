//! Reading HTTP responses: their classes, and `Retry-After`.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, Response, StatusCode};

use crate::error::{Class, Classify, Error};

/// On a response that an idempotent server took from its record.
#[cfg(any(feature = "http-server", feature = "reqwest"))]
pub(super) const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// On an error response whose request may have had its effect, whatever its status says.
#[cfg(any(feature = "http-server", feature = "reqwest"))]
pub(super) const MAY_HAVE_RUN: HeaderName = HeaderName::from_static("resilience-may-have-run");

/// Never `no_effect`: a status may answer a redirect or a retry, after a request that had its effect.
impl Classify for StatusCode {
    #[inline]
    fn classify(&self) -> Class {
        match self.as_u16() {
            429 => Class::THROTTLED,
            408 => Class::TRANSIENT,
            400..500 | 501 => Class::PERMANENT,
            500..600 => Class::TRANSIENT,
            _ => Class::NONE,
        }
    }
}

/// By its status. One that was made from an [`Error`] has that error's class, so that one client's refusal never opens a
/// breaker or pauses a rate limit for everyone.
impl<B> Classify for Response<B> {
    #[inline]
    fn classify(&self) -> Class {
        let class = class_of_response(self.status(), self.headers());
        let error = class.kind().and_then(|_| self.extensions().get::<Error>());
        // The handler that passed the error on may have had an effect first.
        error.map_or(class, |error| error.classify().with_no_effect(false))
    }
}

#[inline]
pub(super) fn class_of_response(status: StatusCode, headers: &HeaderMap) -> Class {
    let class = status.classify();
    let wait = class.kind().and_then(|_| retry_after(headers));
    // A server that says when to come back has not given its final answer.
    let class = match status {
        StatusCode::CONFLICT if wait.is_some() => Class::CONFLICT,
        StatusCode::FORBIDDEN if wait.is_some() => Class::THROTTLED,
        _ => class,
    };
    class.with_retry_after(wait)
}

/// The wait that a response's `Retry-After` header asks for, or `None` if it is absent or malformed.
///
/// A date is measured from the response's own `Date` header where there is one, so that the two
/// machines' clocks need not agree.
#[must_use]
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: HeaderName| headers.get(name)?.to_str().ok();
    let sent = text(DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    parse_retry_after(text(RETRY_AFTER)?, sent.unwrap_or_else(SystemTime::now))
}

/// A `Retry-After` value, seconds or an HTTP date, as a wait from `now`. `None` if it is neither.
///
/// The seconds may have a fraction, as some servers send them. A date in the past is no wait,
/// and a huge number saturates.
#[must_use]
pub fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some(Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::from_secs(u64::MAX)));
    }
    Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
}

#[cfg(any(feature = "reqwest", feature = "tower"))]
pub(super) fn has_key(headers: &HeaderMap) -> bool {
    const KEY: HeaderName = HeaderName::from_static("idempotency-key");
    headers.get(KEY).is_some_and(|key| !matches!(key.as_bytes(), b"" | b"\"\""))
}
