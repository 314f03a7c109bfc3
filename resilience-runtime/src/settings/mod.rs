//! What every policy's options are made of: their types, the macro that declares them, and their layers.

mod define;
mod layer;
mod source;
#[cfg(feature = "config")]
pub(crate) mod text;
mod value;

pub(crate) use define::{field_type, options, setter};
pub(crate) use layer::{Declared, Layer, Options, Row, Table};
pub(crate) use source::Assignment;
pub use source::Source;
pub(crate) use value::Typed;
pub use value::{Rate, Window};
