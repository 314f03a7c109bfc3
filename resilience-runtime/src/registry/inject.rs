//! Fault injection, by the name of a function.

use std::sync::Arc;

use super::Registry;
use super::catalog::Registered;
use super::site::CallSite;
use crate::error::ConfigError;
use crate::pipeline::injection::{Fault, Injector};

impl Registry {
    /// Puts `fault` into the attempts of a function, in place of any earlier one.
    ///
    /// `function` is its name, or the end of its path, such as `Payments::charge`. It stands for every
    /// annotated function that it fits.
    ///
    /// # Errors
    /// If this is not an isolated registry, no annotated function has that name, or the fault's share
    /// is out of range.
    pub fn inject(&self, function: &str, fault: Fault) -> Result<(), ConfigError> {
        ConfigError::check(fault.problem().into_iter().collect())?;
        self.set_fault(function, move || Some(fault.clone()))
    }

    /// Ends the fault in `function`.
    ///
    /// # Errors
    /// As [`inject`](Self::inject).
    pub fn heal(&self, function: &str) -> Result<(), ConfigError> {
        self.set_fault(function, || None)
    }

    fn set_fault(&self, function: &str, fault: impl Fn() -> Option<Fault>) -> Result<(), ConfigError> {
        if self.is_global() {
            return Err(ConfigError::one("faults can be injected only into a registry from `build()`".to_owned()));
        }
        let ends = |path: &str| path.strip_suffix(function).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"));
        let fits = |site: &&CallSite| ends(site.function()) || ends(&as_called(site.function()));
        let sites: Vec<_> = inventory::iter::<Registered>().map(|registered| registered.0).filter(fits).collect();
        if sites.is_empty() {
            return Err(ConfigError::one(format!("no annotated function is named {function:?}")));
        }
        for site in sites {
            self.injector_of(site).set(fault());
        }
        Ok(())
    }

    pub(super) fn injector_of(&self, site: &'static CallSite) -> Arc<Injector> {
        Arc::clone(self.0.injectors.lock().entry(site.address()).or_default())
    }
}

/// `shop::Cache::get`, for `shop::Cache<_>::get` and for `<shop::Cache<_> as shop::Read>::get`.
fn as_called(path: &str) -> String {
    let Some((owner, function)) = path.rsplit_once("::") else { return path.to_owned() };
    let owner = owner.trim_start_matches('<');
    let owner = owner.split_once(['<', ' ']).map_or(owner, |(plain, _)| plain);
    format!("{owner}::{function}")
}
