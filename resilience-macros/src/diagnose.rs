//! Collects errors, so that a user sees all of them at once, and words their remedies.

use proc_macro2::Span;
use quote::ToTokens;
use syn::{Error, Result};

#[derive(Default)]
pub(crate) struct Errors(Option<Error>);

impl Errors {
    fn push(&mut self, error: Error) {
        match &mut self.0 {
            Some(first) => first.combine(error),
            None => self.0 = Some(error),
        }
    }

    pub(crate) fn at(&mut self, span: Span, message: impl std::fmt::Display) {
        self.push(Error::new(span, message));
    }

    pub(crate) fn on(&mut self, tokens: impl ToTokens, message: impl std::fmt::Display) {
        self.push(Error::new_spanned(tokens, message));
    }

    pub(crate) fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}

/// The nearest of `choices` if one is near, and otherwise all of them.
pub(crate) fn suggest(written: &str, choices: &[impl AsRef<str>]) -> String {
    match nearest(written, choices) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None if choices.is_empty() => "there is none to choose from".to_owned(),
        None => format!("write {}", list(choices, "or")),
    }
}

fn nearest<'a>(written: &str, choices: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let written = written.to_lowercase();
    let closeness = |choice: &str| {
        let contained = written.len().min(choice.len()) > 3 && (written.contains(choice) || choice.contains(&written));
        strsim::normalized_damerau_levenshtein(&written, choice).max(if contained { 0.6 } else { 0.0 })
    };
    let scored = choices.iter().map(|choice| (choice.as_ref(), closeness(choice.as_ref())));
    scored.filter(|(_, score)| *score >= 0.6).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(choice, _)| choice)
}

/// "`a`, `b` or `c`".
pub(crate) fn list(items: &[impl AsRef<str>], conjunction: &str) -> String {
    let quoted: Vec<_> = items.iter().map(|item| format!("`{}`", item.as_ref())).collect();
    match quoted.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} {conjunction} {last}", others.join(", ")),
        None => String::new(),
    }
}
