//! Rows in aligned columns.

use std::collections::HashMap;
use std::io;

use unicode_width::UnicodeWidthStr;

use super::{Out, printable};

/// How many cells are held to find the columns and their widths. The next page may have others.
const PAGE_CELLS: usize = 100_000;
const PAGE_BYTES: usize = 16 << 20;

/// A wider cell pushes the rest of its own row aside, rather than every row.
const WIDEST_COLUMN: usize = 60;

#[derive(Default)]
pub(super) struct Grid {
    columns: Vec<GridColumn>,
    /// A field may be called `key` or `value`, so the fixed columns are told from fields.
    places: HashMap<(String, bool), usize>,
    page: Vec<Vec<(usize, String)>>,
    row: Vec<(usize, String)>,
    bytes: usize,
    last_heading: String,
}

struct GridColumn {
    name: String,
    width: usize,
    is_numeric: bool,
}

/// A cell's text, and whether it is text, which aligns left, or a number or null.
pub(super) struct GridCell<'a> {
    pub(super) column: &'a str,
    pub(super) is_field: bool,
    pub(super) bytes: &'a [u8],
    pub(super) is_text: bool,
}

impl Grid {
    pub(super) fn add(&mut self, cell: &GridCell<'_>) {
        let place = *self.places.entry((cell.column.into(), cell.is_field)).or_insert_with(|| {
            let name = printable(cell.column.as_bytes());
            self.columns.push(GridColumn { width: name.width(), name, is_numeric: true });
            self.columns.len() - 1
        });
        let (column, text) = (&mut self.columns[place], printable(cell.bytes));
        column.width = column.width.max(text.width().min(WIDEST_COLUMN));
        column.is_numeric &= !cell.is_text;
        self.bytes += text.len();
        self.row.push((place, text));
    }

    pub(super) fn end_row(&mut self, out: &mut Out) -> io::Result<()> {
        self.page.push(std::mem::take(&mut self.row));
        let cells = self.page.len() * self.columns.len();
        if cells >= PAGE_CELLS || self.bytes >= PAGE_BYTES { self.print_page(out) } else { Ok(()) }
    }

    pub(super) fn print_page(&mut self, out: &mut Out) -> io::Result<()> {
        let heading = self.line(self.columns.iter().map(|column| &column.name[..]));
        if !self.page.is_empty() && heading != self.last_heading {
            out.line(&heading)?;
        }
        for row in &self.page {
            let mut cells = vec![""; self.columns.len()];
            row.iter().for_each(|(place, text)| cells[*place] = text);
            out.line(self.line(cells.into_iter()))?;
        }
        *self = Self { last_heading: heading, ..Self::default() };
        Ok(())
    }

    fn line<'a>(&self, cells: impl Iterator<Item = &'a str>) -> String {
        let mut line = String::new();
        for (column, text) in self.columns.iter().zip(cells) {
            let padding = " ".repeat(column.width.saturating_sub(text.width()));
            line.extend(if column.is_numeric {
                [&padding[..], text, "  "]
            } else {
                [text, &padding[..], "  "]
            });
        }
        line.truncate(line.trim_end_matches(' ').len());
        line
    }
}
