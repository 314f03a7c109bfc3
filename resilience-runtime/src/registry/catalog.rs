//! What all the annotated functions in the program say about each name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::any_policy::{empty_layer, shares_name};
use super::site::{CallSite, Declaration};
use crate::settings::Layer;
use crate::table::PolicyKind;

/// A site, as registered at link time.
pub struct Registered(pub &'static CallSite);

inventory::collect!(Registered);

/// An attribute that has a name, and its function.
pub(super) type Mention = (&'static CallSite, &'static Declaration);

/// Includes functions that are never called, and in a test binary those of every test.
pub(super) static CATALOG: LazyLock<BTreeMap<(PolicyKind, &str), Vec<Mention>>> = LazyLock::new(|| {
    let mut sites: Vec<_> = inventory::iter::<Registered>().map(|registered| registered.0).collect();
    sites.sort_by_cached_key(|site| site.function());
    let mut catalog = BTreeMap::<_, Vec<_>>::new();
    for site in sites {
        for declaration in site.declarations {
            if let Some(name) = declaration.name {
                catalog.entry((declaration.options.layer().kind(), name)).or_default().push((site, declaration));
            }
        }
    }
    catalog
});

pub(super) fn mentions(kind: PolicyKind, name: &str) -> &[Mention] {
    CATALOG.get(&(kind, name)).map_or(&[], Vec::as_slice)
}

/// The attributes that give one name to a policy, without those that conflict with an earlier one.
#[derive(Debug)]
pub(super) struct MergedDeclarations {
    pub(super) layer: Layer,
    first: Option<Mention>,
    /// The first function to give each distinct set of options.
    distinct: Vec<(&'static CallSite, Layer)>,
}

impl MergedDeclarations {
    /// Of no attribute.
    pub(super) fn empty(kind: PolicyKind) -> Self {
        Self { layer: empty_layer(kind), first: None, distinct: Vec::new() }
    }

    /// Of all the program's functions, with a sentence for each that had to be left out.
    pub(super) fn of_program(kind: PolicyKind, name: &str) -> (Self, Vec<String>) {
        let mut merged = Self::empty(kind);
        let conflicts = mentions(kind, name).iter().filter_map(|mention| merged.join(name, *mention).err()).collect();
        (merged, conflicts)
    }

    /// Options that would do nothing, each with what the attributes lack for it.
    pub(super) fn options_without_code(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let lacks_last_good = self.layer.kind() == PolicyKind::Fallback && !self.layer.sets("last_good");
        let lacks = [
            self.first.filter(|(_, declaration)| !declaration.per).map(|_| ("per_limit", "per")),
            self.first.filter(|_| lacks_last_good).map(|_| ("last_good", "last_good")),
            self.first.filter(|_| lacks_last_good).map(|_| ("capacity", "last_good")),
        ];
        lacks.into_iter().flatten()
    }

    /// Whether its `per` values are only `Hash`. A middleware, which is named as its policies are, has hosts for keys.
    pub(super) fn has_local_values(&self) -> bool {
        self.first.is_some_and(|(site, it)| it.per && !has_keys(it) && Some(site.function()) != it.name)
    }

    pub(super) fn join(&mut self, name: &str, (site, declaration): Mention) -> Result<(), String> {
        let (kind, layer) = (self.layer.kind(), declaration.options.layer());
        let both = |other: &CallSite| format!("{kind} `{name}`: `{}` and `{}`", other.function(), site.function());
        let (first, first_declaration) = *self.first.get_or_insert((site, declaration));
        if !shares_name(kind) && !std::ptr::eq(site, first) {
            return Err(format!("{} both have this name, and would replay each other's records", both(first)));
        }
        if declaration.per != first_declaration.per {
            return Err(format!("{} disagree: only one has `per`", both(first)));
        }
        if declaration.per && has_keys(declaration) != has_keys(first_declaration) {
            return Err(format!("{} disagree: they have `per`, and only one has `shared`", both(first)));
        }
        for (other, theirs) in &self.distinct {
            let differences = theirs.disagreements(&layer);
            if !differences.is_empty() {
                return Err(format!("{} disagree: {}", both(other), differences.join("; ")));
            }
        }
        if self.distinct.iter().all(|(_, theirs)| theirs.values != layer.values) {
            self.layer.overlay(&layer);
            self.distinct.push((site, layer));
        }
        Ok(())
    }
}

/// An attribute that has `shared` reads its `per` value as a `Key`.
fn has_keys(declaration: &Declaration) -> bool {
    declaration.options.layer().sets("shared")
}
