//! Reads the parts of a scan in batches of columns.

use std::sync::Arc;
use std::task::Poll;

use keyfold_index::KeyRange;
use keyfold_rows::{Column, Filter};
use keyfold_runtime::check_cancelled;
use smallvec::SmallVec;

use super::block_reader::{BlockReader, ColumnReader};
use super::block_rows::{BlockRows, PlacedBlock};
use super::column::ScanColumn;
use super::overlay::Overlay;
use super::parsed::ParsedRows;
use super::part::{PartRows, ScanPart, whole_rows};
use super::runtime_filter::{ColumnFilter, RuntimeFilter};
use crate::matches::KEYS_BETWEEN_CHECKS;
use crate::{Result, Snapshot, entry};

/// The columns of some rows.
pub struct FieldBatch<'a> {
    /// How many rows there are.
    pub len: usize,
    /// One for each that was asked for.
    pub columns: &'a [Column<'a>],
    /// Gives a row's key, slowly.
    pub key: &'a dyn Fn(usize) -> Vec<u8>,
}

impl std::fmt::Debug for FieldBatch<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FieldBatch").field("len", &self.len).finish_non_exhaustive()
    }
}

type BatchSink<'a> = &'a mut dyn FnMut(&FieldBatch<'_>) -> Result<()>;

/// Reads [`ScanPart`]s in batches. Each thread needs one.
#[derive(Debug)]
pub struct FieldScanner {
    overlay: Overlay,
    filter: Filter,
    /// `None` until a block is read.
    blocks: Option<Box<BlockReader>>,
    columns: Vec<ScanColumn>,
    runtime_filters: Vec<ColumnFilter>,
    parsed: ParsedRows,
}

impl FieldScanner {
    /// A reader of `columns`, for the parts that `overlay` gave for `filter`.
    pub fn new(overlay: &Overlay, filter: &Filter, columns: &[ScanColumn]) -> Self {
        Self {
            overlay: overlay.clone(),
            filter: filter.clone(),
            blocks: None,
            columns: columns.into(),
            runtime_filters: Vec::new(),
            parsed: ParsedRows::new(columns),
        }
    }

    /// Lets it leave out the rows whose value in the column at this place fails `filter`, where that saves work.
    pub fn narrow(&mut self, column: usize, filter: Arc<dyn RuntimeFilter>) {
        self.runtime_filters.push(ColumnFilter::new(column, filter));
    }

    /// Whether any row so far has had the field at this place.
    pub fn has_seen(&self, column: usize) -> bool {
        self.blocks.as_ref().is_some_and(|blocks| blocks.readers[column].has_seen)
            || self.parsed.has_seen(column)
    }

    /// Looks at the next few thousand rows of `part`, and gives `sink` those that match. False if the part has ended.
    pub fn step(&mut self, part: &mut ScanPart, sink: BatchSink<'_>) -> Result<bool> {
        check_cancelled()?;
        let (has_more, passed) = match &mut part.rows {
            PartRows::Blocks { run, blocks, ranges, rows } => {
                let passed = part.size / blocks.len().max(1) as u64;
                if let Some(block) = blocks.next() {
                    self.read_block((*run, block), ranges, rows.as_deref(), sink)?;
                }
                (blocks.start < blocks.end, passed)
            }
            rows => (self.parse(rows)?, self.parsed.len() as u64),
        };
        part.size = if has_more { part.size.saturating_sub(passed) } else { 0 };
        flush(&mut self.parsed, sink).map(|()| has_more)
    }

    /// Takes rows that are read whole, until it has a batch or has passed over many. False at their end.
    fn parse(&mut self, rows: &mut PartRows) -> Result<bool> {
        let Self { overlay, filter, parsed, .. } = self;
        let needs_stamps = parsed.needs_stamps();
        for _ in 0..KEYS_BETWEEN_CHECKS {
            match rows {
                _ if parsed.is_full() => break,
                PartRows::Whole { open, ranges } => {
                    let Some(matches) = open else {
                        let Some((snapshot, range)) = overlay.snapshot().zip(ranges.next()) else {
                            return Ok(false);
                        };
                        *open = Some(whole_rows(snapshot, filter, &range).into());
                        continue;
                    };
                    match matches.next_write_or_pause(needs_stamps)? {
                        Poll::Pending => break,
                        Poll::Ready(None) => *open = None,
                        Poll::Ready(Some(((key, _), _))) if overlay.is_written(key) => {}
                        Poll::Ready(Some(((key, value), stamp))) => parsed.push(key, value, stamp),
                    }
                }
                PartRows::Indexed(found) => match found.next_row_or_pause()? {
                    Poll::Pending => break,
                    Poll::Ready(None) => return Ok(false),
                    Poll::Ready(Some((key, _))) if overlay.is_written(key) => {}
                    Poll::Ready(Some((key, value))) => {
                        let row = if needs_stamps { overlay.stored_row(key)? } else { None };
                        parsed.push(key, value, row.map(|row| row.map(drop)));
                    }
                },
                PartRows::Keys(keys) => {
                    let Some(key) = keys.next() else { return Ok(false) };
                    if let Some(row) =
                        overlay.stored_row(&key)?.filter(|row| filter.matches(&key, &row.value))
                    {
                        parsed.push(&key, &row.value, Some(row.lend().map(drop)));
                    }
                }
                PartRows::Written(ranges) => {
                    let Some(range) = ranges.pop() else { return Ok(false) };
                    for (passed, (key, value)) in (0..).zip(overlay.writes_in(&range)) {
                        if parsed.is_full() || passed == KEYS_BETWEEN_CHECKS {
                            ranges.push(KeyRange::new(key, range.end()));
                            return Ok(true);
                        } else if let Some(value) = value.as_ref().filter(|value| filter.matches(key, value))
                        {
                            parsed.push(key, value, None);
                        }
                    }
                }
                PartRows::Blocks { .. } => return Ok(false),
            }
        }
        Ok(true)
    }

    fn read_block(
        &mut self,
        (at, number): (usize, usize),
        ranges: &[KeyRange],
        only: Option<&[usize]>,
        sink: BatchSink<'_>,
    ) -> Result<()> {
        let Self { overlay, filter, blocks, columns, runtime_filters, parsed } = self;
        let Some(snapshot) = overlay.snapshot() else { return Ok(()) };
        let reader = blocks.get_or_insert_with(|| BlockReader::new(filter, columns).into());
        let (run, damage) = (&snapshot.layers().columns()[at], |cause| snapshot.damage(cause));
        let placed = PlacedBlock { snapshot, run: at, number, block: run.block(number).map_err(damage)? };
        let block = &placed.block;
        let is_useless = |it: &ColumnFilter| {
            let bounds = columns[it.column].as_field().and_then(|name| block.bounds(name));
            bounds.is_some_and(|bounds| !it.filter.may_hold_within(&bounds))
        };
        if reader.selector.rules_out(block).map_err(damage)?
            || runtime_filters.iter().any(is_useless) && block.heads().map_err(damage)?.are_all_shredded()
        {
            return Ok(());
        }
        reader.rows.find(overlay, &placed, ranges, only)?;
        reader.read(run, &placed, runtime_filters).map_err(damage)?;
        let BlockRows { shredded, others } = &reader.rows;
        if !shredded.is_empty() {
            let columns: SmallVec<[_; 8]> = reader.readers.iter().map(ColumnReader::column).collect();
            let key = |at: usize| block.keys().map(|keys| keys.key(shredded[at])).unwrap_or_default();
            sink(&FieldBatch { len: shredded.len(), columns: &columns, key: &key })?;
        }
        // These may be of any size, so they are taken a few at a time.
        for rows in others.chunks(64) {
            let parse = |key: &[u8], stored: &[u8]| {
                let row = entry::unexpired(stored, snapshot.horizon());
                if let Some(row) = row.filter(|row| filter.matches(key, row.value)) {
                    parsed.push(key, row.value, Some(row.map(drop)));
                }
            };
            run.for_each_entry(number, rows, parse).map_err(damage)?;
            if parsed.is_full() {
                flush(parsed, sink)?;
            }
        }
        Ok(())
    }

    /// How many rows of `part` match.
    pub(crate) fn count(&mut self, mut part: ScanPart) -> Result<u64> {
        if let (PartRows::Whole { open: None, ranges }, Some(snapshot)) =
            (&mut part.rows, self.plain_snapshot())
        {
            return ranges.map(|range| whole_rows(snapshot, &self.filter, &range).count()).sum();
        }
        let mut count = 0;
        let mut add = |batch: &FieldBatch<'_>| {
            count += batch.len as u64;
            Ok(())
        };
        while self.step(&mut part, &mut add)? {}
        Ok(count)
    }

    fn plain_snapshot(&self) -> Option<&Snapshot> {
        self.overlay.snapshot().filter(|_| self.overlay.writes.is_empty())
    }
}

fn flush(parsed: &mut ParsedRows, sink: BatchSink<'_>) -> Result<()> {
    if parsed.len() > 0 {
        parsed.finish();
        sink(&FieldBatch {
            len: parsed.len(),
            columns: &parsed.columns(),
            key: &|row| parsed.key(row).into(),
        })?;
        parsed.clear();
    }
    Ok(())
}
