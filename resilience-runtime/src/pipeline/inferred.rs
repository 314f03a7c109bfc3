//! How generic code finds classes when its user names no classifier.
//!
//! An attribute sees concrete types, so it can fall back to "no class". Generic code cannot ask whether a type lacks a
//! trait. So each way to read a type is an impl with its own `How`, and the compiler picks the one that applies. If none
//! does, or several do, the program does not compile. No class is ever missed in silence.

use std::ops::Deref;
use std::panic::RefUnwindSafe;

use super::classifier::Classifier;
use crate::error::{Class, Classify, Failure};

/// Reads the classes of errors that an attribute would. It is the default of plain types and a
/// [`Pipeline`](crate::Pipeline), as [`InferredOk`] is for `Ok` values.
///
/// It takes a [`Classify`](trait@Classify) type, an `anyhow::Error`, a boxed error, a string, a number or `()`. For any
/// other error, say `.errors(Unclassified)`.
///
/// ```
/// use resilience::{Inferred, InferredOk, Pipeline};
///
/// let pipeline: Pipeline<Inferred, InferredOk> = Pipeline::new();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Inferred;

/// Reads the classes of `Ok` values that an attribute would: those of an HTTP response, and none of plain data.
///
/// Plain data is whatever is [`RefUnwindSafe`], which leaves out types that hold a trait object or a cell. For those, say
/// `.values(Unclassified)`. Where the compiler asks for the type of `SayValuesByClass`, the value is plain data with
/// classes: say `.values(ByClass)`.
///
/// ```
/// use resilience::{ByClass, InferredOk, Pipeline};
///
/// let pipeline: Pipeline<ByClass, InferredOk> = Pipeline::new().errors(ByClass);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct InferredOk;

/// The type is [`Classify`].
pub struct Direct;
/// The type is read by an impl of [`IndirectClass`].
pub struct Indirect<How>(How);
/// The type reaches one that is [`Classify`] through so many pointers.
pub struct Pointers<const N: usize>;
/// The type has no classes.
pub struct Classless;

#[diagnostic::do_not_recommend]
impl<E: Classify> Classifier<E, Direct> for Inferred {
    fn class_of(&self, error: &E) -> Class {
        error.classify()
    }
}

#[diagnostic::do_not_recommend]
impl<E: IndirectClass<How>, How> Classifier<E, Indirect<How>> for Inferred {
    fn class_of(&self, error: &E) -> Class {
        error.indirect_class()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Classify> Classifier<T, Direct> for InferredOk {
    fn class_of(&self, value: &T) -> Class {
        value.classify()
    }
}

#[diagnostic::do_not_recommend]
impl<T: IndirectClass<Pointers<N>>, const N: usize> Classifier<T, Pointers<N>> for InferredOk {
    fn class_of(&self, value: &T) -> Class {
        value.indirect_class()
    }
}

/// Most values are users' own structs, which no list can name. This auto trait holds for those, and not for an HTTP
/// response, whose extensions are trait objects. A type that has both it and classes matches two impls, and is refused.
#[diagnostic::do_not_recommend]
impl<T: RefUnwindSafe> Classifier<T, Classless> for InferredOk {
    fn class_of(&self, _: &T) -> Class {
        Class::NONE
    }
}

/// A type that is not [`Classify`], and whose class is known all the same.
pub trait IndirectClass<How> {
    fn indirect_class(&self) -> Class {
        Class::NONE
    }
}

impl<E: Deref<Target: Classify>> IndirectClass<Pointers<1>> for E {
    fn indirect_class(&self) -> Class {
        (**self).classify()
    }
}

impl<E: Deref<Target: Deref<Target: Classify>>> IndirectClass<Pointers<2>> for E {
    fn indirect_class(&self) -> Class {
        (***self).classify()
    }
}

/// What one plain type gives to another around it.
impl<E: IndirectClass<How>, How> IndirectClass<Indirect<How>> for Failure<E> {
    fn indirect_class(&self) -> Class {
        match self {
            Self::Policy(error) => error.classify(),
            Self::Body(error) => error.indirect_class(),
        }
    }
}

/// Reads a [`Classify`](trait@Classify) type or a boxed error, and gives strings, integers and `()` no class. It is the
/// default of `PolicyLayer::new()`.
///
/// ```
/// use resilience::tower::{ByType, PolicyLayer};
///
/// let layer: PolicyLayer<ByType, ByType> = PolicyLayer::new();
/// ```
// A `Service` impl cannot leave `How` to inference as a method can, so this type's impls must not overlap. That leaves
// out `anyhow::Error`.
#[cfg(feature = "tower")]
#[derive(Clone, Copy, Debug)]
pub struct ByType;

#[cfg(feature = "tower")]
#[diagnostic::do_not_recommend]
impl<T: Classify> Classifier<T> for ByType {
    fn class_of(&self, value: &T) -> Class {
        value.classify()
    }
}

#[cfg(feature = "tower")]
#[diagnostic::do_not_recommend]
impl Classifier<Box<dyn std::error::Error + Send + Sync>> for ByType {
    fn class_of(&self, error: &Box<dyn std::error::Error + Send + Sync>) -> Class {
        error.classify()
    }
}

macro_rules! classless {
    ($($Type:ty),*) => {$(
        impl IndirectClass<Classless> for $Type {}

        #[cfg(feature = "tower")]
        #[diagnostic::do_not_recommend]
        impl Classifier<$Type> for ByType {
            fn class_of(&self, _: &$Type) -> Class {
                Class::NONE
            }
        }
    )*};
}

classless!((), bool, &str, String, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, tokio::time::error::Elapsed);
