//! Options' values as files and the environment write them.

use std::time::Duration;

use humantime::{DurationError, parse_duration};

use super::value::{Rate, Window};

pub(crate) trait FromText: Sized {
    /// The error says what the value must be.
    fn from_text(text: &str) -> Result<Self, &'static str>;
}

impl FromText for bool {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        text.parse().map_err(|_| "`true` or `false`")
    }
}

impl FromText for u32 {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        text.parse().map_err(|_| "a whole number from 0 to 4294967295")
    }
}

impl FromText for usize {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        text.parse().map_err(|_| "a whole number, 0 or more")
    }
}

impl FromText for f64 {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        text.parse().map_err(|_| "a number such as 2 or 0.5")
    }
}

impl FromText for Duration {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        if text.parse::<f64>().is_ok() {
            return Err("a duration with a unit, such as \"250ms\" or \"10s\"");
        }
        // humantime reads this as months, which nobody who tunes a timeout means.
        if text.contains('M') {
            return Err("a duration with its unit in lower case, such as \"5m\"");
        }
        check_sum(text).and_then(|()| parse_duration(text)).map_err(|error| match error {
            DurationError::NumberOverflow => "a duration in whole nanoseconds, and not so large that it overflows",
            _ => "a duration, such as \"250ms\", \"10s\" or \"1m 30s\"",
        })
    }
}

/// humantime panics where the parts add up to exactly 2^64 seconds. One part alone never does.
fn check_sum(text: &str) -> Result<(), DurationError> {
    let mut parts = text.as_bytes().chunk_by(|last, next| !last.is_ascii_alphabetic() || next.is_ascii_alphabetic());
    let sum = parts.try_fold(Duration::ZERO, |sum, part| {
        sum.checked_add(parse_duration(&String::from_utf8_lossy(part))?).ok_or(DurationError::NumberOverflow)
    });
    sum.map(drop)
}

impl FromText for Window {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        let window = u32::from_text(text).map(Self::Calls).or_else(|_| Duration::from_text(text).map(Self::Time));
        window.map_err(|_| "a number of calls or a duration, such as 100 or \"30s\"")
    }
}

impl FromText for Rate {
    fn from_text(text: &str) -> Result<Self, &'static str> {
        let rate = text.split_once('/').and_then(|(calls, period)| {
            let period = period.trim();
            let count = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            Some(Self::new(calls.trim().parse().ok()?, Duration::from_text(&format!("{count}{period}")).ok()?))
        });
        rate.filter(|rate| rate.is_valid()).ok_or("calls and a period of up to 31 days, such as \"100/s\" or \"5/10s\"")
    }
}
