//! Finds the cells of CSV text, a block of rows at a time.
//!
//! Regular text goes through the vector splitter. Whatever that finds irregular (a blank or ragged row, a
//! stray quote or return, bytes that are not UTF-8) is read again by [`Syntax::record`], which defines the
//! format.

use std::ops::Range;

use keyfold_rows::parse::{Cpu, short_number};

use super::cell::Cell;
use super::syntax::{MAX_REACH, RecordExtent, Syntax, next_line};
use super::vector::{Marked, Marker};
use crate::Problem;
use crate::error::{BadRows, ProblemAt};
use crate::record::MAX_VALUE_LEN;
use crate::text::{Text, Window};

/// Small enough for a block's text, marks and columns to stay in the cache.
const BLOCK_LEN: usize = 64 << 10;

/// How much is read past a block, for the row that crosses its end and for readers that take 16 bytes at once.
const SLACK: usize = 256;

/// The syntax of a file and the width of its rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CsvLayout {
    pub(crate) syntax: Syntax,
    pub(crate) columns: usize,
    /// The columns, and the empty cells that trailing delimiters add.
    pub(crate) width: usize,
}

impl CsvLayout {
    /// The first line after the start of `text` that several good records follow, which is seldom inside a quoted cell.
    pub(crate) fn likely_record(&self, text: &[u8]) -> Option<usize> {
        let good_record = |&start: &usize| {
            let record = self.syntax.record(text, start, |_| {}).ok()?;
            let fits = (self.columns..=self.width).contains(&record.fields) || record.next - start <= 2;
            (fits && record.next < text.len()).then_some(record.next)
        };
        let lines = std::iter::successors(Some(0), |&line| Some(next_line(text, line)));
        lines.skip(1).take(64).find(|&line| std::iter::successors(Some(line), good_record).nth(3).is_some())
    }
}

/// Rows whose cells have been found. Each has all its columns and is UTF-8.
#[derive(Clone, Copy)]
pub(crate) struct RowBlock<'a> {
    /// From the block's start to a little past its end.
    pub(crate) text: &'a [u8],
    /// Where `text` starts in the file.
    pub(crate) offset: usize,
    pub(crate) rows: usize,
    pub(crate) layout: CsvLayout,
    /// No cell is quoted or padded.
    pub(crate) bare: bool,
    /// A quoted cell may have a quote before its last byte.
    pub(crate) inner_quotes: bool,
    /// Cell `c` of row `r` starts at mark `r * stride + c`, and ends one byte before the next mark.
    marks: &'a [u32],
    stride: usize,
    /// Lines end with CRLF, so the last cell of a row must lose its carriage return.
    returns: bool,
}

impl<'a> RowBlock<'a> {
    /// Calls `visit` with the row number, start and end of each cell of a column, until it returns false.
    #[inline(always)]
    pub(crate) fn each_span(
        &self,
        column: usize,
        mut visit: impl FnMut(usize, usize, usize) -> bool,
    ) -> bool {
        let returns = self.returns && column + 1 == self.layout.width;
        let (marks, stride, text) = (self.marks, self.stride, self.text);
        for row in 0..self.rows {
            let index = row * stride + column;
            let (next, start) = (marks[index + 1], marks[index]);
            let (start, mut end) = (start as usize, next as usize - 1);
            if returns {
                end -= usize::from(end > start && text[end - 1] == b'\r');
            }
            if !visit(row, start, end) {
                return false;
            }
        }
        true
    }

    #[inline(always)]
    pub(crate) fn cell(&self, row: usize, column: usize) -> Cell<'a> {
        let index = row * self.stride + column;
        let written = &self.text[self.marks[index] as usize..self.marks[index + 1] as usize - 1];
        let written = if self.returns { written.strip_suffix(b"\r").unwrap_or(written) } else { written };
        if self.bare {
            Cell { inner: written, quoted: false }
        } else {
            Cell::new(written, &self.layout.syntax)
        }
    }

    /// [`short_number`] for one of its cells.
    #[inline(always)]
    pub(crate) fn short_number(&self, cell: Cell<'a>, mark: u8) -> Option<(i64, usize)> {
        let start = cell.inner.as_ptr().addr() - self.text.as_ptr().addr();
        short_number(self.text, start, start + cell.inner.len(), mark)
    }

    /// Where a row starts in the file.
    #[inline]
    pub(crate) fn row_offset(&self, row: usize) -> usize {
        self.offset + self.marks[row * self.stride] as usize
    }

    /// How many bytes a row takes.
    #[inline]
    pub(crate) fn row_len(&self, row: usize) -> usize {
        (self.marks[row * self.stride + self.layout.columns] - self.marks[row * self.stride]) as usize
    }

    /// Whether the vector splitter's marks are whole rows, none of them blank.
    fn is_regular(&self) -> bool {
        let CsvLayout { syntax, columns, width } = self.layout;
        let may_be_blank = |byte: u8| byte <= b'"' || byte == syntax.delimiter;
        let (mut start, text) = (0, self.text);
        for &end in self.marks[width..].iter().step_by(width) {
            let line = &text[std::mem::replace(&mut start, end as usize)..end as usize];
            if line.last() != Some(&syntax.newline) || line.iter().copied().all(may_be_blank) {
                return false;
            }
        }
        (columns..width).all(|column| (0..self.rows).all(|row| self.cell(row, column).is_blank()))
    }
}

/// Splits a file's text block by block.
pub(crate) struct BlockSplitter<'a> {
    window: Window<'a>,
    cpu: Cpu,
    rows: RowMarks,
}

/// The cells of the last block, and the bad rows so far.
struct RowMarks {
    layout: CsvLayout,
    marks: Vec<u32>,
    bad_rows: BadRows,
    /// How many more bytes may be searched for closing quotes that are not found. Without this limit, skipping bad
    /// rows could take quadratic time.
    search_budget: usize,
}

impl<'a> BlockSplitter<'a> {
    pub(crate) fn new(text: &'a Text, layout: CsvLayout, skip_bad_rows: bool, cpu: Cpu) -> Self {
        let (bad_rows, search_budget) = (BadRows::new(skip_bad_rows), 16 * text.len() + MAX_VALUE_LEN);
        Self {
            window: text.window(),
            cpu,
            rows: RowMarks { layout, marks: Vec::new(), bad_rows, search_budget },
        }
    }

    pub(crate) fn into_bad_rows(self) -> BadRows {
        self.rows.bad_rows
    }

    /// Gives `visit` the records that start in `span`, and returns where the last one ends.
    pub(crate) fn each_block<E: From<ProblemAt>>(
        &mut self,
        span: Range<usize>,
        mut visit: impl FnMut(&RowBlock<'_>, &mut BadRows) -> Result<(), E>,
    ) -> Result<usize, E> {
        let (layout, found) = (self.rows.layout, &mut self.rows);
        // Wide rows get longer blocks, so that a column still has a useful number of cells.
        let block_len = BLOCK_LEN * (layout.width / 32).clamp(1, 8);
        let (mut at, mut least) = (span.start, 0);
        while at < span.end {
            let len = block_len.min(span.end - at);
            let (text, is_last) = self.window.at(at, std::mem::take(&mut least).max(len + SLACK))?;
            let marker = Marker { text: &text[..len], syntax: layout.syntax, marks: &mut found.marks };
            let marked = self.cpu.run(marker).filter(|marked| marked.rows * layout.width + 1 == marked.marks);
            if let Some(marked) = marked {
                let (rows, marks) = (marked.rows, &found.marks[..marked.marks]);
                let Marked { inner_quotes, returns, .. } = marked;
                let bare = !marked.quoted && !layout.syntax.padded;
                let block = RowBlock {
                    text,
                    offset: at,
                    rows,
                    layout,
                    bare,
                    inner_quotes,
                    marks,
                    stride: layout.width,
                    returns,
                };
                if block.is_regular() {
                    visit(&block, &mut found.bad_rows)?;
                    at += marks[marks.len() - 1] as usize;
                    continue;
                }
            }
            // The rows before a bad one are visited first, so that errors come in the order of the file.
            let (used, flaw) = found.mark_carefully(text, is_last, at..at + len);
            if used == 0 {
                least = (4 * text.len()).min(MAX_REACH + 1);
            }
            let (marks, stride) = (&found.marks[..], layout.columns + 1);
            let rows = marks.len() / stride;
            if rows > 0 {
                let block = RowBlock {
                    text,
                    offset: at,
                    rows,
                    layout,
                    bare: false,
                    inner_quotes: true,
                    marks,
                    stride,
                    returns: false,
                };
                visit(&block, &mut found.bad_rows)?;
            }
            at += flaw.map_or(Ok(used), Err)?;
        }
        Ok(at)
    }
}

impl RowMarks {
    /// Marks the good records that start in `block`, and returns how many bytes it has passed. `text` starts where
    /// the block does. Unless it `is_last`, a record that reaches its end is left for a longer text.
    fn mark_carefully(
        &mut self,
        text: &[u8],
        is_last: bool,
        block: Range<usize>,
    ) -> (usize, Option<ProblemAt>) {
        let CsvLayout { syntax, columns, width } = self.layout;
        self.marks.clear();
        let mut at = 0;
        while at < block.len() {
            let row = self.marks.len();
            self.marks.push(at as u32);
            let (mut fields, mut filled) = (0, 0);
            let mut record = syntax.record(text, at, |cell| {
                fields += 1;
                if fields <= columns {
                    self.marks.push((cell.end + 1) as u32);
                }
                if (filled == 0 || fields > columns) && !Cell::new(&text[cell], &syntax).is_blank() {
                    filled = fields;
                }
            });
            let reach = match &record {
                Ok(record) => record.next,
                Err((Problem::RecordTooLong(_), _)) => at,
                Err((_, searched)) => searched.end.max(next_line(text, searched.start)),
            };
            if reach == text.len() && !is_last {
                if text.len() - at <= MAX_REACH {
                    self.marks.truncate(row);
                    break;
                }
                record = Err((Problem::RecordTooLong(MAX_VALUE_LEN), at..at));
            }
            let (problem, next) = match record {
                Ok(record) if filled == 0 => (None, record.next),
                Ok(RecordExtent { fields, next }) => match simdutf8::compat::from_utf8(&text[at..next]) {
                    Err(error) => (Some((at + error.valid_up_to(), Problem::NotUtf8)), next),
                    Ok(_) if filled > columns || !(columns..=width).contains(&fields) => {
                        (Some((at, Problem::FieldCount { found: fields, expected: columns })), next)
                    }
                    Ok(_) => {
                        at = next;
                        continue;
                    }
                },
                Err((problem, searched)) => {
                    self.search_budget = self.search_budget.saturating_sub(searched.len());
                    let problem = if self.search_budget == 0 { Problem::ManyOpenQuotes } else { problem };
                    (Some((searched.start, problem)), next_line(text, searched.start))
                }
            };
            self.marks.truncate(row);
            if let Some((offset, problem)) = problem
                && let Err(flaw) = self.bad_rows.report(block.start + offset, problem)
            {
                return (at, Some(flaw));
            }
            at = next;
        }
        (at, None)
    }
}
