//! Finds a list that was read as a struct, where serde's buffering hid that from the strict decoder.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
#[serde(untagged)]
enum Shape {
    Fields(BTreeMap<String, Shape>),
    List(Vec<Shape>),
    Other(IgnoredAny),
}

/// Whether `recorded` has a list in a place where its decoded value, encoded `again`, has fields.
pub(super) fn list_became_fields(recorded: &[u8], again: &[u8]) -> bool {
    let shape = |bytes| rmp_serde::from_slice(bytes).unwrap_or(Shape::Other(IgnoredAny));
    recorded != again && differs(&shape(recorded), &shape(again))
}

fn differs(then: &Shape, now: &Shape) -> bool {
    match (then, now) {
        (Shape::List(_), Shape::Fields(_)) => true,
        (Shape::List(then), Shape::List(now)) => then.iter().zip(now).any(|(then, now)| differs(then, now)),
        (Shape::Fields(then), Shape::Fields(now)) => {
            then.iter().any(|(name, then)| now.get(name).is_some_and(|now| differs(then, now)))
        }
        _ => false,
    }
}
