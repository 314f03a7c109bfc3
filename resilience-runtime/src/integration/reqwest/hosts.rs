//! The policies of the hosts that were called last.
//!
//! Finding a host's instances takes a keyed hash and a lock of each policy, so each thread keeps its latest few. That
//! keeps them from being evicted too, so all are let go before a host is refused for want of room.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use reqwest::Url;

use crate::pipeline::Policies;
use crate::util::digest::Digest;
use crate::util::stripe::Striped;

const HOSTS_IN_A_STRIPE: usize = 16;

/// One for the process, so that many clients together hold no more than one does.
static RECENT: LazyLock<Striped<Mutex<VecDeque<Recent>>>> = LazyLock::new(Striped::default);

struct Recent {
    client: u64,
    scheme: Box<str>,
    host: Box<str>,
    port: Option<u16>,
    policies: Arc<Policies>,
}

/// A URL's scheme, host and port. The port is `None` if it is the scheme's own.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) struct Host<'a>(&'a str, &'a str, Option<u16>);

impl<'a> Host<'a> {
    #[inline]
    pub(super) fn of(url: &'a Url) -> Self {
        Self(url.scheme(), url.host_str().unwrap_or_default(), url.port())
    }

    /// A key where the build has those, so that a host's policies can be shared.
    pub(super) fn digest(self) -> Digest {
        #[cfg(feature = "idempotent")]
        return Digest::of_key(&(self.0, self.1, self.2.map_or(-1, i32::from)));
        #[cfg(not(feature = "idempotent"))]
        Digest::of(&self)
    }

    /// This host's policies in one client. `find` makes them, unless they are still at hand.
    #[inline]
    pub(super) fn policies(self, client: u64, find: impl Fn() -> Policies) -> Arc<Policies> {
        let is_ours =
            |recent: &&Recent| recent.client == client && self == Host(&recent.scheme, &recent.host, recent.port);
        let found = RECENT.mine().lock().iter().find(is_ours).map(|recent| Arc::clone(&recent.policies));
        found.unwrap_or_else(|| self.add(client, &find))
    }

    #[cold]
    fn add(self, client: u64, find: &dyn Fn() -> Policies) -> Arc<Policies> {
        let mut policies = find();
        if policies.fault().is_some() && forget_all() {
            policies = find();
        }
        let (policies, Self(scheme, host, port)) = (Arc::new(policies), self);
        if policies.fault().is_none() {
            let mut recent = RECENT.mine().lock();
            recent.truncate(HOSTS_IN_A_STRIPE - 1);
            let policies = Arc::clone(&policies);
            recent.push_front(Recent { client, scheme: scheme.into(), host: host.into(), port, policies });
        }
        policies
    }
}

/// Whether there was any to forget.
fn forget_all() -> bool {
    RECENT.iter().map(|stripe| stripe.lock().drain(..).count()).sum::<usize>() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_zero_is_not_the_schemes_own() {
        let digest = |url| Host::of(&Url::parse(url).unwrap()).digest();
        assert_eq!(digest("https://shop.example:443"), digest("https://shop.example"));
        assert_ne!(digest("https://shop.example:0"), digest("https://shop.example"));
    }
}
