//! A multipart body without its boundary, which a client picks anew for each try.

use memchr::memmem;

/// The digest of each part, with its headers. `None` unless the body is just its parts between plain delimiters, since
/// parsers disagree about the rest.
pub(super) fn digests(body: &[u8], boundary: &str) -> Option<Vec<u8>> {
    let delimiter = format!("\r\n--{boundary}");
    let parts = body.strip_prefix(b"\r\n").unwrap_or(body).strip_prefix(&delimiter.as_bytes()[2..])?;
    let (mut digests, mut start) = (Vec::new(), 0);
    for end in memmem::find_iter(parts, &delimiter) {
        digests.extend(blake3::hash(parts[start..end].strip_prefix(b"\r\n")?).as_bytes());
        start = end + delimiter.len();
    }
    matches!(&parts[start..], b"--" | b"--\r\n").then_some(digests)
}
