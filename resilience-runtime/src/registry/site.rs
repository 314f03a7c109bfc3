//! An annotated function's static description.

use std::any::TypeId;
use std::fmt;
use std::sync::OnceLock;

use crate::pipeline::Policies;
use crate::settings::Declared;

/// One attribute.
#[derive(Debug)]
pub struct Declaration {
    /// `name = ".."`.
    pub name: Option<&'static str>,
    /// Whether it has `per`.
    pub per: bool,
    /// Where an idempotent function keeps its records.
    pub store: StoreChoice,
    /// Its settings.
    pub options: &'static dyn Declared,
}

/// Which of the registry's stores a function needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StoreChoice {
    /// None.
    Unneeded,
    /// The one from `key_store`.
    Default,
    /// `store = ".."`.
    Named(&'static str),
}

/// One annotated function.
pub struct CallSite {
    /// The type name of a closure in the function's static.
    closure_name: fn() -> &'static str,
    pub(super) declarations: &'static [Declaration],
    /// Its policies in the process's registry.
    pub(super) bound: Link,
}

/// A static is shared by all the types that a generic impl or a trait's default serves, so each has
/// a node here. Nearly always there is one.
type Link = OnceLock<Box<Node>>;

pub(super) struct Node {
    pub(super) owner: TypeId,
    pub(super) policies: Policies,
    pub(super) next: Link,
}

impl CallSite {
    /// For a static named `__RESILIENCE_SITE`.
    #[must_use]
    pub const fn new(closure_name: fn() -> &'static str, declarations: &'static [Declaration]) -> Self {
        Self { closure_name, declarations, bound: OnceLock::new() }
    }

    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The function's path, such as `shop::Payments::charge`.
    pub(super) fn function(&self) -> &'static str {
        let name = (self.closure_name)();
        let path = name.rsplit_once("::__RESILIENCE_SITE").map_or(name, |(path, _)| path);
        path.trim_end_matches("::{{closure}}")
    }
}

impl fmt::Debug for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function())
    }
}
