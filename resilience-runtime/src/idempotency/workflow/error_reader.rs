//! How generic code learns the class and the text of a user's error.

use std::sync::Arc;

use crate::error::Class;
use crate::idempotency::policy::Idempotent;
use crate::idempotency::workflow::UnknownCause;
use crate::pipeline::Classifier;

/// Reads errors of type `E`. The default finds no class and no text.
pub struct ErrorReader<E> {
    pub(crate) class: fn(&E) -> Class,
    /// Goes before `class`. An expansion has none, because its closures need not be `'static`.
    pub(crate) classifier: Option<Arc<dyn Classifier<E> + Send + Sync>>,
    pub(crate) text: fn(&E) -> Option<String>,
}

impl<E> ErrorReader<E> {
    pub(crate) fn class_of(&self, error: &E) -> Class {
        self.classifier.as_ref().map_or_else(|| (self.class)(error), |classifier| classifier.class_of(error))
    }

    /// The error as a record tells it.
    pub(crate) fn cause(&self, policy: &Idempotent, error: &E) -> UnknownCause {
        let reports_error = policy.0.named.settings().report_error;
        UnknownCause::error(self.class_of(error), reports_error.then(|| (self.text)(error)).flatten())
    }
}

impl<E> Default for ErrorReader<E> {
    fn default() -> Self {
        Self { class: |_| Class::NONE, classifier: None, text: |_| None }
    }
}

impl<E> Clone for ErrorReader<E> {
    fn clone(&self) -> Self {
        Self { classifier: self.classifier.clone(), ..*self }
    }
}
