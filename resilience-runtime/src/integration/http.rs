//! Reading HTTP responses, for `retry_after`, `retry_after_ok` and `when_ok`.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName};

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

/// A `Retry-After` value, whole seconds or an HTTP date, as a wait from `now`. `None` if it is neither.
///
/// A date in the past is no wait, and a huge number saturates.
#[must_use]
pub fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(value.parse().unwrap_or(u64::MAX)));
    }
    Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
}
