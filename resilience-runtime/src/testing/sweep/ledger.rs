//! What the fake providers have done in one case, and whether that is right.

use std::sync::Arc;

use super::records::Origin;
use super::violation::Violation;
use crate::backend::key_store::RecordId;
use crate::idempotency::sandbox::OperationInfo;

pub(super) struct Effect {
    pub(super) name: Arc<str>,
    pub(super) key: Option<String>,
    pub(super) origin: Origin,
    pub(super) is_undone: bool,
}

/// An effect's receipt is its place here, from 1.
#[derive(Default)]
pub(super) struct Ledger(pub(super) Vec<Effect>);

impl Ledger {
    /// The receipt of the effect `name`, unless that has not happened or was undone.
    pub(super) fn receipt(&self, name: &str) -> Option<u64> {
        (1..).zip(&self.0).find(|(_, effect)| *effect.name == *name && !effect.is_undone).map(|(receipt, _)| receipt)
    }

    fn standing(&self) -> impl Iterator<Item = &Effect> {
        self.0.iter().filter(|effect| !effect.is_undone)
    }

    /// A saga that was undone must leave no effect.
    pub(super) fn check_undone(&self, undone: &[RecordId]) -> Result<(), Violation> {
        let left = self.standing().find(|effect| effect.origin.is_in_saga(|saga| undone.contains(&saga.id)));
        left.map_or(Ok(()), |Effect { name, origin, .. }| {
            Err(Violation::new(
                format!("The saga was undone, but {name:?}{} still stands", origin.step()),
                "the step's undo must take its effect back, also when it gets `None`, and must pass its error on. In a \
                 fake, it calls `effects.undo` with the effect's name.",
            ))
        })
    }

    /// An operation that succeeded must not have lost an effect that it has without faults.
    pub(super) fn check_whole(&self, without_faults: &Self) -> Result<(), Violation> {
        let took_other_path = self.standing().any(|effect| without_faults.receipt(&effect.name).is_none());
        let mut missing = without_faults.standing().filter(|effect| self.receipt(&effect.name).is_none());
        missing.try_for_each(|Effect { name, origin, .. }| match self.0.iter().find(|effect| effect.name == *name) {
            _ if took_other_path => Ok(()),
            Some(_) => Err(Violation::new(
                format!("The operation succeeded, but {name:?} was undone"),
                "do not undo by hand after an error, because a rerun takes the effect for done. Use `op.saga`.",
            )),
            None if !origin.is_in_saga(|_| true) => Ok(()),
            None => Err(Violation::new(
                format!("The saga succeeded, but {name:?}{} never happened", origin.step()),
                "a step must pass its error on, so that the next attempt runs it again.",
            )),
        })
    }

    /// A fault must not turn an operation into a failure that has had an effect.
    pub(super) fn check_failed(&self) -> Result<(), Violation> {
        self.standing().next().map_or(Ok(()), |Effect { name, .. }| {
            Err(Violation::new(
                format!("The operation is recorded as failed, but {name:?} stands"),
                "record only a provider's answer, such as a decline. `record_err` must not take a timeout or a broken \
                 connection, and a handler must answer those with a 5xx.",
            ))
        })
    }
}

/// The likeliest cause of an effect that happened twice, and its remedy.
pub(super) fn twice(first: &Effect, second: &Effect, had_fault: bool) -> Violation {
    let remedy = match (first.origin.operation(), second.origin.operation()) {
        (None, _) | (_, None) => {
            "this effect is outside the idempotent function, or in a task that outlives it, so every call has it. Await \
             it in the function's body."
        }
        (Some(first), Some(second)) if first.id != second.id => {
            "the calls were for different operations. Every try of an operation must have the same scope and key."
        }
        _ if !had_fault => {
            "it took no fault. If these are two effects, give each a name of its own. If a replay ran the body again, \
             make `ttl` longer."
        }
        _ if first.key.is_some() => {
            "its key changed between attempts. Send `op.derived_key(label)`, with a label that is the same in each."
        }
        (_, Some(OperationInfo { reruns: true, .. })) => {
            "under `rerun`, every effect must dedupe. Send `op.derived_key(label)` to the provider, whose fake then calls \
             `apply_once`. If the provider takes no key, use `reconcile` or `refuse`."
        }
        (_, Some(OperationInfo { reconciles: true, .. })) => {
            "`reconcile` may give `Ok(None)` only if the provider says that no effect happened, and the body must not \
             send a failed request again."
        }
        _ => {
            "the request was sent again after a failure that proves nothing. Check `release_when` and each `no_effect`, \
             and take out any retry inside the body. With `effects = steps`, each effect needs a step of its own."
        }
    };
    Violation::new(format!("{:?} happened twice", second.name), remedy)
}
