//! Sorts a file by key, for the table to take the difference.

use keyfold_formats::{Checked, DataFile, quoted};
use keyfold_index::{Cursor, Sorter};
use keyfold_message::{Message, Setting, message};
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, ErrorKind, ReplaceOptions, ReplaceSummary, Result, RowSource, Rows, Scan};

use super::declared::RowMaker;
use super::distinct::DistinctKeys;
use super::error::invalid;
use super::pipeline::BATCH_BYTES;
use super::records::Records;
use super::{ImportOptions, ImportStage, limit};
use crate::Table;

const SORT_BYTES: usize = 128 << 20;
/// How many repeated keys a refusal names, and how many lines of each.
const MOST_NAMED: usize = 5;

pub(super) fn import(
    table: &Table,
    records: Records<'_>,
    checked: &Checked,
    options: &ImportOptions,
    report: &dyn Fn(ImportStage, u64),
) -> Result<ReplaceSummary> {
    let rows = sorted_rows(table, records, report)?;
    limit::check(table, records, checked, options)?;
    report(ImportStage::Comparing, records.file.size());
    let ImportOptions { dry_run, allow_mass_removal, .. } = *options;
    apply(table, rows, ReplaceOptions { dry_run, allow_mass_removal }, || {
        sorted_rows(table, records, &|_, _| {})
    })
}

/// [`Table::replace`], with a refusal of mass removal that names its setting even through a server.
///
/// A server sends only an error's kind and text. So a dry run on `same_rows` finds out whether that was the cause.
pub(super) fn apply(
    table: &Table,
    rows: Rows,
    options: ReplaceOptions,
    same_rows: impl FnOnce() -> Result<Rows>,
) -> Result<ReplaceSummary> {
    table.replace(rows, options).map_err(|error| {
        let is_guarded = !options.dry_run && !options.allow_mass_removal;
        if !is_guarded || error.kind() != ErrorKind::Invalid || error.message().settings().next().is_some() {
            return error;
        }
        let summary =
            same_rows().and_then(|rows| table.replace(rows, ReplaceOptions { dry_run: true, ..options }));
        summary.ok().and_then(|summary| summary.refuse_mass_removal().err()).unwrap_or(error)
    })
}

/// The rows in key order. It fails if a key repeats.
fn sorted_rows(table: &Table, records: Records<'_>, report: &dyn Fn(ImportStage, u64)) -> Result<Rows> {
    match records.maker.filter(|maker| maker.fills_in_the_time()) {
        None => sort(records, Sorted::Rows, report),
        Some(maker) => make_over(table, sort(records, Sorted::Sources, report)?, maker.clone()),
    }
}

/// Makes each of `sources` into a row that keeps the times of the stored one, so that an unchanged record changes nothing.
///
/// It ends the scan before it returns: a server's client reads a replacement's rows where it cannot wait for others.
fn make_over(table: &Table, mut sources: Rows, mut maker: RowMaker) -> Result<Rows> {
    table.catch_up()?;
    let (mut rows, mut held) = (Sorter::new(SORT_BYTES / 8, std::env::temp_dir()), table.scan(Scan::all())?);
    let mut next_held = held.next_row()?;
    while let Some((key, source)) = sources.next_row()? {
        check_cancelled()?;
        while next_held.is_some_and(|(held_key, _)| held_key < key) {
            next_held = held.next_row()?;
        }
        let stored = next_held.filter(|(held_key, _)| *held_key == key).map(|(_, value)| value);
        rows.push(key, maker.make_over(source, stored).map_err(Error::invalid)?)?;
    }
    Ok(Rows::new(rows.finish()?))
}

/// What a sort gives under each key.
#[derive(Clone, Copy, PartialEq)]
enum Sorted {
    Rows,
    /// The records that the rows are made from.
    Sources,
}

fn sort(records: Records<'_>, values: Sorted, report: &dyn Fn(ImportStage, u64)) -> Result<Rows> {
    let (mut sorter, mut keys) = (Sorter::new(SORT_BYTES, std::env::temp_dir()), DistinctKeys::new());
    let (mut entry, mut reported) = (Vec::new(), 0);
    records.each_with_source(|record, source| {
        if record.offset >= reported {
            report(ImportStage::Sorting, record.offset as u64);
            reported = record.offset + BATCH_BYTES;
        }
        entry.clear();
        entry.extend_from_slice(&(record.offset as u64).to_le_bytes());
        entry.extend_from_slice(if values == Sorted::Sources { source } else { record.value });
        sorter.push(record.key, &entry)?;
        keys.add(record.key)
    })?;
    let sorted = SortedRecords(sorter.finish()?);
    if let repeats @ 1.. = keys.repeats()? {
        return Err(invalid(describe_repeats(sorted, repeats, records.file)?));
    }
    Ok(Rows::new(sorted))
}

/// Entries in key order. Each holds its record's offset in the file, then its value.
struct SortedRecords(Cursor);

fn split_entry(entry: &[u8]) -> (usize, &[u8]) {
    entry
        .split_first_chunk()
        .map_or((0, entry), |(offset, value)| (u64::from_le_bytes(*offset) as usize, value))
}

impl RowSource for SortedRecords {
    fn next_row(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.0.next_row()?.map(|(key, entry)| (key, split_entry(entry).1)))
    }
}

fn describe_repeats(
    SortedRecords(mut entries): SortedRecords,
    repeats: u64,
    file: &DataFile,
) -> Result<Message> {
    let mut keys: Vec<(Vec<u8>, Vec<usize>)> = Vec::new();
    while let Some((key, entry)) = entries.next_row()? {
        if keys.last().is_none_or(|(last, _)| last != key) {
            keys.pop_if(|(_, offsets)| offsets.len() < 2);
            if keys.len() == MOST_NAMED {
                break;
            }
            keys.push((key.to_vec(), Vec::new()));
        }
        if let Some((_, offsets)) = keys.last_mut().filter(|(_, offsets)| offsets.len() <= MOST_NAMED) {
            offsets.push(split_entry(entry).0);
        }
    }
    let records = if repeats == 1 { "record repeats" } else { "records repeat" };
    let mut message = message!(
        Setting::Replace,
        " allows no duplicate keys, but {repeats} {records} one. Nothing was written"
    );
    for (key, offsets) in keys.iter().filter(|(_, offsets)| offsets.len() > 1) {
        let places: Vec<_> =
            offsets.iter().take(MOST_NAMED).map(|&offset| file.place(offset).to_string()).collect();
        let more = if offsets.len() > MOST_NAMED { " and more" } else { "" };
        message.push(format!("\n  {} is at {}{more}", quoted(key), places.join(", ")));
    }
    Ok(message)
}
