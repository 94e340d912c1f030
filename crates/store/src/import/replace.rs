//! Sorts a file by key, for the table to take the difference.

use std::fmt::Write;

use keyfold_formats::{Checked, DataFile, quoted};
use keyfold_index::{Cursor, Sorter};
use keyfold_table::{Error, ReplaceOptions, ReplaceSummary, Result, RowSource, Rows};

use super::distinct::DistinctKeys;
use super::{BATCH_BYTES, Failure, ImportOptions, ImportStage, limit};
use crate::Table;

const SORT_BYTES: usize = 128 << 20;
/// How many repeated keys a refusal names, and how many lines of each.
const MOST_NAMED: usize = 5;

pub(super) fn import(
    table: &Table,
    file: &DataFile,
    checked: &Checked,
    options: &ImportOptions,
    report: &dyn Fn(ImportStage, u64),
) -> Result<ReplaceSummary> {
    let (mut sorter, mut keys) = (Sorter::new(SORT_BYTES, std::env::temp_dir()), DistinctKeys::new());
    let (mut entry, mut reported) = (Vec::new(), 0);
    file.each_record(&options.key, |record| {
        if record.offset >= reported {
            report(ImportStage::Sorting, record.offset as u64);
            reported = record.offset + BATCH_BYTES;
        }
        entry.clear();
        entry.extend_from_slice(&(record.offset as u64).to_le_bytes());
        entry.extend_from_slice(record.value);
        sorter.push(record.key, &entry).map_err(Error::from)?;
        Ok::<_, Failure>(keys.add(record.key)?)
    })
    .map_err(|Failure(error)| error)?;
    let sorted = Sorted(sorter.finish()?);
    if let repeats @ 1.. = keys.repeats()? {
        return Err(Error::invalid(describe_repeats(sorted, repeats, file)?));
    }
    limit::check(table, file, checked, options)?;
    report(ImportStage::Comparing, file.size());
    let ImportOptions { dry_run, allow_mass_removal, .. } = *options;
    table.replace(Rows::new(sorted), ReplaceOptions { dry_run, allow_mass_removal })
}

/// Entries in key order. Each holds its record's offset in the file, then its value.
struct Sorted(Cursor);

fn split_entry(entry: &[u8]) -> (usize, &[u8]) {
    entry
        .split_first_chunk()
        .map_or((0, entry), |(offset, value)| (u64::from_le_bytes(*offset) as usize, value))
}

impl RowSource for Sorted {
    fn next_row(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.0.next_row()?.map(|(key, entry)| (key, split_entry(entry).1)))
    }
}

fn describe_repeats(Sorted(mut entries): Sorted, repeats: u64, file: &DataFile) -> Result<String> {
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
    let mut message =
        format!("--replace allows no duplicate keys, but {repeats} {records} one. Nothing was written");
    for (key, offsets) in keys.iter().filter(|(_, offsets)| offsets.len() > 1) {
        let places: Vec<_> =
            offsets.iter().take(MOST_NAMED).map(|&offset| file.place(offset).to_string()).collect();
        let more = if offsets.len() > MOST_NAMED { " and more" } else { "" };
        // Writing to a string cannot fail.
        let _ = write!(message, "\n  {} is at {}{more}", quoted(key), places.join(", "));
    }
    Ok(message)
}
