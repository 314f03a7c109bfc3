//! A body's bytes in memory.

use std::future::ready;

use axum::body::{Body, Bytes};
use http::HeaderMap;
use http_body_util::{BodyExt, Full};

/// One chunk is kept as it is. More are joined, so that many small ones take no more room than their bytes.
#[derive(Default)]
pub(super) struct Buffer {
    only: Bytes,
    joined: Vec<u8>,
}

impl Buffer {
    pub(super) fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub(super) fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only = chunk;
        } else if !chunk.is_empty() {
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&chunk);
        }
    }

    pub(super) fn take(&mut self) -> Bytes {
        let Self { only, joined } = std::mem::take(self);
        if joined.is_empty() { only } else { joined.into() }
    }
}

pub(super) fn body_of(data: Bytes, trailers: Option<HeaderMap>) -> Body {
    let Some(trailers) = trailers else { return data.into() };
    // `map_frame` hides the length, with which HTTP/1.1 would send no trailers.
    Body::new(Full::new(data).with_trailers(ready(Some(Ok(trailers)))).map_frame(|frame| frame))
}
