//! Decodes the columns of the rows of a block that pass a scan's filters.

use keyfold_columns::{ColumnRun, FieldReader, KeyReader, Selector};
use keyfold_index::Result;
use keyfold_rows::parse::ColumnBuffer;
use keyfold_rows::{Column, Filter};

use super::block_rows::{BlockRows, PlacedBlock};
use super::column::{ScanColumn, TimestampText, whole_value};
use super::runtime_filter::ColumnFilter;
use crate::entry;

/// It keeps its buffers from block to block.
#[derive(Debug)]
pub(super) struct BlockReader {
    pub(super) selector: Selector,
    pub(super) rows: BlockRows,
    pub(super) readers: Vec<ColumnReader>,
}

impl BlockReader {
    pub(super) fn new(filter: &Filter, columns: &[ScanColumn]) -> Self {
        let readers = columns.iter().map(ColumnReader::new).collect();
        Self { selector: Selector::new(filter), rows: BlockRows::default(), readers }
    }

    /// Keeps the shredded rows that pass, and reads their columns. Each filter decodes only the rows that have passed
    /// those before it, so the one that has dropped the most goes first.
    pub(super) fn read(
        &mut self,
        run: &ColumnRun,
        placed: &PlacedBlock<'_>,
        filters: &mut [ColumnFilter],
    ) -> Result<()> {
        let Self { selector, rows: BlockRows { shredded: rows, .. }, readers } = self;
        readers.iter_mut().for_each(|reader| reader.len = 0);
        filters.sort_by(|left, right| left.pass_rate().total_cmp(&right.pass_rate()));
        selector.select(run, &placed.block, rows, |rows| {
            for filter in filters {
                if !rows.is_empty() && filter.is_due() {
                    let reader = &mut readers[filter.column];
                    reader.read(run, placed, rows)?;
                    filter.apply(reader.column(), rows);
                }
            }
            Ok(())
        })?;
        readers.iter_mut().filter(|_| !rows.is_empty()).try_for_each(|reader| reader.read(run, placed, rows))
    }
}

#[derive(Debug)]
pub(super) struct ColumnReader {
    decoder: Decoder,
    /// How many rows of this block it holds. Rows are only ever taken out, so the same number means the same rows.
    len: usize,
    /// Whether a row that it read has had its field.
    pub(super) has_seen: bool,
}

#[derive(Debug)]
enum Decoder {
    Field(Box<FieldReader>),
    Key(KeyReader),
    Value(ColumnBuffer),
    Version(Vec<i64>),
    Timestamp(ColumnBuffer),
}

impl ColumnReader {
    fn new(column: &ScanColumn) -> Self {
        let decoder = match column {
            ScanColumn::Field(name) => Decoder::Field(FieldReader::new(name).into()),
            ScanColumn::Key => Decoder::Key(KeyReader::default()),
            ScanColumn::Value => Decoder::Value(ColumnBuffer::default()),
            ScanColumn::Version => Decoder::Version(Vec::new()),
            ScanColumn::Timestamp => Decoder::Timestamp(ColumnBuffer::default()),
        };
        Self { decoder, len: 0, has_seen: false }
    }

    fn read(&mut self, run: &ColumnRun, placed: &PlacedBlock<'_>, rows: &[usize]) -> Result<()> {
        if std::mem::replace(&mut self.len, rows.len()) == rows.len() {
            return Ok(());
        }
        let block = &placed.block;
        match &mut self.decoder {
            Decoder::Field(reader) => {
                reader.read(run, block, rows)?;
                self.has_seen = self.has_seen || reader.is_in_any(run, block, rows)?;
            }
            Decoder::Key(reader) => reader.read(&block.keys()?, rows),
            Decoder::Value(buffer) => {
                buffer.clear();
                run.for_each_entry(placed.number, rows, |_, stored| {
                    buffer.push(whole_value(entry::row(stored).map_or(b"null", |row| row.value)));
                })?;
                buffer.finish();
            }
            Decoder::Version(versions) => {
                let heads = block.heads()?;
                versions.clear();
                versions.extend(rows.iter().map(|&row| entry::version_in(&heads, row) as i64));
            }
            Decoder::Timestamp(buffer) => {
                let (heads, mut text) = (block.heads()?, TimestampText::default());
                buffer.clear();
                rows.iter().for_each(|&row| buffer.push(text.of(entry::timestamp_in(&heads, row))));
                buffer.finish();
            }
        }
        Ok(())
    }

    pub(super) fn column(&self) -> Column<'_> {
        match &self.decoder {
            Decoder::Field(reader) => reader.column(),
            Decoder::Key(reader) => reader.column(),
            Decoder::Version(mantissas) => Column::Numbers { mantissas, scale: 0, nulls: None },
            Decoder::Value(buffer) | Decoder::Timestamp(buffer) => buffer.column(&[]),
        }
    }
}
