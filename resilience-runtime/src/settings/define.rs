//! Turns one table of options into a builder that is checked at compile time, and a struct of the values in force.

/// Each row is `name: type = default, |value| range check => "what the range is";`. Defaults and the
/// rules at the end can look at the options that are set, under the name that follows `given`.
macro_rules! options {
    (
        $(#[$doc:meta])*
        $kind:ident: $options:ident, $settings:ident, given $given:ident {
            $(
                $(#[$row_doc:meta])*
                $name:ident $(via $setter:ident)?: $ty:ty $(= $default:expr)?
                    $(, |$value:ident| $valid:expr => $range:literal)?;
            )*
        }
        $(unless $conflict:expr => $conflict_text:literal;)*
        $(needs $enough:expr => $needs_text:literal;)?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        #[must_use]
        pub struct $options {
            $($name: Option<$ty>,)*
        }

        impl $options {
            /// Sets no option.
            pub const fn new() -> Self {
                Self { $($name: None,)* }
            }

            $($crate::settings::setter! { $(#[$row_doc])* $name $(via $setter)?: $ty })*

            /// The first value that is out of range. Attributes call this at compile time.
            #[doc(hidden)]
            #[must_use]
            pub const fn out_of_range(&self) -> Option<&'static str> {
                $($(
                    if let Some($value) = self.$name {
                        let valid = $valid;
                        if !valid {
                            return Some(concat!("`", stringify!($name), "` must be ", $range));
                        }
                    }
                )?)*
                None
            }

            /// Values that cannot hold together. Attributes call this at compile time.
            #[doc(hidden)]
            #[must_use]
            #[allow(unused_variables, reason = "most tables have no such rule")]
            pub const fn conflict(&self) -> Option<&'static str> {
                let $given = self;
                $(
                    if $conflict {
                        return Some($conflict_text);
                    }
                )*
                None
            }

            fn problems(self, whole: bool) -> Vec<&'static str> {
                let $given = self;
                let mut problems = vec![$given.conflict().filter(|_| whole)];
                $(
                    let mut alone = Self::new();
                    alone.$name = $given.$name;
                    problems.push(alone.out_of_range());
                )*
                $(problems.push((whole && !$enough).then_some($needs_text));)?
                problems.into_iter().flatten().collect()
            }
        }

        /// The values in force.
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct $settings {
            $(pub(crate) $name: $crate::settings::field_type!($ty $(, $default)?),)*
        }

        const _: () = {
            use $crate::settings::{Declared, Layer, Options, Row, Table, Typed};

            static TABLE: Table = Table {
                kind: $crate::table::PolicyKind::$kind,
                rows: &[$(Row {
                    name: stringify!($name),
                    #[cfg(feature = "config")]
                    read: |text| <$ty as $crate::settings::text::FromText>::from_text(text).map(Typed::into_value),
                },)*],
                problems: |layer, whole| $options::from_layer(layer).problems(whole),
                with_defaults: |layer| {
                    let settings = $options::from_layer(layer).settings();
                    $options { $($name: settings.$name.into(),)* }.layer()
                },
            };

            impl Declared for $options {
                fn layer(&self) -> Layer {
                    Layer { table: &TABLE, values: vec![$(self.$name.map(Typed::into_value),)*] }
                }
            }

            impl Options for $options {
                type Settings = $settings;

                fn from_layer(layer: &Layer) -> Self {
                    let mut values = layer.values.iter();
                    Self { $($name: values.next().and_then(|value| Typed::from_value((*value)?)),)* }
                }

                fn settings(self) -> $settings {
                    let $given = self;
                    $settings { $($name: $given.$name$(.unwrap_or($default))?,)* }
                }
            }
        };
    };
}

/// An option with a default always has a value.
macro_rules! field_type {
    ($ty:ty) => { Option<$ty> };
    ($ty:ty, $default:expr) => { $ty };
}

/// `via` names a hidden `const` setter, beside a public one that converts its argument.
macro_rules! setter {
    ($(#[$doc:meta])* $name:ident: $ty:ty) => {
        $(#[$doc])*
        pub const fn $name(mut self, value: $ty) -> Self {
            self.$name = Some(value);
            self
        }
    };
    ($(#[$doc:meta])* $name:ident via $setter:ident: $ty:ty) => {
        $(#[$doc])*
        pub fn $name(self, value: impl Into<$ty>) -> Self {
            self.$setter(value.into())
        }

        #[doc(hidden)]
        pub const fn $setter(mut self, value: $ty) -> Self {
            self.$name = Some(value);
            self
        }
    };
}

pub(crate) use {field_type, options, setter};
