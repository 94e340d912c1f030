//! From a CSV row to a key and a JSON object.

use keyfold_wire::write_json_string;

use super::number::{Style, is_missing, unpadded};
use super::split::RowBlock;
use super::typing::ColumnKind;
use crate::Problem;
use crate::error::{BadRows, ProblemAt};
use crate::key;
use crate::record::{MAX_KEY_LEN, MAX_VALUE_LEN};
use crate::source_file::SourceFile;

pub(super) struct Renderer<'a> {
    /// What goes before each column's value, such as `,"qty":`, and the column's type.
    columns: Vec<(Vec<u8>, ColumnKind)>,
    keys: Vec<usize>,
    nulls: &'a [String],
    /// No row that is shorter than this can have a key or a value that is too long.
    safe_len: usize,
    /// The most that names, punctuation and nulls add to a value.
    overhead: usize,
}

impl<'a> Renderer<'a> {
    pub(super) fn new(
        names: &[String],
        kind: impl Fn(usize) -> ColumnKind,
        keys: &[usize],
        nulls: &'a [String],
    ) -> Self {
        let column = |(index, name): (usize, &String)| {
            let mut opening = vec![if index == 0 { b'{' } else { b',' }];
            write_json_string(&mut opening, name.as_bytes());
            opening.push(b':');
            (opening, kind(index))
        };
        let columns: Vec<_> = names.iter().enumerate().map(column).collect();
        let overhead: usize = columns.iter().map(|(opening, _)| opening.len() + "null".len()).sum();
        let safe_len =
            (MAX_VALUE_LEN.saturating_sub(overhead) / 6).min(MAX_KEY_LEN / (4 * keys.len().max(1)));
        Self { columns, keys: keys.to_vec(), nulls, safe_len, overhead }
    }

    #[inline]
    pub(super) fn key(&self, block: &RowBlock<'_>, row: usize, out: &mut Vec<u8>) {
        out.clear();
        for (index, &column) in self.keys.iter().enumerate() {
            let cell = block.cell(row, column);
            let number = match self.columns[column].1 {
                ColumnKind::Numeric(style) => style.spell(cell.inner),
                ColumnKind::Text => None,
            };
            key::push_part(out, &number.unwrap_or_else(|| cell.text()), index, self.keys.len());
        }
    }

    #[inline]
    pub(super) fn value(&self, block: &RowBlock<'_>, row: usize, out: &mut Vec<u8>) {
        out.clear();
        for (column, (opening, kind)) in self.columns.iter().enumerate() {
            out.extend_from_slice(opening);
            let cell = block.cell(row, column);
            match *kind {
                _ if cell.is_null(self.nulls) => out.extend_from_slice(b"null"),
                ColumnKind::Text => write_json_string(out, &cell.text()),
                ColumnKind::Numeric(style) => {
                    let is_json = block
                        .short_number(cell, style.mark())
                        .is_some_and(|(_, scale)| scale == 0 || style.mark() == b'.');
                    if is_json {
                        out.extend_from_slice(cell.inner);
                    } else if let Some(number) = style.spell(cell.inner) {
                        out.extend_from_slice(&number);
                    } else if is_missing(cell.inner) {
                        out.extend_from_slice(b"null");
                    } else {
                        write_odd_number(out, style, &cell.text());
                    }
                }
            }
        }
        out.push(b'}');
    }

    /// Reports the rows whose key is empty or that are past a limit, and returns them.
    pub(super) fn bad_rows(
        &self,
        block: &RowBlock<'_>,
        source: &SourceFile,
        report: &mut BadRows,
    ) -> Result<Vec<usize>, ProblemAt> {
        let (mut bad_rows, mut scratch, mut longest) = (Vec::new(), Vec::new(), 0);
        for row in 0..block.rows {
            let len = block.row_len(row);
            longest = longest.max(len);
            let is_long = len >= self.safe_len;
            let is_filled = |&column: &usize| !block.cell(row, column).is_blank();
            if !is_long && (self.keys.iter().any(is_filled) || self.keys.is_empty()) {
                continue;
            }
            self.key(block, row, &mut scratch);
            let checked = key::check_key(&scratch, self.keys.len()).and_then(|()| {
                self.value(block, row, &mut scratch);
                if scratch.len() > MAX_VALUE_LEN { Err(Problem::ValueTooLong(scratch.len())) } else { Ok(()) }
            });
            if let Err(problem) = checked {
                report.report(block.row_offset(row), problem)?;
                bad_rows.push(row);
            }
        }
        // Escapes make a byte at most six in the value, and at most four in each part of the key.
        source.note_row_len(self.overhead + (6 + 4 * self.keys.len()) * (longest + 1));
        Ok(bad_rows)
    }
}

/// Writes a cell that is in a numeric column only because that is declared so. One that is no number stays text.
#[cold]
fn write_odd_number(out: &mut Vec<u8>, style: Style, text: &[u8]) {
    match style.spell(&unpadded(text)) {
        Some(number) => out.extend_from_slice(&number),
        None => write_json_string(out, text),
    }
}
