//! A call's way from its function to that function's policy instances.

use std::any::TypeId;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::site::{CallSite, Node};
use super::{GLOBAL, Registry, current};
use crate::pipeline::Policies;

/// A function's policies in the current registry.
pub enum Bound {
    /// In the process's registry.
    Global(&'static Policies),
    /// In an isolated one.
    Isolated(Arc<Policies>),
}

impl CallSite {
    /// `owner` tells the methods of two types apart.
    #[inline]
    pub fn bind(&'static self, owner: TypeId) -> Bound {
        match self.bound.get() {
            Some(node) if node.owner == owner && !current::may_be_isolated() => Bound::Global(&node.policies),
            _ => self.bind_slowly(owner),
        }
    }

    #[cold]
    fn bind_slowly(&'static self, owner: TypeId) -> Bound {
        match current::isolated() {
            Some(registry) => Bound::Isolated(registry.policies_of(self, owner)),
            None => Bound::Global(self.find_or_add(owner)),
        }
    }

    fn find_or_add(&'static self, owner: TypeId) -> &'static Policies {
        let mut link = &self.bound;
        loop {
            let node = link.get_or_init(|| {
                Box::new(Node { owner, policies: GLOBAL.0.instances.lock().policies_of(self), next: OnceLock::new() })
            });
            if node.owner == owner {
                return &node.policies;
            }
            link = &node.next;
        }
    }
}

impl Registry {
    fn policies_of(&self, site: &'static CallSite, owner: TypeId) -> Arc<Policies> {
        let key = (site.address(), owner);
        if let Some(policies) = self.0.by_site.read().get(&key) {
            return Arc::clone(policies);
        }
        let mut by_site = self.0.by_site.write();
        Arc::clone(by_site.entry(key).or_insert_with(|| {
            let injector = Some(self.injector_of(site));
            Arc::new(Policies { injector, ..self.0.instances.lock().policies_of(site) })
        }))
    }
}

impl Deref for Bound {
    type Target = Policies;

    #[inline]
    fn deref(&self) -> &Policies {
        match self {
            Self::Global(policies) => policies,
            Self::Isolated(policies) => policies,
        }
    }
}
