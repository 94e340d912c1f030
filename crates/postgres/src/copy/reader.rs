//! Splits the data of COPY FROM into cells.

use std::borrow::Cow;

use bytes::Buf;
use keyfold_rows::SqlType;

use super::options::{BINARY_HEADER, CopyFormat, CopyOptions, Header};
use crate::error::{PgError, PgResult};
use crate::values::{oid_of, take_field, text_of};
use crate::words::unescaped;

const SIGNATURE_LEN: usize = 11;
/// A cell takes far more memory than its text may.
const MOST_CELLS: usize = 32 << 10;

type Cells<'a> = Vec<Option<Cow<'a, str>>>;

/// Reads rows from data that comes in pieces, which may end anywhere.
#[derive(Debug)]
pub struct CopyReader {
    options: CopyOptions,
    names: Vec<String>,
    types: Vec<SqlType>,
    /// How many rows have been read, a header included.
    lines: u64,
    /// Those of the rows that were last given.
    numbers: Vec<u64>,
    has_begun: bool,
    has_ended: bool,
}

impl CopyReader {
    /// For rows of columns with these `names` and `types`.
    pub fn new(options: CopyOptions, names: Vec<String>, types: Vec<SqlType>) -> Self {
        Self { options, names, types, lines: 0, numbers: Vec::new(), has_begun: false, has_ended: false }
    }

    /// The types of its columns.
    pub fn types(&self) -> &[SqlType] {
        &self.types
    }

    /// The place in the data of each row that it has last given, from 1.
    pub fn numbers(&self) -> &[u64] {
        &self.numbers
    }

    /// Takes some whole rows from the front of `data`, and gives their cells as text, one row after another. Once it gives
    /// none, what is left must be given again with more, unless it `is_last`.
    pub fn read<'a>(&mut self, data: &mut &'a [u8], is_last: bool) -> PgResult<Cells<'a>> {
        let mut cells = Cells::new();
        self.numbers.clear();
        while !data.is_empty() && !self.has_ended && cells.len() < MOST_CELLS {
            let (mut rest, start) = (*data, cells.len());
            let outcome = match self.options.format {
                CopyFormat::Binary => self.binary_row(&mut rest, &mut cells),
                _ => self.line(&mut rest, is_last, &mut cells),
            };
            match outcome.map_err(|error| self.in_line(error))? {
                Some(()) => {
                    (*data, self.has_begun) = (rest, true);
                    self.numbers.extend((cells.len() > start).then_some(self.lines));
                }
                None if is_last => {
                    return Err(self.in_line(malformed("the data ends inside a row or inside quotes")));
                }
                None => {
                    cells.truncate(start);
                    break;
                }
            }
        }
        if self.has_ended && !std::mem::take(data).trim_ascii().is_empty() {
            return Err(self.in_line(malformed("there is data after the mark that ends it")));
        }
        Ok(cells)
    }

    fn in_line(&self, error: PgError) -> PgError {
        PgError::new(error.code, format_args!("{}, in row {} of the data", error.message, self.lines + 1))
    }

    fn check_width(&self, found: usize) -> PgResult<()> {
        match self.types.len() {
            wanted if wanted == found => Ok(()),
            wanted => Err(malformed(&format!("expected {wanted} cells, found {found}"))),
        }
    }

    /// `None` if `data` ends before the row does.
    fn binary_row<'a>(&mut self, data: &mut &'a [u8], cells: &mut Cells<'a>) -> PgResult<Option<()>> {
        if !self.has_begun {
            let Some(fixed) = data.split_off(..BINARY_HEADER.len() - 4) else { return Ok(None) };
            if fixed[..SIGNATURE_LEN + 2] != BINARY_HEADER[..SIGNATURE_LEN + 2] {
                return Err(malformed("the data does not start as COPY's binary format does"));
            }
            return Ok(take_field(data).map(drop));
        }
        let Ok(width) = data.try_get_i16() else { return Ok(None) };
        self.has_ended = width == -1;
        if !self.has_ended {
            self.check_width(width as u16 as usize)?;
            for &ty in &self.types {
                let Some(field) = take_field(data) else { return Ok(None) };
                cells.push(field.map(|bytes| text_of(bytes, oid_of(ty), true)).transpose()?);
            }
            self.lines += 1;
        }
        Ok(Some(()))
    }

    /// The same in text or CSV.
    fn line<'a>(
        &mut self,
        data: &mut &'a [u8],
        is_last: bool,
        cells: &mut Cells<'a>,
    ) -> PgResult<Option<()>> {
        if !self.has_begun {
            *data = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
        }
        let (start, line, mut width) = (cells.len(), *data, 0);
        loop {
            let Some((len, is_plain)) = self.cell_len(data) else { return Ok(None) };
            let (written, ending) = data.split_at(len);
            let ending_len = match ending {
                [] | [b'\r'] if !is_last => return Ok(None),
                [b'\r', b'\n', ..] => 2,
                _ => ending.len().min(1),
            };
            (*data, width) = (&ending[ending_len..], width + 1);
            let is_line_end = ending.first() != Some(&self.options.delimiter);
            self.has_ended = width == 1 && is_line_end && written == b"\\.";
            if width <= self.types.len() {
                cells.push(self.cell(written, is_plain)?);
            }
            if is_line_end {
                break;
            }
        }
        let is_blank = width == 1 && self.types.len() > 1 && matches!(line, [] | [b'\r' | b'\n', ..]);
        let header = if self.has_begun { Header::None } else { self.options.header };
        if header == Header::Match && (width != self.names.len() || !self.is_header(&cells[start..])) {
            let found = String::from_utf8_lossy(&line[..(line.len() - data.len()).min(200)]);
            let (names, delimiter) = (self.names.join(", "), char::from(self.options.delimiter));
            return Err(malformed(&format!(
                "the header is {:?}, not the columns {names} in that order with {delimiter:?} between them",
                found.trim_end()
            )));
        } else if self.has_ended || is_blank || header != Header::None {
            cells.truncate(start);
        } else {
            self.check_width(width)?;
        }
        self.lines += 1;
        Ok(Some(()))
    }

    fn is_header(&self, cells: &[Option<Cow<'_, str>>]) -> bool {
        let is_named = |(cell, name): (&Option<Cow<'_, str>>, &String)| {
            cell.as_ref().is_some_and(|cell| cell.eq_ignore_ascii_case(name.trim_matches('"')))
        };
        cells.iter().zip(&self.names).all(is_named)
    }

    /// The bytes of the first cell of `data`, and whether it has no quote or escape. `None` if `data` ends inside those.
    fn cell_len(&self, data: &[u8]) -> Option<(usize, bool)> {
        let CopyOptions { format, delimiter, quote, escape, .. } = self.options;
        let opener = if format == CopyFormat::Csv { quote } else { b'\\' };
        let (mut len, mut is_plain) = (0, true);
        loop {
            match data.get(len) {
                Some(&byte) if byte == opener => (len, is_plain) = (len + 1, false),
                Some(&byte) if byte != delimiter && byte != b'\n' && byte != b'\r' => {
                    len += 1;
                    continue;
                }
                _ => return Some((len, is_plain)),
            }
            if format == CopyFormat::Csv {
                len += quoted_len(&data[len..], quote, escape)?;
            }
            // The closing quote, or what the backslash escapes.
            data.get(len)?;
            len += 1;
        }
    }

    fn cell<'a>(&self, written: &'a [u8], is_plain: bool) -> PgResult<Option<Cow<'a, str>>> {
        let text = match self.options.format {
            _ if written == self.options.null.as_bytes() => return Ok(None),
            _ if is_plain => str::from_utf8(written).ok().map(Cow::Borrowed),
            CopyFormat::Csv => String::from_utf8(self.unquoted(written)).ok().map(Cow::Owned),
            _ => String::from_utf8(unescaped(written)).ok().map(Cow::Owned),
        };
        text.map(Some).ok_or_else(PgError::not_utf8)
    }

    fn unquoted(&self, mut written: &[u8]) -> Vec<u8> {
        let CopyOptions { quote, escape, .. } = self.options;
        let (mut text, mut is_quoted) = (Vec::with_capacity(written.len()), false);
        while let Some(&byte) = written.split_off_first() {
            match written.first() {
                Some(&next) if is_quoted && byte == escape && (next == quote || next == escape) => {
                    text.extend(written.split_off_first());
                }
                _ if byte == quote => is_quoted = !is_quoted,
                _ => text.push(byte),
            }
        }
        text
    }
}

/// The bytes before the `quote` that closes `data`.
fn quoted_len(data: &[u8], quote: u8, escape: u8) -> Option<usize> {
    let mut len = 0;
    loop {
        len += memchr::memchr2(quote, escape, &data[len..])?;
        match data[len..] {
            [first, next, ..] if first == escape && (next == quote || next == escape) => len += 2,
            [first, ..] if first == quote => return Some(len),
            _ => len += 1,
        }
    }
}

fn malformed(message: &str) -> PgError {
    PgError::new("22P04", message)
}

#[cfg(test)]
mod tests {
    use keyfold_rows::Raw;
    use quickcheck::{Gen, QuickCheck};

    use super::*;
    use crate::rows::{Framing, RowEncoder};
    use crate::words::Words;

    fn options(text: &str) -> CopyOptions {
        CopyOptions::parse(&mut Words::of(text)).unwrap()
    }

    /// The cells of `data`, which comes in pieces of `step` bytes.
    fn read(options: CopyOptions, data: &[u8], step: usize) -> PgResult<Vec<Option<String>>> {
        let mut reader = CopyReader::new(options, vec!["a".into(), "b".into()], vec![SqlType::Text; 2]);
        let (mut cells, mut waiting) = (Vec::new(), Vec::new());
        for piece in data.chunks(step).map(Some).chain([None]) {
            waiting.extend_from_slice(piece.unwrap_or_default());
            let mut rest = &waiting[..];
            cells.extend(
                reader.read(&mut rest, piece.is_none())?.into_iter().map(|cell| cell.map(Cow::into_owned)),
            );
            waiting = rest.to_vec();
        }
        Ok(cells)
    }

    #[test]
    fn what_is_written_is_read_back_in_any_pieces() {
        fn holds(picks: Vec<[Option<Vec<u8>>; 2]>, style: usize, step: u8) -> bool {
            let parts = ["\"", ",", "\t", "\n", "\r", "\\", ".", "N", "é", "'", ";", "\u{b}", "x"];
            let styles = [
                "",
                "csv",
                "csv header",
                "(format csv, quote ';', escape '\\', null 'N')",
                "binary",
                "delimiter ';'",
            ];
            let options = options(styles[style % styles.len()]);
            let spell = |picks: &Vec<u8>| {
                String::from_iter(picks.iter().map(|&pick| parts[usize::from(pick) % parts.len()]))
            };
            let cells = Vec::from_iter(picks.iter().flatten().map(|cell| cell.as_ref().map(spell)));
            let columns = ["a", "b"].map(|name| (name.to_owned(), SqlType::Text));
            let encoder = RowEncoder::new(columns.into(), &[], Framing::Copy(options.clone())).unwrap();
            let mut data = options.opening(["a", "b"].into_iter());
            for row in cells.chunks(2) {
                let (json, mut message) =
                    ([&row[0], &row[1]].map(|cell| serde_json::to_vec(cell).unwrap()), Vec::new());
                encoder
                    .put_cells(&mut message, &[Raw::from_valid(&json[0]), Raw::from_valid(&json[1])])
                    .unwrap();
                data.extend(&message[5..]);
            }
            data.extend(options.closing());
            read(options, &data, 1 + usize::from(step % 16)) == Ok(cells)
        }
        QuickCheck::new()
            .rng(Gen::from_size_and_seed(4, 1))
            .tests(5000)
            .quickcheck(holds as fn(_, _, _) -> bool);
    }

    #[test]
    fn a_file_may_have_a_byte_order_mark_any_line_ends_and_blank_lines() {
        for data in ["\u{feff}a,b\r\n1,\r\n\r\n\"\",2", "A,B\r1,\r\"\",2\r\r", "a,b\n1,\n\"\",2\n\\.\n"] {
            let cells = read(options("(format csv, header match)"), data.as_bytes(), 1).unwrap();
            assert_eq!(
                cells,
                [Some("1"), None, Some(""), Some("2")].map(|cell| cell.map(String::from)),
                "{data:?}"
            );
        }
    }

    #[test]
    fn a_bad_row_is_named() {
        let cases: [(_, &[u8], _); 6] = [
            ("csv", b"1,2\n3\n", "expected 2 cells, found 1, in row 2"),
            ("csv", b"1,\"2\n", "inside quotes, in row 1"),
            ("csv", b"1,\xff\n", "not UTF-8"),
            ("csv", b"1,2\n\\.\n3,4\n", "after the mark"),
            ("(format csv, header match)", b"b,a\n", "is \"b,a\", not the columns a, b"),
            ("binary", b"1,2\n3,4\n5,6\n7,8\n", "binary format"),
        ];
        for (style, data, cause) in cases {
            let error = read(options(style), data, 3).unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
    }
}
