//! Makes a policy, and gives it its store and its monitor.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::encoding::outcome_types::SeenTypes;
use super::inspect::monitor;
use super::options::IdempotentOptions;
use super::policy::{Idempotent, Shared, Tables};
use super::single_flight::SingleFlight;
use crate::backend::key_store::{KeyStore, Store};
use crate::error::ConfigError;
use crate::policy::{Named, Policy, SettingsOf, StoreOffer};
use crate::telemetry::Reporter;

impl Idempotent {
    /// A policy that belongs to no registry. `name` is part of every record's identity.
    ///
    /// It counts its unfinished operations in the background, unless it is made on a paused clock or in an
    /// isolated registry.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn new(
        name: &'static str,
        store: impl KeyStore,
        configure: impl FnOnce(IdempotentOptions) -> IdempotentOptions,
    ) -> Result<Self, ConfigError> {
        let policy = Self::standalone(name, configure)?;
        policy.0.store.get_or_init(|| Store::new(store));
        policy.0.monitor.get_or_init(|| monitor::start_for(&policy));
        Ok(policy)
    }
}

impl Policy for Idempotent {
    type Options = IdempotentOptions;

    const SHARES_NAME: bool = false;

    fn with_settings(reporter: Reporter, settings: SettingsOf<Self>) -> Self {
        Self(Arc::new(Shared {
            named: Named::new(reporter, settings),
            store: OnceLock::new(),
            tables: Mutex::default(),
            monitor: OnceLock::new(),
            warned: Mutex::default(),
            background: watch::Sender::default(),
            single_flight: SingleFlight::default(),
            long_bodies: Arc::default(),
            types: SeenTypes::default(),
        }))
    }

    fn reporter(&self) -> &Reporter {
        Self::reporter(self)
    }

    fn apply(&self, settings: SettingsOf<Self>) {
        self.0.named.set(settings);
    }

    /// The first store stays.
    fn attach(&self, StoreOffer { chosen, all, is_global }: &StoreOffer) {
        if let Some(store) = chosen.as_ref().and_then(|store| store.downcast_ref::<Store>()) {
            self.0.store.get_or_init(|| store.clone());
        }
        if let Some(all) = all {
            let stores = all.iter().filter_map(|store| store.downcast_ref::<Store>());
            let installed = stores.filter(|store| store.is_sql()).cloned().collect();
            *self.0.tables.lock() = Some(Tables { installed, includes_open: *is_global });
        }
        if *is_global {
            monitor::start_global();
        }
    }
}
