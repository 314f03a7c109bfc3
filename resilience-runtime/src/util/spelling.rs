//! Suggestions for a misspelt word, by Damerau-Levenshtein distance.

/// The choice that `written` is most likely a slip for.
pub(crate) fn nearest<'a>(written: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let scored =
        choices.map(|choice| (strsim::normalized_damerau_levenshtein(&written, &choice.to_lowercase()), choice));
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}
