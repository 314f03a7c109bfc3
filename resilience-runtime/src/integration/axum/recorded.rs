//! A handler's response in the key store. Stored data depends on these forms.
//!
//! A client sees only the JSON, so a replay need only serialize as the first answer did.

use axum::Json;
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::idempotency::macro_support::{Comparison, RecordsResponse, Serde};
use crate::idempotency::{Codec, Payload, RecordedType, decode};
use crate::macro_support::Fallible;
use crate::util::canonical::same_content;

type WithStatus<T> = (StatusCode, Json<T>);

/// As `T`, which is what an operator gives to resolve a record.
impl<T: Serialize + DeserializeOwned, E> RecordsResponse<Json<T>, T> for Fallible<Json<T>, E> {
    fn codec(self, _: Serde<T>, _: Comparison<()>) -> Codec<Json<T>> {
        Codec {
            serialize: |Json(body)| Payload::unchecked(body),
            decode: |bytes| decode(bytes).map(Json),
            same: |response, copy, alike| alike(response, copy),
            alike: |Json(body), Json(copy)| same_content(body, copy, false),
            recorded: RecordedType::of::<T>(),
        }
    }
}

/// As `(u16, T)`.
impl<T: Serialize + DeserializeOwned, E> RecordsResponse<WithStatus<T>, T> for Fallible<WithStatus<T>, E> {
    fn codec(self, _: Serde<T>, _: Comparison<()>) -> Codec<WithStatus<T>> {
        Codec {
            serialize: |(status, Json(body))| Payload::unchecked(&(status.as_u16(), body)),
            decode: |bytes| {
                let (status, body) = decode(bytes)?;
                let status = StatusCode::from_u16(status).map_err(|_| &"the recorded status is not an HTTP status")?;
                Ok((status, Json(body)))
            },
            same: |response, copy, alike| alike(response, copy),
            alike: |(_, Json(body)), (_, Json(copy))| same_content(body, copy, false),
            recorded: RecordedType::of::<(u16, T)>(),
        }
    }
}
