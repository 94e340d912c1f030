//! Some fields of the rows that match a filter, column by column, for queries that need no order.
//!
//! Each layer is read by itself, in [parts](ScanPart) that threads can share. Rows that are stored whole are parsed. A
//! block of columns gives its fields directly, less the rows that a newer layer hides.

use std::ops::Range;

use keyfold_columns::{Block, ColumnRun, FieldReader, Form, RowSet, Selector};
use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{Batcher, Column, Fields, Filter};
use keyfold_runtime::check_cancelled;
use smallvec::SmallVec;

use crate::matches::{KEYS_BETWEEN_CHECKS, Matches};
use crate::table_cursor::TableCursor;
use crate::table_log::NO_HORIZON;
use crate::{Result, Rows, Scan, Snapshot, entry};

const BATCH_ROWS: usize = 1024;
/// A batch of parsed rows ends early when it comes to so many bytes.
const BATCH_BYTES: usize = 128 << 10;

/// Some of the rows of a snapshot. See [`Snapshot::scan_parts`].
#[derive(Debug)]
pub struct ScanPart(Source);

#[derive(Debug)]
enum Source {
    Rows(Rows),
    /// Of the run of columns at this place.
    Blocks(usize, Range<usize>, KeyRange),
}

impl From<Rows> for ScanPart {
    fn from(rows: Rows) -> Self {
        Self(Source::Rows(rows))
    }
}

/// The rows of `range` that `scan`'s filter selects, in about `parts` parts for each kind of layer.
pub(crate) fn parts_of(
    snapshot: &Snapshot,
    scan: &Scan,
    range: &KeyRange,
    parts: usize,
) -> Result<Vec<ScanPart>> {
    let ranges = snapshot.gaps().cut_out_of(range);
    let (rows, parts, mut all) =
        (snapshot.layers().rows(), parts.div_ceil(ranges.len().max(1)).max(1), Vec::new());
    for range in &ranges {
        if !(rows.maps().is_empty() && rows.runs().is_empty()) {
            for range in rows.split(range, parts).map_err(|cause| snapshot.damage(cause))? {
                let cursor = TableCursor::new(rows, &[], &range, Direction::Forward);
                all.push(Rows::new(Matches::over(cursor, snapshot, scan)).into());
            }
        }
        for (at, run) in snapshot.layers().columns().iter().enumerate() {
            let blocks = run.blocks_in(range);
            let step = blocks.len().div_ceil(parts).max(1);
            let part =
                |start| ScanPart(Source::Blocks(at, start..blocks.end.min(start + step), range.clone()));
            all.extend(blocks.clone().step_by(step).map(part));
        }
    }
    Ok(all)
}

/// Reads [`ScanPart`]s in batches. Each thread needs one.
#[derive(Debug)]
pub struct FieldScanner {
    snapshot: Snapshot,
    filter: Filter,
    selector: Selector,
    readers: Vec<FieldReader>,
    /// Which fields a row that was read from columns has had.
    seen: Vec<bool>,
    /// The rows of a block that are read from columns, and those that must be parsed.
    shredded: Vec<usize>,
    others: Vec<usize>,
    parsed: ParsedRows,
}

/// The fields of some rows.
pub struct FieldBatch<'a> {
    /// How many rows there are.
    pub len: usize,
    /// One for each field.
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

impl FieldScanner {
    /// A reader of `fields`, for the parts that `snapshot` gave for `filter`.
    pub fn new(snapshot: &Snapshot, filter: &Filter, fields: &Fields) -> Self {
        let (shredded, others) = Default::default();
        Self {
            snapshot: snapshot.clone(),
            filter: filter.clone(),
            selector: Selector::new(filter),
            readers: fields.names().iter().map(FieldReader::new).collect(),
            seen: vec![false; fields.names().len()],
            shredded,
            others,
            parsed: ParsedRows::new(fields),
        }
    }

    /// Whether any row so far has had the field at this place.
    pub fn has_seen(&self, field: usize) -> bool {
        self.seen[field] || self.parsed.fields.seen(field)
    }

    /// Gives `sink` the next few thousand rows of `part`. False if the part has ended.
    pub fn step(&mut self, part: &mut ScanPart, sink: BatchSink<'_>) -> Result<bool> {
        check_cancelled()?;
        let has_more = match &mut part.0 {
            Source::Rows(rows) => loop {
                let Some((key, value)) = rows.next_row()? else { break false };
                self.parsed.push(key, value);
                if self.parsed.is_full() {
                    break true;
                }
            },
            Source::Blocks(run, blocks, range) => {
                blocks.next().map(|block| self.read_block(*run, block, range, sink)).transpose()?;
                blocks.start < blocks.end
            }
        };
        self.parsed.flush(sink).map(|()| has_more)
    }

    fn read_block(&mut self, at: usize, number: usize, range: &KeyRange, sink: BatchSink<'_>) -> Result<()> {
        let snapshot = self.snapshot.clone();
        let (run, damage) = (&snapshot.layers().columns()[at], |cause| snapshot.damage(cause));
        let block = run.block(number).map_err(damage)?;
        self.find_rows(at, &block, run.key_range(number), range)?;
        self.read_columns(run, &block).map_err(damage)?;
        let rows = &self.shredded;
        if !rows.is_empty() {
            let columns: SmallVec<[_; 8]> = self.readers.iter().map(FieldReader::column).collect();
            let key = |at: usize| block.keys().map(|keys| keys.key(rows[at])).unwrap_or_default();
            sink(&FieldBatch { len: rows.len(), columns: &columns, key: &key })?;
        }
        if self.others.is_empty() {
            return Ok(());
        }
        let parse = |key: &[u8], stored: &[u8]| {
            let row = entry::unexpired(stored, snapshot.horizon());
            if let Some(row) = row.filter(|row| self.filter.matches(key, row.value)) {
                self.parsed.push(key, row.value);
            }
        };
        run.for_each_entry(number, &self.others, parse).map_err(damage)
    }

    /// Sorts the rows of `block` that are in `range`, and that the snapshot shows, into `shredded` and `others`.
    fn find_rows(&mut self, at: usize, block: &Block<'_>, keys: KeyRange, range: &KeyRange) -> Result<()> {
        let Self { snapshot, shredded, others, .. } = self;
        let damage = |cause| snapshot.damage(cause);
        shredded.clear();
        others.clear();
        if self.selector.rules_out(block).map_err(damage)? {
            return Ok(());
        }
        let (heads, within) = (block.heads().map_err(damage)?, keys.intersect(range));
        shredded.extend(if within == keys {
            0..block.rows()
        } else {
            block.keys().map_err(damage)?.rows_in(range)
        });

        let (layers, mut hidden) = (snapshot.layers(), RowSet::default());
        let mut newer = layers.rows().cursor(&within, Direction::Forward);
        if newer.advance().map_err(damage)? {
            let keys = block.keys().map_err(damage)?;
            for passed in 1_u64.. {
                keys.find(newer.key()).into_iter().for_each(|row| hidden.insert(row));
                if !newer.advance().map_err(damage)? {
                    break;
                } else if passed.is_multiple_of(KEYS_BETWEEN_CHECKS.into()) {
                    check_cancelled()?;
                }
            }
        }
        for newer in &layers.columns()[..at] {
            newer.find_hidden(&layers.columns()[at], block, &mut hidden).map_err(damage)?;
        }
        hidden.remove_from(shredded);
        if !heads.are_all_shredded() {
            others.extend(
                shredded.iter().filter(|&&row| matches!(heads.form(row), Form::Opaque | Form::Verbatim)),
            );
            shredded.retain(|&row| heads.form(row) == Form::Shredded);
        }
        if snapshot.horizon() != NO_HORIZON {
            shredded.retain(|&row| entry::timestamp_in(&heads, row) > snapshot.horizon());
        }
        Ok(())
    }

    fn read_columns(&mut self, run: &ColumnRun, block: &Block<'_>) -> keyfold_index::Result<()> {
        let rows = &mut self.shredded;
        self.selector.select(run, block, rows)?;
        for (reader, seen) in self.readers.iter_mut().zip(&mut self.seen).filter(|_| !rows.is_empty()) {
            reader.read(run, block, rows)?;
            *seen = *seen || reader.is_in_any(run, block, rows)?;
        }
        Ok(())
    }

    /// How many rows `part` has.
    pub(crate) fn count(&mut self, mut part: ScanPart) -> Result<u64> {
        let mut count = 0;
        if let Source::Rows(rows) = &mut part.0 {
            while rows.next_row()?.is_some() {
                count += 1;
            }
        } else {
            let mut add = |batch: &FieldBatch<'_>| {
                count += batch.len as u64;
                Ok(())
            };
            while self.step(&mut part, &mut add)? {}
        }
        Ok(count)
    }
}

/// Gathers whole rows' keys, and their fields column by column.
#[derive(Debug)]
struct ParsedRows {
    width: usize,
    fields: Batcher,
    keys: Vec<u8>,
    key_ends: Vec<usize>,
}

impl ParsedRows {
    fn new(fields: &Fields) -> Self {
        Self {
            width: fields.names().len(),
            fields: Batcher::new(fields),
            keys: Vec::new(),
            key_ends: Vec::new(),
        }
    }

    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8]) {
        self.fields.push(value);
        self.keys.extend_from_slice(key);
        self.key_ends.push(self.keys.len());
    }

    #[inline]
    fn is_full(&self) -> bool {
        // A missing field takes a word too.
        self.fields.len() == BATCH_ROWS
            || self.fields.byte_len() + self.keys.len() + self.fields.len() * self.width * 8 >= BATCH_BYTES
    }

    fn flush(&mut self, sink: BatchSink<'_>) -> Result<()> {
        let Self { width, fields, keys, key_ends } = self;
        if fields.is_empty() {
            return Ok(());
        }
        fields.finish();
        let key = |row: usize| {
            keys[row.checked_sub(1).map_or(0, |before| key_ends[before])..key_ends[row]].to_vec()
        };
        let columns: SmallVec<[_; 8]> = (0..*width).map(|field| fields.column(field)).collect();
        sink(&FieldBatch { len: fields.len(), columns: &columns, key: &key })?;
        drop(columns);
        fields.clear();
        keys.clear();
        key_ends.clear();
        Ok(())
    }
}
