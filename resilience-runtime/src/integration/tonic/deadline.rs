//! Deadlines as `grpc-timeout`, which is at most 8 digits and a unit.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use tonic::Status;

use crate::util::clock::nanos;

pub(super) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const MOST: u64 = 99_999_999;

/// With their lengths in nanoseconds, from the finest.
const UNITS: [(char, u64); 6] =
    [('n', 1), ('u', 1_000), ('m', 1_000_000), ('S', 1_000_000_000), ('M', 60_000_000_000), ('H', 3_600_000_000_000)];

/// The header's value in nanoseconds, which saturate. An error is the answer to the request.
pub(super) fn timeout_in(headers: &HeaderMap) -> Result<Option<u64>, Status> {
    let malformed = || Status::invalid_argument("`grpc-timeout` must be 1 to 8 digits and one of H, M, S, m, u and n");
    headers.get(TIMEOUT).map(|value| value.to_str().ok().and_then(parse).ok_or_else(malformed)).transpose()
}

fn parse(value: &str) -> Option<u64> {
    let (digits, unit) = UNITS.iter().find_map(|&(name, unit)| Some((value.strip_suffix(name)?, unit)))?;
    let is_valid = digits.len() <= 8 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some(digits.parse::<u64>().ok().filter(|_| is_valid)?.saturating_mul(unit))
}

/// Rounded up, so that the server's deadline never comes before ours. Its answer would look like its own failure.
pub(super) fn format(timeout: Duration) -> HeaderValue {
    let counts = UNITS.map(|(name, unit)| (nanos(timeout).div_ceil(unit).max(1), name));
    let (count, name) = counts.into_iter().find(|&(count, _)| count <= MOST).unwrap_or((MOST, 'H'));
    HeaderValue::try_from(format!("{count}{name}")).expect("digits and a letter are a header's value")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_sent_in_the_finest_unit_that_fits_and_is_never_shortened() {
        let table = [
            (0, "1n"),
            (MOST, "99999999n"),
            (MOST + 1, "100000u"),
            (MOST + 2, "100001u"),
            (MOST * 1_000 + 1, "100000m"),
            (MOST * 1_000_000 + 1, "100000S"),
            (MOST * 1_000_000_000 + 1, "1666667M"),
            (u64::MAX, "5124096H"),
        ];
        for (nanos, text) in table {
            assert_eq!(format(Duration::from_nanos(nanos)), text);
            assert!(parse(text) >= Some(nanos), "{text}");
        }
    }
}
