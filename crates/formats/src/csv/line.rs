//! Spells the cells of a line of CSV.

use std::borrow::Cow;
use std::io;

use keyfold_rows::Raw;
use keyfold_wire::Number;

use super::cell::{GUARD, is_formula, is_guardable};
use super::number::Form;
use crate::FieldType;

/// The text of a string, or the JSON of anything else.
pub(super) fn cell_text(cell: Raw<'_>) -> Cow<'_, [u8]> {
    cell.text_bytes().unwrap_or(cell.as_bytes().into())
}

/// One line of CSV that is safe to open in a spreadsheet, for output whose columns are known beforehand.
///
/// ```
/// let mut line = keyfold_formats::CsvLine::default();
/// ["=1+1", "-5", "a,b"].iter().for_each(|cell| line.untyped(cell.as_bytes()));
/// line.emit(&mut |line| Ok(assert_eq!(line, br#"'=1+1,-5,"a,b""#)))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct CsvLine(Vec<u8>);

impl CsvLine {
    /// Adds the value of a field. Null is an empty cell.
    pub fn field(&mut self, cell: Raw<'_>) {
        match FieldType::of(cell) {
            Some(FieldType::Number) => self.bare(cell.as_bytes()),
            _ if cell.is_null() => self.bare(b""),
            _ => self.text(&cell_text(cell), false),
        }
    }

    pub(super) fn bare(&mut self, cell: &[u8]) {
        self.0.extend_from_slice(cell);
        self.0.push(b',');
    }

    /// Adds a key or a plain value, which is a number if it looks like one.
    pub fn untyped(&mut self, bytes: &[u8]) {
        if Number::parse_bytes(bytes).is_some() { self.bare(bytes) } else { self.text(bytes, false) }
    }

    pub(super) fn text(&mut self, text: &[u8], guards_numbers: bool) {
        let is_guarded = is_formula(text)
            || (text.first() == Some(&GUARD) && is_guardable(text))
            || (guards_numbers && Form::of(text).is_number());
        // Other delimiters are quoted too, so that no reader guesses one of them.
        let is_quoted = matches!(text, [] | [b' ' | b'{' | b'[', ..] | [.., b' '])
            // At the start of a file, a bare one would be taken for a byte-order mark.
            || text.starts_with("\u{feff}".as_bytes())
            || text.iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t' | b'|'));
        if !is_quoted && !is_guarded {
            return self.bare(text);
        }
        self.0.extend(is_quoted.then_some(b'"'));
        self.0.extend(is_guarded.then_some(GUARD));
        for piece in text.split_inclusive(|&byte| byte == b'"') {
            self.0.extend_from_slice(piece);
            self.0.extend(piece.last().filter(|&&last| last == b'"'));
        }
        self.0.extend(is_quoted.then_some(b'"'));
        self.0.push(b',');
    }

    /// Gives `emit` the line, without its end, and starts the next.
    pub fn emit(&mut self, emit: &mut impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        self.0.pop();
        // Readers pass over a line that is empty.
        let emitted = emit(if self.0.is_empty() { b"\"\"" } else { &self.0 });
        self.0.clear();
        emitted
    }
}
