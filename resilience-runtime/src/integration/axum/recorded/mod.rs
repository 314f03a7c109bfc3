//! What an `#[idempotent]` handler returns, in the key store. Stored data depends on these forms.
//!
//! Each part is recorded as the plain type that an operator gives to resolve a record, and a tuple as the tuple of
//! those. A client sees only the JSON, so a replay need only serialize as the first answer did.

mod pairs;

use axum::Json;
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::pairs::{Name, Text};
use super::headers::RecordedHeaders;
use super::replays::mark;
use crate::error::Reason;
use crate::idempotency::macro_support::RecordsResponse;
use crate::idempotency::{Codec, Payload, RecordedType, decode};
use crate::macro_support::Fallible;
use crate::util::canonical::same_content;

/// A status, headers or a body, or a tuple of those.
pub trait Part: Sized {
    /// What an operator gives.
    type Plain: Serialize + DeserializeOwned;
    /// What is read from the record.
    type Stored: Serialize + DeserializeOwned;

    /// `None` if this is not valid HTTP.
    fn store(&self) -> Option<impl Serialize>;

    fn restore(stored: Self::Stored) -> Result<Self, Reason>;

    /// Only the application's own types can come back altered.
    fn is_like(&self, _copy: &Self) -> bool {
        true
    }

    /// Adds `Idempotent-Replayed`, if there is room for it.
    fn mark(&mut self) {}
}

impl<T: Serialize + DeserializeOwned> Part for Json<T> {
    type Plain = T;
    type Stored = T;

    fn store(&self) -> Option<impl Serialize> {
        Some(&self.0)
    }

    fn restore(body: T) -> Result<Self, Reason> {
        Ok(Self(body))
    }

    fn is_like(&self, copy: &Self) -> bool {
        same_content(&self.0, &copy.0, false)
    }
}

macro_rules! plain_bodies {
    ($($Body:ty),*) => {$(
        impl Part for $Body {
            type Plain = Self;
            type Stored = Self;

            fn store(&self) -> Option<impl Serialize> {
                Some(self)
            }

            fn restore(body: Self) -> Result<Self, Reason> {
                Ok(body)
            }
        }
    )*};
}

plain_bodies!((), String, Vec<u8>);

impl Part for StatusCode {
    type Plain = u16;
    type Stored = u16;

    fn store(&self) -> Option<impl Serialize> {
        Some(self.as_u16())
    }

    fn restore(status: u16) -> Result<Self, Reason> {
        Self::from_u16(status).map_err(|_| &"the recorded status is not an HTTP status")
    }
}

impl Part for HeaderMap {
    type Plain = Vec<(String, String)>;
    type Stored = RecordedHeaders;

    fn store(&self) -> Option<impl Serialize> {
        Some(RecordedHeaders::of(self))
    }

    fn restore(RecordedHeaders(headers): RecordedHeaders) -> Result<Self, Reason> {
        Ok(headers)
    }

    fn mark(&mut self) {
        mark(self);
    }
}

macro_rules! tuples {
    ($(($($Part:ident $index:tt),*))*) => {$(
        impl<$($Part: Part),*> Part for ($($Part),*) {
            type Plain = ($($Part::Plain),*);
            type Stored = ($($Part::Stored),*);

            fn store(&self) -> Option<impl Serialize> {
                Some(($(self.$index.store()?),*))
            }

            fn restore(stored: Self::Stored) -> Result<Self, Reason> {
                Ok(($($Part::restore(stored.$index)?),*))
            }

            fn is_like(&self, copy: &Self) -> bool {
                $(self.$index.is_like(&copy.$index))&&*
            }

            fn mark(&mut self) {
                $(self.$index.mark();)*
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2));

fn codec<R: Part>() -> Codec<R> {
    Codec {
        serialize: |response| response.store().map_or(Payload::Unencodable, |stored| Payload::unchecked(&stored)),
        decode: |bytes| R::restore(decode(bytes)?),
        same: |response, copy, alike| alike(response, copy),
        alike: R::is_like,
        recorded: RecordedType::of::<R::Plain>(),
        is_exact: false,
        on_replay: R::mark,
    }
}

/// None of these is `Deserialize`, so no type that is recorded as itself is taken for a response.
macro_rules! responses {
    ($([$($generics:tt)*] $Response:ty;)*) => {$(
        impl<E, $($generics)*> RecordsResponse<$Response> for Fallible<$Response, E> {
            fn codec(self, _: Codec<()>) -> Codec<$Response> {
                codec()
            }
        }
    )*};
}

responses! {
    [T: Serialize + DeserializeOwned] Json<T>;
    [] StatusCode;
    [] HeaderMap;
    [K: Name, V: Text, const N: usize] [(K, V); N];
    [B: Part] (StatusCode, B);
    [B: Part] (HeaderMap, B);
    [K: Name, V: Text, const N: usize, B: Part] ([(K, V); N], B);
    [H: Part, B: Part] (StatusCode, H, B);
}
