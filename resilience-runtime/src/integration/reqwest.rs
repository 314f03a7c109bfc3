//! The classes of reqwest's errors and responses.

use super::http::class_of_response;
use crate::error::{Class, Classify};

/// By its status, if it has one. `error_for_status` drops the headers, and with them `Retry-After`.
impl Classify for reqwest::Error {
    fn classify(&self) -> Class {
        match self.status() {
            Some(status) => status.classify(),
            // A URL or a header that is wrong says nothing of the server.
            None if self.is_builder() => Class::REFUSED.with_no_effect(true),
            None => Class::TRANSIENT.with_no_effect(self.is_connect()),
        }
    }
}

impl Classify for reqwest::Response {
    #[inline]
    fn classify(&self) -> Class {
        class_of_response(self.status(), self.headers())
    }
}

crate::register_class!(reqwest::Error);
