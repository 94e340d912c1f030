//! What is wrong with a statement, and where.

use std::fmt::Display;

use sqlparser::tokenizer::{Location, Span};

/// What is wrong with a statement, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    kind: SqlErrorKind,
    message: String,
    at: Span,
}

/// The kinds of [`SqlError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlErrorKind {
    /// Its syntax, a name or a type is wrong.
    Invalid,
    /// It is SQL that keyfold does not have.
    Unsupported,
    /// It is past a limit.
    Limit,
}

impl SqlError {
    /// A mistake at a place, which may be empty.
    pub fn invalid(message: impl Display, at: Span) -> Self {
        Self { kind: SqlErrorKind::Invalid, message: message.to_string(), at }
    }

    /// The refusal of `feature`, such as "WITH RECURSIVE".
    pub fn unsupported(feature: impl Display, at: Span) -> Self {
        Self { kind: SqlErrorKind::Unsupported, message: format!("{feature} is not supported"), at }
    }

    /// The refusal of what is past a limit.
    pub fn limit(message: impl Display, at: Span) -> Self {
        Self { kind: SqlErrorKind::Limit, ..Self::invalid(message, at) }
    }

    /// Its kind.
    pub fn kind(&self) -> SqlErrorKind {
        self.kind
    }

    /// Its message, and beneath that the line of `text` that it is about, with a mark at the place.
    pub fn pointing_into(&self, text: &str) -> String {
        const SHOWN_BEFORE: usize = 50;
        const SHOWN: usize = 90;
        let message = String::from_iter(self.message.chars().map(harmless));
        let Location { line, column } = self.at.start;
        let Some(source) = line.checked_sub(1).and_then(|index| text.split('\n').nth(index as usize)) else {
            return message;
        };
        let before = (column.saturating_sub(1) as usize).min(source.chars().count());
        let skipped = before.saturating_sub(SHOWN_BEFORE);
        let mut rest = source.chars().skip(skipped).map(harmless);
        let start = if skipped > 0 { "…" } else { "" };
        let shown = String::from_iter(start.chars().chain(rest.by_ref().take(SHOWN)));
        let (shown, end) = (shown.trim_end(), if rest.next().is_some() { "…" } else { "" });
        let indent = " ".repeat(before - skipped + start.chars().count());
        let at = if message.ends_with('?') { " At" } else { ", at" };
        format!("{message}{at} line {line}, column {column}\n  {shown}{end}\n  {indent}^")
    }
}

/// Keeps a character from commanding a terminal, or from turning its line around.
fn harmless(letter: char) -> char {
    match letter {
        '\t' | '\n' | '\r' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if letter.is_control() => char::REPLACEMENT_CHARACTER,
        _ => letter,
    }
}

/// The start of something from a statement, for a message.
pub(super) fn brief(item: impl Display) -> String {
    const SHOWN: usize = 200;
    let text = item.to_string();
    text.char_indices().nth(SHOWN).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// The one of `names` that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST: usize = 200;
    let name = Some(name).filter(|name| name.len() <= LONGEST)?.to_lowercase();
    let is_near =
        |&(edits, other): &(usize, &str)| edits <= (name.chars().count().min(other.chars().count()) + 1) / 3;
    let names = names.into_iter().filter(|other| other.len() <= LONGEST);
    let distances = names.map(|other| (strsim::osa_distance(&name, &other.to_lowercase()), other));
    distances.filter(is_near).min().map(|(_, nearest)| nearest)
}
