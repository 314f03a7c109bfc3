//! The body that keeps a request's permits, for tower, reqwest and tonic.

use std::pin::Pin;
use std::task::{Context, Poll};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::upload::Upload;
use crate::error::Class;
use crate::pipeline::Held;

pin_project! {
    /// A response's body that holds the request's permits until it ends, breaks or is dropped.
    ///
    /// ```
    /// use resilience::tower::{HeldBody, PolicyLayer};
    /// use tower_layer::Layer;
    /// use tower_service::Service;
    ///
    /// fn held<S>(service: S) -> impl Service<(), Response = http::Response<HeldBody<String>>>
    /// where
    ///     S: Service<(), Response = http::Response<String>, Error = std::io::Error, Future: Send> + Clone + Send + 'static,
    /// {
    ///     PolicyLayer::new().until_body_ends().layer(service)
    /// }
    /// ```
    #[derive(Debug)]
    pub struct HeldBody<B> {
        #[pin]
        body: B,
        held: Option<Box<Held>>,
        upload: Upload,
        class_of: fn(&B) -> Option<Class>,
    }
}

impl<B> HeldBody<B> {
    /// `class_of` is asked after each poll how the response counts so far. Where it gives `None`, an error counts as a
    /// failure, and any other frame or the end as a success.
    pub(super) fn new(body: B, held: Option<Box<Held>>, upload: Upload, class_of: fn(&B) -> Option<Class>) -> Self {
        Self { body, held, upload, class_of }
    }
}

impl<B: Body> Body for HeldBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let Some(held) = this.held else { return this.body.poll_frame(cx) };
        let polled = held.within(|| this.body.as_mut().poll_frame(cx));
        let (class, has_ended) = match &polled {
            Poll::Pending => (None, false),
            // A reader need not poll again after the last frame.
            Poll::Ready(Some(Ok(frame))) => (Some(Class::NONE), !frame.is_data() || this.body.is_end_stream()),
            Poll::Ready(Some(Err(_))) => (Some(Class::TRANSIENT), true),
            Poll::Ready(None) => (Some(Class::NONE), true),
        };
        if has_ended && this.upload.is_broken() {
            held.note(Class::REFUSED);
        } else if let Some(class) = (this.class_of)(&this.body).or(class) {
            held.note(class);
        }
        if has_ended {
            *this.held = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
