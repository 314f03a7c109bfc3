//! The rules of `#[idempotent]`.

use proc_macro2::Group;

use crate::attr::{Attributes, Common, Given, Idempotent, ON_UNKNOWN_CHOICES, OnUnknown, Transaction};
use crate::diagnose::{Errors, list};
use crate::expr::word;
use crate::function::Function;
use crate::tokens::scan::{STEPS_AND_SAGA, find_method};

pub(super) fn check_required(idempotent: &Idempotent, common: &Common, errors: &mut Errors) {
    let Idempotent { key, scope, on_unknown, transaction, .. } = idempotent;
    let choices = format!(
        "`on_unknown` is {ON_UNKNOWN_CHOICES}; if all effects are in one database, write `transaction(tx = pool)` instead"
    );
    let required = [
        (
            common.name.is_none(),
            "name",
            "`name = \"charge\"` names its records, and must outlive renames of the function",
        ),
        (key.is_none(), "key", "`key = expr` is the caller's idempotency key"),
        (scope.is_none(), "scope", "`scope = expr` is the authenticated caller; write `scope = ()` if there is none"),
        (on_unknown.is_none() && transaction.is_none(), "on_unknown", &choices),
    ];
    let missing = required.into_iter().filter_map(|(is_missing, name, hint)| is_missing.then_some((name, hint)));
    let (names, hints): (Vec<_>, Vec<_>) = missing.unzip();
    if !names.is_empty() {
        errors.at(idempotent.span, format!("`#[idempotent]` needs {}\n{}", list(&names, "and"), hints.join("\n")));
    }
}

/// What the function's other attributes may not do beside it.
pub(super) fn check_beside(idempotent: &Idempotent, attributes: &Attributes, errors: &mut Errors) {
    if let Some(fallback) = attributes.fallback() {
        if let Some(last_good) = &fallback.last_good {
            let message = "`last_good` would answer with another operation's outcome: remove it beside `#[idempotent]`";
            errors.at(last_good.span, message);
        } else if fallback.on.is_none() {
            let message = "beside `#[idempotent]` a fallback must list what it answers, because after a timeout or an \
                           error the effect may have happened: write `on = [circuit_open, overloaded]`";
            errors.at(fallback.span, message);
        }
    }
    let Some(retry) = attributes.retry() else { return };
    let frees_key = idempotent.release_when.is_some() || idempotent.effects.is_some();
    if matches!(idempotent.on_unknown.as_deref(), Some(OnUnknown::Refuse)) && !frees_key {
        let message = "with `on_unknown = refuse` a failed body never starts again, so `#[retry]` cannot help: add \
                       `effects = steps` or `release_when`, choose `rerun` or `reconcile(..)`, or remove it";
        errors.at(retry.span, message);
    }
    let message = "`#[idempotent]` records every `Ok`, so a retry would only replay it: return an error instead";
    errors.refuse(retry.when_ok.as_ref(), message);
}

/// The options and the calls in the body that do or do not go with `transaction`.
pub(super) fn check_transaction(idempotent: &Idempotent, function: &Function, body: &Group, errors: &mut Errors) {
    fn refuse_unused<V>(option: Option<&Given<V>>, errors: &mut Errors) {
        let Some(Given { name, span, .. }) = option else { return };
        let message = format!(
            "with `transaction` the record commits or rolls back with the body's writes, in their database, so \
             `{name}` has no use: remove it"
        );
        errors.at(*span, message);
    }

    let call_of = |methods: &[&str]| find_method(body.stream(), idempotent.operation.as_ref()?, methods);
    let Some(Transaction { connection, pool }) = idempotent.transaction.as_deref() else {
        if let (Some(saga), None) = (call_of(&["saga"]), &idempotent.record_err) {
            let message =
                "a saga is undone after an error that `record_err` takes: add `record_err` to `#[idempotent]`";
            errors.at(saga, message);
        }
        return;
    };
    refuse_unused(idempotent.on_unknown.as_ref(), errors);
    refuse_unused(idempotent.lease.as_ref(), errors);
    refuse_unused(idempotent.rerun_within.as_ref(), errors);
    refuse_unused(idempotent.undo_after.as_ref(), errors);
    refuse_unused(idempotent.release_when.as_ref(), errors);
    refuse_unused(idempotent.keep_input.as_ref(), errors);
    refuse_unused(idempotent.effects.as_ref(), errors);
    refuse_unused(idempotent.report_error.as_ref(), errors);
    refuse_unused(idempotent.store.as_ref(), errors);
    let is_argument = function.arguments.iter().any(|argument| argument.ident == *connection);
    if pool.is_some() && is_argument {
        errors.at(connection.span(), format!("`{connection}` would hide the argument of that name: choose another"));
    } else if pool.is_none() && !is_argument {
        let message = format!(
            "this function has no argument `{connection}`: to begin on a pool, write `transaction({connection} = pool)`"
        );
        errors.at(connection.span(), message);
    }
    if let Some(step) = call_of(&STEPS_AND_SAGA) {
        let message =
            "a function with `transaction` commits as a whole, and has no steps: use `on_unknown = rerun` instead";
        errors.at(step, message);
    }
}

pub(super) fn check_long_operation(idempotent: &Idempotent, function: &Function, errors: &mut Errors) {
    if let Some(effects) = idempotent.effects.as_ref().filter(|_| idempotent.transaction.is_none()) {
        if word(effects).is_none_or(|value| value != "steps") {
            errors.at(effects.span, "`effects` can only be `steps`, which declares that every effect is inside a step");
        } else if idempotent.operation.is_none() {
            let message = "`effects = steps` needs steps: add `operation = op`, and put each effect in `op.step(..)`";
            errors.at(effects.span, message);
        }
    }
    if let (Some(OnUnknown::Refuse), None) = (idempotent.on_unknown.as_deref(), &idempotent.effects) {
        let message =
            "with `on_unknown = refuse` no recovery may start the body again: choose `rerun` or `reconcile(..)`";
        errors.refuse(idempotent.keep_input.as_ref(), message);
        let message = "with `on_unknown = refuse` the body cannot run again to undo its saga: add `effects = steps`, or \
                       choose `rerun` or `reconcile(..)`";
        errors.refuse(idempotent.undo_after.as_ref().filter(|_| idempotent.operation.is_some()), message);
    }
    if idempotent.operation.is_none() && idempotent.transaction.is_none() {
        let message = "`undo_after` bounds a saga: add `operation = op`, and put the steps in `op.saga(..)`";
        errors.refuse(idempotent.undo_after.as_ref(), message);
    }
    for argument in function.arguments.iter().filter(|argument| argument.borrows && idempotent.detach.is_some()) {
        let name = argument.name();
        let owned = if name == "self" { "write `self: Arc<Self>`" } else { "take it by value, or in an `Arc`" };
        let message = format!("with `detach` the body can outlive its caller, so it cannot borrow `{name}`: {owned}");
        errors.at(argument.ident.span(), message);
    }
}
