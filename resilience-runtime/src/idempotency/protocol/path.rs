//! Keeps an attempt on the path of the attempts before it, so that a renamed step cannot repeat an effect.
//!
//! A step that the record does not know is new. It starts once the attempt has reached every step that the record has.
//! Before that it could be one of those under another name, or the other branch of an `if`. So it starts earlier only
//! where the code shows that it is neither: see `Journal::is_only_reordered`.

use super::cause::UnknownCause;
use super::code::{StepSite, site_id};
use super::journal::{Journal, MAX_LABEL_BYTES, Position, STEPS_CHANGED};
use super::record::{Coverage, MAX_STEPS, Patch};
use crate::error::{ErrorKind, Reason};

impl Journal {
    /// A person's word that no new step repeats one that the record has.
    pub(crate) fn make_steps_optional(&mut self) {
        self.open.progress.path.optional = self.known_steps().cloned().collect();
    }

    /// Takes the step `label` into the path, unless it is new and must wait for the attempt to catch up.
    pub(crate) fn extend_path(&mut self, label: &str, site: StepSite) -> bool {
        let site = site.map(site_id);
        self.position.call_sites.extend(site);
        if self.position.is_reconciling {
            let optional = &mut self.open.progress.path.optional;
            optional.extend((optional.len() < MAX_STEPS).then(|| label.to_owned()));
            return true;
        } else if self.result_of(label).is_some() {
            return true;
        }
        let was_tried = self.open.progress.path.tried.contains(label);
        if self.position.unreached.is_empty() {
            self.start_path_anew();
        } else if was_tried || self.open.progress.in_doubt.contains_key(label) {
            return true;
        } else if !self.is_only_reordered(label, site) {
            return false;
        }
        let (path, code) = (&mut self.open.progress.path, self.code);
        if path.code.replace(code.version()) != Some(code.version()) {
            path.call_sites.clear();
            // This step may be one that the other code tried, under a new label.
            path.tried.retain(|label| self.labels_used.contains(label) || code.has_literal(label));
        }
        path.call_sites.extend(&self.position.call_sites);
        true
    }

    /// This attempt has caught up, so what only other attempts tried is no longer on the path.
    fn start_path_anew(&mut self) {
        let (steps, asked) = (self.known_steps().count(), &self.position.patches_asked);
        let path = &mut self.open.progress.path;
        path.call_sites.clear();
        path.tried.retain(|label| self.labels_used.contains(label));
        // The old code is passing a patch under which the new code has run no step.
        path.patches.retain(|label, patch| asked.contains(label) || !matches!(*patch, Patch::New(at) if at >= steps));
    }

    /// Whether the new step `label` can stand for none of those that are unreached.
    fn is_only_reordered(&mut self, label: &str, site: Option<u64>) -> bool {
        let (path, code) = (&self.open.progress.path, self.code);
        let Position { unreached, is_in_loop, .. } = &mut self.position;
        let is_same_code = path.code == Some(code.version());
        *is_in_loop |= is_same_code && site.is_some_and(|site| path.call_sites.contains(&site));
        *is_in_loop
            || code.patterns_of(label).any(|new| {
                let always_runs = !new.is_conditional;
                if always_runs && unreached.iter().all(|old| code.has_literal(old)) {
                    true
                } else if is_same_code {
                    new.repeats || (always_runs && !unreached.iter().any(|old| new.matches(old)))
                } else {
                    // A record of an earlier format does not name its code, so only the labels' text can tell.
                    let fits = |old: &String| code.patterns_of(old).any(|it| it.has_text() && it.repeats);
                    path.code.is_none() && new.repeats && unreached.iter().all(|old| code.has_literal(old) || fits(old))
                }
            })
    }

    /// Whether the body names `label`, and is the one that ran the record's steps.
    pub(crate) fn is_in_unchanged_body(&self, label: &str) -> bool {
        let code = self.code;
        self.open.progress.path.code == Some(code.version()) && code.patterns_of(label).next().is_some()
    }

    /// Refuses the new step `label`, and all after it.
    pub(crate) fn refuse_new_step(&mut self, label: &str) -> UnknownCause {
        let (code, Position { unreached, change, .. }) = (self.code, &mut self.position);
        let missing = unreached.iter().find(|old| code.patterns_of(old).next().is_none()).or(unreached.first());
        self.refusal = Some((ErrorKind::OutcomeUnknown, STEPS_CHANGED));
        let cause = UnknownCause::StepsChanged { missing: missing.cloned().unwrap_or_default(), new: label.to_owned() };
        change.get_or_insert(cause).clone()
    }

    /// What `patched` has answered for `label`, if it was asked before.
    pub(crate) fn ask_patch(&mut self, label: &str) -> Result<Option<bool>, Reason> {
        let patches = &self.open.progress.path.patches;
        if label.len() > MAX_LABEL_BYTES {
            return Err(&"the label of `patched` must be at most 255 bytes long");
        } else if patches.len() >= MAX_STEPS && !patches.contains_key(label) {
            return Err(&"an operation can have at most 256 labels of `patched`");
        }
        self.position.patches_asked.insert(label.to_owned());
        Ok(patches.get(label).map(|patch| *patch != Patch::Old))
    }

    /// Whether an earlier attempt may have got further than this one is.
    pub(crate) fn was_passed(&self) -> bool {
        let progress = &self.open.progress;
        let mut began = self.known_steps().chain(&progress.path.tried).map(String::as_str).chain(self.started());
        self.open.is_undoing()
            // An attempt of format 1 may have begun any step.
            || progress.coverage == Coverage::Nothing
            || began.any(|label| !self.labels_used.contains(label) && !progress.path.optional.contains(label))
    }

    /// Answers `patched` for good. The answer goes with the next write.
    pub(crate) fn decide_patch(&mut self, label: &str) -> bool {
        let patch = if self.was_passed() { Patch::Old } else { Patch::New(self.known_steps().count()) };
        *self.open.progress.path.patches.entry(label.to_owned()).or_insert(patch) != Patch::Old
    }
}
