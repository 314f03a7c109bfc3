//! Lets an annotated method guard the boxed stream in its response.

use tonic::Response;

use crate::error::Error;
use crate::macro_support::stream::{BoxedStream, Carrier, ClassOf};
use crate::pipeline::Held;

#[diagnostic::do_not_recommend]
impl<S: BoxedStream> BoxedStream for Response<S> {
    type Item = S::Item;

    fn guard(
        opened: Result<Self, Error>,
        held: Option<Box<Held>>,
        class_of: ClassOf<S::Item>,
        carry: Carrier<S::Item>,
    ) -> Self {
        match opened {
            Ok(response) => response.map(|stream| S::guard(Ok(stream), held, class_of, carry)),
            Err(refusal) => Self::new(S::guard(Err(refusal), held, class_of, carry)),
        }
    }
}
