//! Nested tables in any serde format, read as kinds, names and options.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Found;
use super::option::{check_length, kind_named, set};
use crate::registry::any_policy::empty_layer;
use crate::settings::{Assignment, Source};
use crate::table::PolicyKind;

/// Takes any value, so that every mistake can be reported, and in our words. A key `K` may know its place.
pub(super) enum Node<K> {
    Table(Vec<(K, Self)>),
    Text(String),
    Other,
}

type Locate<'a, K> = &'a dyn Fn(&K) -> Option<String>;

impl<K: Borrow<str>> Node<K> {
    pub(super) fn read(&self, locate: Locate<'_, K>, found: &mut Found) {
        let Self::Table(kinds) = self else { return found.report(None, "the settings must be a table") };
        for (key, names) in kinds {
            match (kind_named(key.borrow()), names) {
                (Ok(kind), Self::Table(names)) => {
                    for (name, options) in names {
                        options.read_policy(kind, name, locate, found);
                    }
                }
                (Ok(kind), _) => found
                    .report(locate(key).as_deref(), &format!("write a table for each name, as in `[{kind}.payments]`")),
                (Err(problem), _) => found.report(locate(key).as_deref(), &problem),
            }
        }
    }

    fn read_policy(&self, kind: PolicyKind, key: &K, locate: Locate<'_, K>, found: &mut Found) {
        let (name, origin): (&str, _) = (key.borrow(), locate(key));
        if let Err(problem) = check_length(name) {
            return found.report(origin.as_deref(), &problem);
        }
        let Self::Table(options) = self else {
            let problem =
                format!("{name:?} stands outside a named policy: put it in a table such as `[{kind}.payments]`");
            return found.report(origin.as_deref(), &problem);
        };
        let mut layer = empty_layer(kind);
        let mut dotted = 0;
        for (key, value) in options {
            let option: &str = key.borrow();
            let is_option = layer.table.rows.iter().any(|row| row.name == option);
            let done = match value {
                Self::Table(inner) if !inner.is_empty() && !is_option => {
                    dotted += 1;
                    Err(format!("a name with a dot needs quotes: write `[{kind}.{:?}]`", format!("{name}.{option}")))
                }
                Self::Text(text) => set(&mut layer, name, option, Some(text)),
                _ => set(&mut layer, name, option, None),
            };
            if let Err(problem) = done {
                found.report(locate(key).as_deref(), &problem);
            }
        }
        // The first part of a dotted name is no name, and would be reported again as unused.
        if dotted == 0 || dotted < options.len() {
            found.assignments.push(Assignment { name: name.to_owned(), layer, source: Source::File, origin });
        }
    }
}

impl<'de, K: Deserialize<'de>> Deserialize<'de> for Node<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyNode(PhantomData))
    }
}

struct AnyNode<K>(PhantomData<K>);

macro_rules! as_text {
    ($($method:ident: $ty:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $ty) -> Result<Node<K>, E> {
            Ok(Node::Text(value.to_string()))
        }
    )*};
}

impl<'de, K: Deserialize<'de>> Visitor<'de> for AnyNode<K> {
    type Value = Node<K>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table, a number or a string")
    }

    as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    /// Keeps the point, so that a thousand written as `1.000` is never taken for a count of one.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node<K>, E> {
        Ok(Node::Text(format!("{value:?}")))
    }

    /// What YAML makes of a heading with nothing under it.
    fn visit_unit<E: de::Error>(self) -> Result<Node<K>, E> {
        Ok(Node::Table(Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Node<K>, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Node::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node<K>, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Table)
    }
}
