//! Reads a TOML file of bounded size and depth, and gives each problem its line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::{Deserialize, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::Found;
use super::tree::Node;

const MAX_BYTES: u64 = 16 << 20;

/// Two are enough for any setting. The parser allows 80, each with a key of 80 parts, which overflows the stack.
const MAX_BRACKETS: usize = 4;

pub(super) fn read(path: &Path, found: &mut Found) {
    let file = path.display().to_string();
    let text = match text_of(path) {
        Ok(text) => text,
        Err(error) => return found.report(Some(&file), &format!("cannot be read: {error}")),
    };
    if text.is_empty() {
        found.empty_files.push(file.clone());
    }
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let line_of = |offset| line_ends.partition_point(|end| *end < offset);
    let at = |offset| format!("{file}:{}", line_of(offset) + 1);
    if let Some(offset) = too_deep_at(&text) {
        let problem = format!("more than {MAX_BRACKETS} brackets are open: nest less, or close an earlier one");
        return found.report(Some(&at(offset)), &problem);
    }
    match DeTable::parse(&text) {
        Ok(table) => tree_of(table.into_inner()).read(&|key| Some(at(key.span().start)), found),
        Err(error) => {
            let offset = error.span().map_or(0, |span| span.start);
            // Escaped, because the cause can be a character that an editor does not show.
            let line: String = text.lines().nth(line_of(offset)).unwrap_or_default().chars().take(80).collect();
            found.report(Some(&at(offset)), &format!("{line:?} is not valid TOML: {}", error.message()));
        }
    }
}

fn too_deep_at(text: &str) -> Option<usize> {
    let mut closers = Vec::new();
    let too_deep = toml_parser::Source::new(text).lex().find(|token| {
        match token.kind() {
            TokenKind::LeftCurlyBracket => closers.push(TokenKind::RightCurlyBracket),
            TokenKind::LeftSquareBracket => closers.push(TokenKind::RightSquareBracket),
            kind => drop(closers.pop_if(|closer| *closer == kind)),
        }
        closers.len() > MAX_BRACKETS
    });
    too_deep.map(|token| token.span().start())
}

/// Tables are walked here, because serde shows a date or a time as a table whose key has no place.
fn tree_of(table: DeTable<'_>) -> Node<Spanned<String>> {
    let entries = table.into_iter().map(|(key, value)| {
        let span = value.span();
        let node = match value.into_inner() {
            DeValue::Table(table) => tree_of(table),
            value => Node::deserialize(Spanned::new(span, value).into_deserializer()).unwrap_or(Node::Other),
        };
        (Spanned::new(key.span(), key.into_inner().into_owned()), node)
    });
    Node::Table(entries.collect())
}

/// A byte that is not UTF-8 does no harm in a comment, and anywhere else makes an error of its own.
fn text_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
