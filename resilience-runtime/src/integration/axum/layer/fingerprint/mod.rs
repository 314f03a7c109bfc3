//! The digest of a request's method, path, query and body. Stored records depend on it.
//!
//! A body counts by its content where its format is known and it is well formed, and otherwise byte for byte.

mod json;
mod multipart;
#[cfg(test)]
mod tests;

use axum::extract::OriginalUri;
use blake3::{Hash, Hasher};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use mime::Mime;

pub(super) fn fingerprint(head: &Parts, body: &[u8]) -> Hash {
    // A nested router sees its own part of the path only.
    let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let by_content = content_type.and_then(|content_type| by_content(content_type, body));
    let (format, content) = by_content.as_ref().map_or(("bytes", body), |(format, content)| (format, content));

    let mut hasher = Hasher::new();
    // The content goes first, because BLAKE3 is much faster on input that starts at the edge of a chunk.
    hasher.update(content);
    for part in [format, head.method.as_str(), uri.path(), uri.query().unwrap_or_default()] {
        hasher.update(part.as_bytes()).update(&(part.len() as u64).to_le_bytes());
    }
    hasher.finalize()
}

fn by_content(content_type: &str, body: &[u8]) -> Option<(&'static str, Vec<u8>)> {
    if content_type != "application/json" {
        let media: Mime = content_type.parse().ok()?;
        if media.type_() == mime::MULTIPART {
            return Some(("multipart", multipart::digests(body, media.get_param(mime::BOUNDARY)?.as_str())?));
        } else if media.subtype() != mime::JSON && media.suffix() != Some(mime::JSON) {
            return None;
        }
    }
    Some(("json", json::canonical(body)?))
}
