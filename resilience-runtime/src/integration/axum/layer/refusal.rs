//! Proof that a `PolicyLayer` refused a request before its handler could begin.
//!
//! The response cannot tell: a handler may have an effect, and then pass on the same refusal from a call of its own. So
//! the proof travels with the request, and only a layer that held this very request can give it.

use std::any::Any;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use parking_lot::Mutex;

use crate::error::Error;

/// In the extensions of a request that runs under a key.
pub(crate) struct RefusalSlot(Arc<Mutex<State>>);

enum State {
    Empty,
    Refused(Error),
    /// Another copy of the request may have reached the handler.
    Void,
}

impl RefusalSlot {
    pub(super) fn put_in(request: &mut Request) -> Self {
        let state = Arc::new(Mutex::new(State::Empty));
        request.extensions_mut().insert(Self(Arc::clone(&state)));
        Self(state)
    }

    pub(crate) fn of(request: &dyn Any) -> Option<Self> {
        Some(Self(Arc::clone(&request.downcast_ref::<Request>()?.extensions().get::<Self>()?.0)))
    }

    pub(crate) fn fill(&self, error: &Error) {
        if let (state @ State::Empty, false) = (&mut *self.0.lock(), error.may_have_run()) {
            *state = State::Refused(error.clone());
        }
    }

    /// Whether `response` is the refusal.
    pub(super) fn explains(&self, response: &Response) -> bool {
        matches!(&*self.0.lock(), State::Refused(error) if response.extensions().get() == Some(error))
    }
}

impl Clone for RefusalSlot {
    fn clone(&self) -> Self {
        *self.0.lock() = State::Void;
        Self(Arc::clone(&self.0))
    }
}
