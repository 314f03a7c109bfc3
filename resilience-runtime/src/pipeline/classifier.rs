//! The one way in which plain types, pipelines and layers read classes, and the classifiers that a user can name.

use std::fmt::Display;
use std::ops::Deref;

use crate::error::{Class, Classify};

/// Gives errors or `Ok` values their classes. [`ByClass`], [`ByCause`] and [`Unclassified`] do, and so does any
/// `Fn(&T) -> Class`. A `Fn(&T) -> bool` says which are transient: any other error is permanent, and any other `Ok` a
/// success.
///
/// Leave out `How`, which only [`Inferred`](crate::Inferred) and [`InferredOk`](crate::InferredOk) use.
///
/// ```
/// use resilience::{Class, Pipeline};
///
/// let pipeline = Pipeline::new().values(|stock: &u32| if *stock == 0 { Class::PERMANENT } else { Class::NONE });
/// ```
#[diagnostic::on_unimplemented(
    message = "the policies cannot tell which values of type `{T}` are failures that are worth another try",
    label = "needs the classes of `{T}`",
    note = "add `#[derive(resilience::Classify)]` to the type, or the bound `Classify` to a type parameter",
    note = "or take every error for transient with `.errors(resilience::Unclassified)`, and every `Ok` for a success \
            with `.values(resilience::Unclassified)`",
    note = "on a `PolicyLayer` those are `.when(..)` and `.when_ok(..)`, and an `anyhow::Error` needs `.when(ByCause)`",
    note = "an HTTP response has classes once the `http` or `reqwest` feature of `resilience` is on"
)]
pub trait Classifier<T, How = Named> {
    /// The class of `value`.
    fn class_of(&self, value: &T) -> Class;

    /// The class of `value` where it is an `Ok` value, and no error.
    fn class_of_ok(&self, value: &T) -> Class {
        self.class_of(value)
    }

    /// What the error `value` displays, for `report_error` and [`Error::last_failure`](crate::Error::last_failure).
    /// With `None` those name its type. See [`Displayed`].
    fn text_of(&self, _value: &T) -> Option<String> {
        None
    }
}

/// The `How` of a classifier that the user has named.
pub struct Named;

/// What a closure that is a classifier gives: a class, or whether the value is a transient failure.
pub trait Verdict {
    fn class(self, if_false: Class) -> Class;
}

impl Verdict for Class {
    fn class(self, _: Class) -> Class {
        self
    }
}

impl Verdict for bool {
    fn class(self, if_false: Class) -> Class {
        if self { Class::TRANSIENT } else { if_false }
    }
}

#[diagnostic::do_not_recommend]
impl<T, F: Fn(&T) -> V, V: Verdict> Classifier<T> for F {
    fn class_of(&self, value: &T) -> Class {
        self(value).class(Class::PERMANENT)
    }

    fn class_of_ok(&self, value: &T) -> Class {
        self(value).class(Class::NONE)
    }
}

/// Asks the value's own [`Classify`].
///
/// ```
/// let pipeline = resilience::Pipeline::new().errors(resilience::ByClass);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ByClass;

impl<T: Classify> Classifier<T> for ByClass {
    fn class_of(&self, value: &T) -> Class {
        value.classify()
    }
}

/// For an `anyhow::Error` or a boxed error: asks the first cause that has a class.
///
/// ```
/// let pipeline = resilience::Pipeline::new().errors(resilience::ByCause);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ByCause;

impl<T: Deref<Target: Classify>> Classifier<T> for ByCause {
    fn class_of(&self, value: &T) -> Class {
        (**value).classify()
    }
}

/// Gives nothing a class: every error is retried and counted, none is answered by `last_good`, and every `Ok` is a
/// success.
///
/// ```
/// use resilience::{Pipeline, Unclassified};
///
/// let pipeline = Pipeline::new().errors(Unclassified).values(Unclassified);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Unclassified;

impl<T> Classifier<T> for Unclassified {
    #[inline]
    fn class_of(&self, _: &T) -> Class {
        Class::NONE
    }
}

/// As the classifier inside it, and also reads each error's text.
///
/// ```
/// use resilience::{ByClass, Displayed, Pipeline};
///
/// let pipeline = Pipeline::new().errors(Displayed(ByClass));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Displayed<C>(pub C);

impl<T: Display, C: Classifier<T>> Classifier<T> for Displayed<C> {
    fn class_of(&self, value: &T) -> Class {
        self.0.class_of(value)
    }

    fn class_of_ok(&self, value: &T) -> Class {
        self.0.class_of_ok(value)
    }

    fn text_of(&self, value: &T) -> Option<String> {
        Some(format!("{value:#}"))
    }
}

/// `class`, or transient for an `error` with no class that a fallback's `when` accepts. Only `last_good` tells those apart.
pub fn class_or_outage<E>(class: Class, error: &E, when: Option<impl FnOnce(&E) -> bool>) -> Class {
    let is_outage = class.kind().is_none() && when.is_some_and(|when| when(error));
    if is_outage { class.or(Class::TRANSIENT) } else { class }
}

/// A hook that is not given, so that the class decides.
#[inline]
#[must_use]
pub fn no_hook<T, R>() -> Option<fn(&T) -> R> {
    None
}
