//! A registry's policy instances, and the layers of settings behind them.

use std::collections::HashMap;
use std::sync::Arc;

use super::any_policy::AnyPolicy;
use super::catalog::{Agreement, CATALOG, Mention, mentions};
use super::setup::{Setup, combine, explain};
use super::site::{CallSite, StoreChoice};
use super::validate;
use crate::error::{Error, ErrorKind};
use crate::pipeline::{Misconfiguration, Policies};
use crate::registry::snapshot::Setting;
use crate::settings::Layer;
use crate::table::PolicyKind;
use crate::telemetry::{Reporter, Subscribers};

#[derive(Debug, Default)]
pub(super) struct Instances {
    /// Empty until `install` or `build`.
    pub(super) setup: Arc<Setup>,
    pub(super) is_set_up: bool,
    /// Replaced with `setup`, which is checked against every instance, and so ends their faults.
    era: Arc<()>,
    pub(super) subscribers: Subscribers,
    named: HashMap<PolicyKind, HashMap<&'static str, Named>>,
    /// Each with its attribute's values, which are all that it has.
    unnamed: Vec<(AnyPolicy, Layer)>,
}

#[derive(Debug)]
struct Named {
    policy: AnyPolicy,
    agreement: Agreement,
    store: StoreChoice,
}

impl Instances {
    /// Reaches the instances that exist already, too.
    pub(super) fn set_up(&mut self, setup: Setup) {
        self.named.values().flat_map(HashMap::values).for_each(|named| named.refresh(&setup));
        self.setup = Arc::new(setup);
        (self.is_set_up, self.era) = (true, Arc::default());
    }

    /// What `setup` would make wrong with the instances that exist.
    #[cfg(feature = "config")]
    pub(super) fn problems_with(&self, setup: &Setup) -> Vec<String> {
        self.named.values().flat_map(HashMap::values).flat_map(|named| named.problems(setup)).collect()
    }

    /// So that a policy can be seen and steered before its first call.
    pub(super) fn make_all_named(&mut self) {
        let setup = Arc::clone(&self.setup);
        let annotated = CATALOG.iter().flat_map(|(kind, names)| names.keys().map(|name| (*kind, *name)));
        for (kind, name) in annotated.chain(setup.plan.declared.iter().map(|(kind, name)| (*kind, name.as_str()))) {
            let _ = self.by_name(kind, name);
        }
    }

    #[cfg(feature = "idempotent")]
    pub(super) fn named(&self) -> impl Iterator<Item = &AnyPolicy> {
        self.named.values().flat_map(HashMap::values).map(|named| &named.policy)
    }

    pub(super) fn all(&self) -> Vec<(PolicyKind, AnyPolicy, Vec<Setting>)> {
        let named = self.named.iter().flat_map(|(&kind, names)| {
            names.iter().map(move |(name, named)| {
                (kind, named.policy.clone(), explain(&named.agreement.layer, self.setup.assignments(kind, name)))
            })
        });
        named
            .chain(self.unnamed.iter().map(|(policy, layer)| (layer.kind(), policy.clone(), explain(layer, &[]))))
            .collect()
    }

    pub(super) fn policies_of(&mut self, site: &'static CallSite) -> Policies {
        let mut policies = Policies::new(Reporter::new(site.function(), None, &self.subscribers));
        for declaration in site.declarations {
            let declared = declaration.options.layer();
            let Some(name) = declaration.name else {
                let policy = AnyPolicy::new(self.unnamed_reporter(site.function(), declared.kind()), &declared);
                self.unnamed.push((policy.clone(), declared));
                policy.join(&mut policies);
                continue;
            };
            let (policy, dispute, problem) = self.join(declared.kind(), name, Some((site, declaration)));
            policy.join(&mut policies);
            let lasts = dispute.is_none().then(|| Arc::downgrade(&self.era));
            if let Some(text) = dispute.or(problem) {
                let error = Error::new(ErrorKind::Config, name, &"the settings are invalid").with_text(text);
                policies.fault =
                    policies.fault.filter(|fault| fault.lasts.is_none()).or(Some(Misconfiguration { error, lasts }));
            }
        }
        policies
    }

    /// A generic impl's method has an instance for each type, and one path for them all.
    fn unnamed_reporter(&self, path: &'static str, kind: PolicyKind) -> Reporter {
        let twin = self.unnamed.iter().find(|(policy, layer)| layer.kind() == kind && policy.reporter().name() == path);
        twin.map_or_else(|| Reporter::new(path, Some(kind), &self.subscribers), |(twin, _)| twin.reporter().sibling())
    }

    /// The instance that the program's functions have under `name`, or that the builder was told of.
    pub(super) fn by_name(&mut self, kind: PolicyKind, name: &str) -> Result<AnyPolicy, String> {
        let made = self.named.get(&kind).and_then(|names| names.get_key_value(name)).map(|(name, _)| *name);
        let annotated = mentions(kind, name).first().and_then(|(_, declaration)| declaration.name);
        let name = match made.or(annotated) {
            Some(name) => name,
            // Once for each name that the settings have, and errors need it for ever.
            None if self.setup.plan.uses(kind, name) || !self.setup.assignments(kind, name).is_empty() => {
                name.to_owned().leak()
            }
            None => {
                return Err(format!(
                    "there is no {kind} named {name:?}: put that name on an attribute, or `declare` it"
                ));
            }
        };
        let (policy, _, problem) = self.join(kind, name, None);
        problem.map_or(Ok(policy), Err)
    }

    /// Also tells how `mention` disagrees with the others, and what is wrong with the settings.
    fn join(
        &mut self,
        kind: PolicyKind,
        name: &'static str,
        mention: Option<Mention>,
    ) -> (AnyPolicy, Option<String>, Option<String>) {
        let mut changed = false;
        let named = self.named.entry(kind).or_default().entry(name).or_insert_with(|| {
            // Where the program's functions disagree, as sibling tests may, only those that are
            // called in this registry have a say.
            let agreed = Agreement::of_program(kind, name).filter(|(_, disputes)| disputes.is_empty());
            let agreement = agreed.map_or_else(|| Agreement::empty(kind), |(agreement, _)| agreement);
            let first = mention.or(mentions(kind, name).first().copied());
            let store = first.map_or(StoreChoice::Default, |(_, declaration)| declaration.store);
            changed = true;
            let reporter = Reporter::new(name, Some(kind), &self.subscribers);
            Named { policy: AnyPolicy::new(reporter, &agreement.layer), agreement, store }
        });
        let dispute = mention.and_then(|mention| named.agreement.join(name, mention).err());
        if changed || mention.is_some() {
            named.refresh(&self.setup);
        }
        let problems = named.problems(&self.setup);
        (named.policy.clone(), dispute, (!problems.is_empty()).then(|| problems.join("; ")))
    }
}

impl Named {
    fn refresh(&self, setup: &Setup) {
        let declared = &self.agreement.layer;
        let assignments = setup.assignments(declared.kind(), self.policy.reporter().name());
        self.policy.apply(&combine(declared, assignments), setup.plan.store(self.store));
    }

    fn problems(&self, setup: &Setup) -> Vec<String> {
        let name = self.policy.reporter().name();
        validate::policy(name, &self.agreement, setup.assignments(self.agreement.layer.kind(), name))
    }
}
