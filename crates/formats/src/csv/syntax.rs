//! The rules of CSV, as a plain reader of one record.

use std::ops::Range;

use crate::Problem;
use crate::record::MAX_VALUE_LEN;

/// [`Syntax::record`] looks no further than this.
pub(crate) const MAX_REACH: usize = MAX_VALUE_LEN + 2;

/// How cells and rows are written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Syntax {
    pub(crate) delimiter: u8,
    /// The last byte of the usual line ending.
    pub(crate) newline: u8,
    pub(crate) quotes: bool,
    /// Spaces around cells are layout, as in `a, b, c`.
    pub(crate) padded: bool,
}

/// One record, as [`Syntax::record`] found it.
pub(crate) struct RecordExtent {
    pub(crate) fields: usize,
    /// Where the next one starts.
    pub(crate) next: usize,
}

impl Syntax {
    /// Reads the record at `start`, and shows the range of each cell to `cell`. An error comes with the
    /// offset of its cell and how far the search went.
    #[inline]
    pub(crate) fn record(
        &self,
        text: &[u8],
        start: usize,
        mut cell: impl FnMut(Range<usize>),
    ) -> Result<RecordExtent, (Problem, Range<usize>)> {
        let text = &text[..text.len().min(start + MAX_REACH)];
        let too_long = |end: usize| end - start > MAX_VALUE_LEN;
        let past_spaces = |at: usize| {
            at + text[at..].iter().take_while(|&&byte| byte == b' ' && byte != self.delimiter).count()
        };
        let ends_cell = |&byte: &u8| byte == self.delimiter || byte == b'\n' || byte == b'\r';
        let (mut at, mut fields) = (start, 0);
        loop {
            let cell_start = at;
            let opening = if self.padded { past_spaces(at) } else { at };
            if self.quotes && text.get(opening) == Some(&b'"') {
                at = opening;
                while text.get(at) == Some(&b'"') {
                    let Some(len) = memchr::memchr(b'"', &text[at + 1..]) else {
                        let is_endless = too_long(text.len()) && !text[opening..].contains(&self.newline);
                        let problem = if is_endless {
                            Problem::RecordTooLong(MAX_VALUE_LEN)
                        } else {
                            Problem::UnclosedQuote
                        };
                        return Err((problem, opening..text.len()));
                    };
                    at += len + 2;
                }
                at = past_spaces(at);
                if !text.get(at).is_none_or(ends_cell) {
                    return Err((Problem::TextAfterQuote, opening..at));
                }
            } else {
                at += text[at..].iter().position(ends_cell).unwrap_or(text.len() - at);
            }
            if too_long(at) {
                return Err((Problem::RecordTooLong(MAX_VALUE_LEN), start..start));
            }
            cell(cell_start..at);
            fields += 1;
            match text[at..] {
                [] => return Ok(RecordExtent { fields, next: at }),
                [b'\r', b'\n', ..] => return Ok(RecordExtent { fields, next: at + 2 }),
                [b'\r' | b'\n', ..] => return Ok(RecordExtent { fields, next: at + 1 }),
                _ => at += 1,
            }
        }
    }
}

/// Where the line after the one that holds `offset` starts.
pub(crate) fn next_line(text: &[u8], offset: usize) -> usize {
    match memchr::memchr2(b'\n', b'\r', &text[offset..]).map(|len| offset + len) {
        Some(end) => end + 1 + usize::from(text[end..].starts_with(b"\r\n")),
        None => text.len(),
    }
}

/// Without the spaces around it, no-break spaces and tabs included.
#[inline]
pub(crate) fn trim(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [0xc2, 0xa0, rest @ ..] = text {
        text = rest;
    }
    while let [rest @ .., b' ' | b'\t'] | [rest @ .., 0xc2, 0xa0] = text {
        text = rest;
    }
    text
}
