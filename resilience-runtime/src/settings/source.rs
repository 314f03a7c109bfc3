//! Where settings come from.

use super::layer::Layer;

/// Where a setting comes from. A later variant overrides an earlier one.
///
/// ```
/// use resilience::options::Source;
///
/// let registry = resilience::Registry::builder().retry("stock", |r| r.attempts(5)).build()?;
/// let stock = registry.retry("stock")?;
/// let settings = &registry.snapshot().policies[0].settings;
/// assert_eq!((settings[0].source, settings[1].source), (Source::Builder, Source::Default));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Source {
    /// Nothing sets it.
    Default,
    /// A function's attribute.
    Attribute,
    /// The registry's builder.
    Builder,
    /// A configuration file, or `Settings` from the application's own.
    File,
    /// An environment variable.
    Env,
}

/// Values that one place gives to a named policy.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub(crate) name: String,
    pub(crate) layer: Layer,
    pub(crate) source: Source,
    /// The file and line, or the variable.
    pub(crate) origin: Option<String>,
}
