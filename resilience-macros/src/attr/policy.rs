//! The types that the table's rows make: `Policy`, and a struct of each attribute's options.

use proc_macro2::{Ident, Span};

use super::setting::Unit;
use super::value::{self, Syntax, Value};
use super::{Attributes, Given, policies};

/// An option's name and syntax.
type Spelling = (&'static str, Syntax);

/// What the table says of a policy.
pub(crate) struct Row {
    pub(crate) name: &'static str,
    /// Its type in the runtime's `options`.
    pub(crate) options_type: &'static str,
    /// Whether its first option can be given first without a name.
    unnamed_first: bool,
    /// Whether it takes `per` and `per_limit`, for an instance for each value of an expression.
    takes_per: bool,
    /// The kinds of error that it can end a call with. Any call can time out.
    pub(super) raises: &'static [&'static str],
    /// The remedy for a value that stands where an option belongs.
    pub(super) usage: &'static str,
    options: &'static [Spelling],
}

/// A struct with a field for each option, and the options' spellings.
macro_rules! options {
    ($(#[$doc:meta])* $Options:ident { $($option:ident: $Syntax:ident $(($Unit:ident))?),* $(,)? }) => {
        $(#[$doc])*
        #[allow(dead_code, reason = "most settings only go to the runtime, and no rule names them")]
        #[allow(clippy::struct_field_names, reason = "they are the options' names")]
        pub(crate) struct $Options {
            /// The attribute's name.
            pub(crate) span: Span,
            $(pub(crate) $option: Option<Given<value::$Syntax>>,)*
        }

        impl $Options {
            const SPELLINGS: &[Spelling] = &[$((unescaped(stringify!($option)), Syntax::$Syntax $((Unit::$Unit))?)),*];

            pub(super) fn new(span: Span, given: &[Given]) -> Self {
                $(let $option = given.iter().find_map(|given| match &given.value {
                    Value::$Syntax(value) if given.name == unescaped(stringify!($option)) => Some(given.with(value)),
                    _ => None,
                });)*
                Self { span, $($option),* }
            }
        }
    };
}

/// A field for an option that is a keyword ends in `_`, because `r#crate` is not allowed.
const fn unescaped(field: &str) -> &str {
    if let [name @ .., b'_'] = field.as_bytes() { field.split_at(name.len()).0 } else { field }
}

options! {
    /// The options that mean the same in every attribute. Only a row with `takes_per` has the first two.
    Common { per: Input, per_limit: Setting(Count), name: Name, map_err: Hook, crate_: Path }
}

macro_rules! policy_types {
    ($($name:ident => $Policy:ident {
        options_type: $options_type:ident, unnamed_first: $unnamed_first:literal, takes_per: $takes_per:literal,
        raises: [$($kind:ident),*], usage: $usage:literal, options: $options:tt
    })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Policy { $($Policy),* }

        impl Policy {
            pub(crate) const ALL: &[Self] = &[$(Self::$Policy),*];

            pub(crate) fn row(self) -> Row {
                match self {
                    $(Self::$Policy => Row {
                        name: stringify!($name), options_type: stringify!($options_type),
                        unnamed_first: $unnamed_first, takes_per: $takes_per,
                        raises: &[$(stringify!($kind)),*], usage: $usage, options: $Policy::SPELLINGS,
                    },)*
                }
            }
        }

        $(options!($Policy $options);)*

        /// The options of an attribute's own row.
        pub(crate) enum Options { $($Policy(Box<$Policy>)),* }

        impl Options {
            pub(super) fn new(policy: Policy, span: Span, given: &[Given]) -> Self {
                match policy { $(Policy::$Policy => Self::$Policy(Box::new($Policy::new(span, given))),)* }
            }
        }

        #[allow(dead_code, reason = "a policy with only settings has no code that asks for it")]
        impl Attributes {
            $(pub(crate) fn $name(&self) -> Option<&$Policy> {
                self.0.iter().find_map(|it| if let Options::$Policy(own) = &it.options { Some(&**own) } else { None })
            })*
        }
    };
}
policies!(policy_types);

impl Policy {
    /// Its variant of the runtime's `PolicyKind`.
    pub(crate) fn kind(self) -> Ident {
        Ident::new(&format!("{self:?}"), Span::mixed_site())
    }

    /// The option that comes first and needs no name.
    pub(super) fn unnamed(self) -> Option<Spelling> {
        self.row().options.first().copied().filter(|_| self.row().unnamed_first)
    }

    /// The options that can be given by name, in the order in which messages list them.
    pub(crate) fn options(self) -> impl Iterator<Item = Spelling> {
        let Row { options, takes_per, .. } = self.row();
        let common = Common::SPELLINGS.iter().skip(if takes_per { 0 } else { 2 });
        options.iter().chain(common).copied().filter(|(_, syntax)| *syntax != Syntax::Answer)
    }
}

/// What an `on = [..]` list can hold: the body's error and the commonest kinds, then all else that a policy raises.
pub(super) fn error_kinds() -> Vec<&'static str> {
    let mut kinds = vec!["error", "timeout", "circuit_open", "overloaded", "rate_limited"];
    for kind in Policy::ALL.iter().flat_map(|policy| policy.row().raises) {
        if !kinds.contains(kind) {
            kinds.push(kind);
        }
    }
    kinds
}
