//! The rules that span options, attributes and the signature.

use proc_macro2::Group;
use syn::{Expr, Result};

use crate::attr::{Attribute, Attributes, ON_UNKNOWN_CHOICES, OnUnknown, PRIORITIES, Policy, Syntax};
use crate::diagnose::{Errors, list, suggest};
use crate::function::{Argument, Function, written_name};
use crate::literal::{literal, lowercase_word, ungrouped};
use crate::tokens::scan::{STEPS, find_method_call, mentions};

pub(crate) fn check(attributes: &Attributes, function: &Function, body: &Group) -> Result<()> {
    let mut errors = Errors::default();
    for (index, attribute) in attributes.0.iter().enumerate() {
        if attributes.0[..index].iter().any(|earlier| earlier.policy == attribute.policy) {
            let name = attribute.policy.name();
            errors.at(attribute.span, format!("this function has `#[{name}]` twice: put all its options in one"));
        }
        check_required(attribute, &mut errors);
        check_options(attribute, &mut errors);
        check_arguments(attribute, function, &mut errors);
    }
    for repeated in attributes.options().filter(|given| given.name == "map_err").skip(1) {
        errors.at(repeated.span, "`map_err` serves all of a function's attributes: give it to only one");
    }
    if let Some(idempotent) = attributes.get(Policy::Idempotent) {
        check_beside_idempotent(idempotent, attributes, &mut errors);
        check_transaction(idempotent, function, body, &mut errors);
        check_long_operation(idempotent, function, &mut errors);
    }
    if function.returns_impl_trait() && !attributes.fallback_takes_all() {
        let message = "this function must return a `Result`, because a policy can refuse or end the call: \
                       return `Result<impl .., E>`, or add a `#[fallback(..)]` that takes every failure";
        errors.on(&function.output_tokens, message);
    }
    errors.finish()
}

fn check_required(attribute: &Attribute, errors: &mut Errors) {
    let has_any = |names: &[&str]| names.iter().any(|name| attribute.has(name));
    let message = match attribute.policy {
        Policy::Timeout if !has_any(&["limit", "total"]) => {
            "`#[timeout]` needs a limit: write `#[timeout(\"2s\")]`".into()
        }
        Policy::Fallback if !has_any(&["answer", "last_good"]) => {
            "`#[fallback]` needs an answer: write `#[fallback(expr)]`, `#[fallback(|cause| expr)]` or \
             `#[fallback(last_good = \"10m\")]`"
                .into()
        }
        Policy::RateLimit if !attribute.has("rate") => "`#[rate_limit]` needs a rate: write `rate = \"100/s\"`".into(),
        Policy::Idempotent => {
            let required = [
                ("name", "`name = \"charge\"` names its records, and must outlive renames of the function".to_owned()),
                ("key", "`key = expr` is the caller's idempotency key".to_owned()),
                ("scope", "`scope = expr` is the authenticated caller; write `scope = ()` if there is none".to_owned()),
                (
                    "on_unknown",
                    format!(
                        "`on_unknown` is {ON_UNKNOWN_CHOICES}; if all effects are in one database, write `transaction(tx = pool)` instead"
                    ),
                ),
            ];
            let required = required.into_iter().take(if attribute.has("transaction") { 3 } else { 4 });
            let (names, hints): (Vec<_>, Vec<_>) = required.filter(|(name, _)| !attribute.has(name)).unzip();
            if names.is_empty() {
                return;
            }
            format!("`#[idempotent]` needs {}\n{}", list(&names, "and"), hints.join("\n"))
        }
        _ => return,
    };
    errors.at(attribute.span, message);
}

fn check_options(attribute: &Attribute, errors: &mut Errors) {
    let mut pointless = |name: &str, unless: bool, message: &str| {
        if let (Some(given), false) = (attribute.get(name), unless) {
            errors.at(given.span, message);
        }
    };
    let has = |name| attribute.has(name);
    let takes_errors = attribute.names("on").is_none_or(|on| on.iter().any(|kind| kind == "error"));
    pointless(
        "when",
        takes_errors,
        "`when` chooses among the body's errors, which `on` leaves out: add `error` to `on`",
    );
    pointless("retry_after_ok", has("when_ok"), "`retry_after_ok` reads an `Ok` that `when_ok` accepts: add `when_ok`");
    pointless("capacity", has("last_good"), "`capacity` caps the values that `last_good` keeps: add `last_good`");
    pointless("per_limit", has("per"), "`per_limit` caps the values of `per`: add `per = expr`");
    pointless(
        "slow_rate",
        has("slow_call") || has("name"),
        "no call is slow without `slow_call`: add `slow_call = \"2s\"`",
    );
    match attribute.policy {
        Policy::Fallback => pointless(
            "skip",
            has("last_good"),
            "`skip` is about the arguments that `last_good` goes by: add `last_good`",
        ),
        Policy::Idempotent => {
            pointless("skip", !has("fingerprint"), "`fingerprint` replaces all the arguments: remove `skip`");
        }
        Policy::Bulkhead => {
            pointless("max_wait", has("queue") || has("name"), "no call waits without a queue: add `queue = 50`");
        }
        _ => {}
    }
    if let Some(Expr::Closure(closure)) = attribute.expr("answer").map(ungrouped)
        && closure.inputs.len() != 1
    {
        errors.on(
            closure,
            "a fallback is an expression, or a closure of the cause alone: write `expr` or `|cause| expr`",
        );
    }
    for given in attribute.options.iter().filter(|given| given.syntax == Syntax::Hook && given.name != "answer") {
        if attribute.expr(given.name).and_then(literal).is_some() {
            errors.on(
                &given.tokens,
                format!("`{0}` takes a function or a closure, without quotes: write `{0} = |it| ..`", given.name),
            );
        }
    }
}

fn check_arguments(attribute: &Attribute, function: &Function, errors: &mut Errors) {
    let names: Vec<_> = function.arguments.iter().map(Argument::name).collect();
    for skipped in attribute.names("skip").unwrap_or_default() {
        let name = written_name(skipped);
        if !names.contains(&name) {
            errors.at(skipped.span(), format!("this function has no argument `{name}`: {}", suggest(&name, &names)));
        }
    }
    let is_skipped =
        |name: String| attribute.names("skip").unwrap_or_default().iter().any(|it| written_name(it) == name);
    for argument in function.arguments.iter().filter(|it| it.holds_borrow && attribute.has("last_good")) {
        if !is_skipped(argument.name()) {
            let message = format!(
                "`last_good` keeps a copy of `{}`, and cannot keep what that borrows: give it a type that owns its \
                 parts, such as `&[String]`, or name it in `skip(..)` if the result does not depend on it",
                argument.name()
            );
            errors.at(argument.ident.span(), message);
        }
    }
    for binding in attribute.names("operation").unwrap_or_default() {
        if names.contains(&written_name(binding)) {
            errors.at(binding.span(), format!("`{binding}` would hide the argument of that name: choose another"));
        }
    }
    for argument in function.arguments.iter().filter(|it| it.lends_itself && attribute.policy == Policy::Retry) {
        let name = argument.name();
        let message = format!("a retry would see what the attempt before did to `ref mut {name}`: write `mut {name}`");
        errors.at(argument.ident.span(), message);
    }
    if let Some(priority) = attribute.expr("priority") {
        let is_known =
            |word: &syn::Ident| PRIORITIES.iter().any(|known| word == known) || names.contains(&written_name(word));
        if literal(priority).is_some() || lowercase_word(priority).is_some_and(|word| !is_known(word)) {
            errors.on(
                priority,
                format!("`priority` takes {}, or an expression of type `Priority`", list(PRIORITIES, "or")),
            );
        }
    }
    for given in attribute.options.iter().filter(|given| matches!(given.syntax, Syntax::Setting(_) | Syntax::Name)) {
        if let Some(used) = function.arguments.iter().find(|argument| mentions(given.tokens.clone(), &argument.ident)) {
            let message = format!(
                "`{}` must be a constant, and `{}` is an argument: to set it at start-up, give the policy a `name` \
                 and use `Registry::builder()`",
                given.name,
                used.name()
            );
            errors.on(&given.tokens, message);
        }
    }
}

fn check_beside_idempotent(idempotent: &Attribute, attributes: &Attributes, errors: &mut Errors) {
    if let Some(fallback) = attributes.get(Policy::Fallback) {
        if let Some(last_good) = fallback.get("last_good") {
            let message = "`last_good` would answer with another operation's outcome: remove it beside `#[idempotent]`";
            errors.at(last_good.span, message);
        } else if !fallback.has("on") {
            let message = "beside `#[idempotent]` a fallback must list what it answers, because after a timeout or an \
                           error the effect may have happened: write `on = [circuit_open, overloaded]`";
            errors.at(fallback.span, message);
        }
    }
    let Some(retry) = attributes.get(Policy::Retry) else { return };
    if matches!(idempotent.on_unknown(), Some(OnUnknown::Refuse)) && !idempotent.has("release_when") {
        let message = "with `on_unknown = refuse` a failed body never starts again, so `#[retry]` cannot help: add \
                       `release_when` for errors that had no effect, choose `rerun` or `reconcile(..)`, or remove it";
        errors.at(retry.span, message);
    }
    if let Some(when_ok) = retry.get("when_ok") {
        let message = "`#[idempotent]` records every `Ok`, so a retry would only replay it: return an error instead";
        errors.at(when_ok.span, message);
    }
}

fn check_transaction(idempotent: &Attribute, function: &Function, body: &Group, errors: &mut Errors) {
    let Some(transaction) = idempotent.transaction() else { return };
    for name in ["on_unknown", "lease", "release_when", "keep_input", "store"] {
        if let Some(given) = idempotent.get(name) {
            let message = format!(
                "with `transaction` the record commits or rolls back with the body's writes, in their database, so \
                 `{name}` has no use: remove it"
            );
            errors.at(given.span, message);
        }
    }
    let connection = &transaction.connection;
    let is_argument = function.arguments.iter().any(|argument| argument.ident == *connection);
    if transaction.pool.is_some() && is_argument {
        errors.at(connection.span(), format!("`{connection}` would hide the argument of that name: choose another"));
    } else if transaction.pool.is_none() && !is_argument {
        let message = format!(
            "this function has no argument `{connection}`: to begin on a pool, write `transaction({connection} = pool)`"
        );
        errors.at(connection.span(), message);
    }
    for operation in idempotent.names("operation").unwrap_or_default() {
        if let Some(step) = find_method_call(body.stream(), operation, &STEPS) {
            errors.at(
                step,
                "a function with `transaction` commits as a whole, and has no steps: use `on_unknown = rerun` instead",
            );
        }
    }
}

fn check_long_operation(idempotent: &Attribute, function: &Function, errors: &mut Errors) {
    if let (Some(keep_input), Some(OnUnknown::Refuse)) = (idempotent.get("keep_input"), idempotent.on_unknown()) {
        let message =
            "with `on_unknown = refuse` no recovery may start the body again: choose `rerun` or `reconcile(..)`";
        errors.at(keep_input.span, message);
    }
    for argument in function.arguments.iter().filter(|argument| argument.borrows && idempotent.has("detach")) {
        let owned =
            if argument.name() == "self" { "write `self: Arc<Self>`" } else { "take it by value, or in an `Arc`" };
        errors.at(
            argument.ident.span(),
            format!(
                "with `detach` the body can outlive its caller, so it cannot borrow `{}`: {owned}",
                argument.name()
            ),
        );
    }
}
