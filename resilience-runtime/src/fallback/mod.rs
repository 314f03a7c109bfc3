mod last_good;

use std::sync::Arc;

use self::last_good::Successes;
pub(crate) use self::last_good::{LastGood, Memory};
use crate::config_error::ConfigError;
use crate::error::ErrorKind;
use crate::event::{Event, Reporter};
use crate::options::{FallbackOptions, FallbackSettings, Layer};
use crate::policy::{Named, Policy};

/// Gives a degraded answer in place of a failure: `#[fallback]` as a plain type. Clones share their
/// latest successes.
#[derive(Clone, Debug)]
pub struct Fallback(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    named: Named<FallbackSettings>,
    successes: Successes,
}

impl Fallback {
    /// A fallback that belongs to no registry.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn new(
        name: &'static str,
        configure: impl FnOnce(FallbackOptions) -> FallbackOptions,
    ) -> Result<Self, ConfigError> {
        Self::standalone(name, configure)
    }

    pub(crate) fn report(&self, cause: Option<ErrorKind>, last_good: bool) {
        self.0.named.reporter.emit(Event::Fallback { cause, last_good });
    }
}

impl Policy for Fallback {
    type Options = FallbackOptions;

    fn blank(reporter: Reporter) -> Self {
        Self(Arc::new(Shared { named: Named::new(reporter), successes: Successes::default() }))
    }

    fn reporter(&self) -> &Reporter {
        &self.0.named.reporter
    }

    fn apply(&self, layer: &Layer) {
        self.0.named.settings.apply(layer);
    }
}
