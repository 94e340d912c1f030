//! From the cells of one column to its values.

use keyfold_rows::parse::{ColumnBuffer, Cpu, Holding, rescale};
use keyfold_wire::Number;

use super::cell::GUARD;
use super::number::{Form, Style, is_missing};
use super::split::RowBlock;
use super::words::{MAX_SCALE, ReadWords, UNREAD, Words};

/// Reads numeric columns.
pub(super) struct NumberReader<'a> {
    nulls: &'a [String],
    /// One of `nulls` could pass for a number.
    has_numeric_null: bool,
    cpu: Cpu,
    words: Words,
}

impl<'a> NumberReader<'a> {
    pub(super) fn new(nulls: &'a [String], cpu: Cpu) -> Self {
        let has_numeric_null = nulls.iter().any(|null| Form::of(null.as_bytes()).is_number());
        Self { nulls, has_numeric_null, cpu, words: Words::default() }
    }

    /// Fills `out` from a column. Returns false if a cell is not a number in `style`.
    pub(super) fn read(
        &mut self,
        block: &RowBlock<'_>,
        column: usize,
        style: Style,
        out: &mut ColumnBuffer,
    ) -> bool {
        if !self.has_numeric_null && self.read_short(block, column, style.mark(), out) {
            return true;
        }
        out.clear();
        (0..block.rows).all(|row| {
            let cell = block.cell(row, column);
            if cell.is_null(self.nulls) || is_missing(cell.inner) {
                out.push_null();
            } else if let Some(number) = Number::parse_bytes(cell.inner).filter(|_| style != Style::Comma) {
                out.push(number.into());
            } else if let Some(number) = style.spell(cell.inner).as_deref().and_then(Number::parse_bytes) {
                out.push(number.into());
            } else {
                return false;
            }
            true
        })
    }

    /// The usual case: every cell is missing, or short and of no greater scale than the batch before.
    fn read_short(&mut self, block: &RowBlock<'_>, column: usize, mark: u8, out: &mut ColumnBuffer) -> bool {
        let scale = out.scale;
        out.holding = Holding::Numbers;
        out.mantissas.resize(block.rows, UNREAD);
        if scale <= MAX_SCALE && self.gather(block, column) {
            let mantissas = &mut out.mantissas[..];
            if !self.cpu.run(ReadWords { words: &self.words, mark, scale, mantissas }) {
                return true;
            }
        }
        (0..block.rows).all(|row| {
            if out.mantissas[row] != UNREAD {
                return true;
            }
            let cell = block.cell(row, column);
            let mantissa = match block.short_number(cell, mark) {
                Some((mantissa, own_scale)) => rescale(mantissa, own_scale, scale),
                None => (is_missing(cell.inner) || cell.is_null(self.nulls))
                    .then(|| out.set_null(row))
                    .map(|()| 0),
            };
            mantissa.map(|mantissa| out.mantissas[row] = mantissa).is_some()
        })
    }

    /// Copies the start of each cell. It fails at the very end of the file.
    fn gather(&mut self, block: &RowBlock<'_>, column: usize) -> bool {
        let (Words { first, second, lens }, rows, text) = (&mut self.words, block.rows, block.text);
        if lens.len() < rows {
            (*first, *second, *lens) = (vec![0; 2 * rows], vec![0; 2 * rows], vec![0; 2 * rows]);
        }
        let (first, second, lens) = (&mut first[..rows], &mut second[..rows], &mut lens[..rows]);
        let mut copy = |row: usize, start: usize, end: usize| {
            let Some(bytes) = text.get(start..start + 16).and_then(|bytes| bytes.first_chunk()) else {
                return false;
            };
            let both = u128::from_le_bytes(*bytes);
            (first[row], second[row], lens[row]) = (both as u64, (both >> 64) as u64, (end - start) as u32);
            true
        };
        if block.bare || !block.layout.syntax.quotes {
            return block.each_span(column, copy);
        }
        block.each_span(column, |row, start, end| {
            let quote = usize::from(end - start >= 2 && text[start] == b'"');
            copy(row, start + quote, end - quote)
        })
    }
}

/// Fills `out` from a text column. Unless it `copies`, `out` may refer to the text of `block`.
pub(super) fn texts(
    block: &RowBlock<'_>,
    column: usize,
    nulls: &[String],
    copies: bool,
    out: &mut ColumnBuffer,
) {
    if !copies && !block.layout.syntax.padded && texts_in_place(block, column, nulls, out) {
        return;
    }
    out.clear();
    for cell in (0..block.rows).map(|row| block.cell(row, column)) {
        if cell.is_null(nulls) { out.push_null() } else { out.push_text(&cell.text()) }
    }
}

/// The usual case: no cell has anything to undo, so nothing is copied.
fn texts_in_place(block: &RowBlock<'_>, column: usize, nulls: &[String], out: &mut ColumnBuffer) -> bool {
    let text = block.text;
    let quotes = !block.bare && block.layout.syntax.quotes;
    let mut buffer = std::mem::take(&mut out.spans);
    buffer.resize(block.rows, [0, 0]);
    let spans = &mut buffer[..];
    let done = if !quotes && nulls.is_empty() {
        block.each_span(column, |row, start, end| {
            spans[row] = [start as u32, end as u32];
            if start == end {
                out.set_null(row);
            }
            start == end || text[start] != GUARD
        })
    } else {
        block.each_span(column, |row, mut start, mut end| {
            let is_empty = start == end;
            if quotes && end - start >= 2 && text[start] == b'"' {
                (start, end) = (start + 1, end - 1);
                if block.inner_quotes && text[start..end].contains(&b'"') {
                    return false;
                }
            }
            if is_empty || nulls.iter().any(|null| null.as_bytes() == &text[start..end]) {
                out.set_null(row);
                return true;
            }
            spans[row] = [start as u32, end as u32];
            text[start] != GUARD
        })
    };
    (out.spans, out.holding) = (buffer, Holding::TextInPlace);
    done
}
