//! Makes a table equal to a set of rows, by writing only the difference.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write as _};

use keyfold_index::{Sorter, TempFile};
use keyfold_log::Batch;
use keyfold_message::{Setting, message};
use keyfold_rows::same_row;
use keyfold_runtime::{check_cancelled, uncancelled};
use keyfold_wire::frame;

use crate::{Error, ErrorKind, LiveTable, Pair, Result, RowSource, Rows, Scan, eviction};

/// The size of the parts in which a difference is spooled and written.
const PART_BYTES: usize = 4 << 20;

/// How to replace a table's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplaceOptions {
    /// Only count the difference.
    pub dry_run: bool,
    /// Go ahead even if there are no new rows, or more than half the table would be removed.
    pub allow_mass_removal: bool,
}

/// The difference between a table and its replacement, in rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplaceSummary {
    /// Only in the replacement.
    pub added: u64,
    /// In both, with different values.
    pub changed: u64,
    /// Only in the table.
    pub removed: u64,
    /// In both, equal but perhaps for the order of fields.
    pub unchanged: u64,
}

impl ReplaceSummary {
    /// Fails if this difference needs [`ReplaceOptions::allow_mass_removal`].
    pub fn refuse_mass_removal(&self) -> Result<()> {
        let (removed, kept) = (self.removed, self.changed + self.unchanged);
        let cause = match (kept + self.added, removed > kept) {
            (0, _) => format!("the replacement has no rows, and would remove all {removed}"),
            (_, true) => format!("the replacement would remove {removed} of {} rows", removed + kept),
            _ => return Ok(()),
        };
        let message = message!(
            "{cause}. Nothing was written; confirm with ",
            Setting::AllowMassRemoval,
            " if that is meant"
        );
        Err(Error::with_message(ErrorKind::Invalid, message))
    }
}

impl LiveTable {
    /// Makes the table equal to `sorted_rows`, whose keys must rise. Where the log lets this writer shut out
    /// others, it is one atomic batch; elsewhere it is several plain ones.
    pub fn replace(&self, mut sorted_rows: Rows, options: ReplaceOptions) -> Result<ReplaceSummary> {
        if options.dry_run {
            self.catch_up()?;
            return self.difference(&mut sorted_rows, |_| Ok(()));
        }
        if self.prepare_to_judge_unlocked()? {
            let mut has_writes = false;
            let (summary, rows) = rehearse(sorted_rows, options, |rows| {
                self.difference(rows, |part| {
                    has_writes |= !part.is_empty();
                    Ok(())
                })
            })?;
            if !has_writes {
                return Ok(summary);
            }
            sorted_rows = rows;
        }
        let (mut summary, mut has_begun) = (ReplaceSummary::default(), false);
        let before = self.snapshot()?;
        let mut spool = Spool::new(self)?;
        let mut spool_difference = |spool: &mut Spool| {
            summary = self.difference(&mut sorted_rows, |part| spool.push(part))?;
            if options.allow_mass_removal { Ok(()) } else { summary.refuse_mass_removal() }
        };
        let atomically = self.transact(|transaction| {
            has_begun = true;
            spool_difference(&mut spool)?;
            spool.for_each(|part| Ok(transaction.write(part)?))
        });
        match atomically {
            Err(error) if error.kind() == ErrorKind::Unsupported && !has_begun => {
                self.admit(&[])?;
                self.catch_up()?;
                spool_difference(&mut spool)?;
                let mut written = 0;
                let outcome = spool.for_each(|part| self.write(part, &[]).map(|_| written += part.len()));
                outcome.map_err(|error| match written {
                    0 => error,
                    _ => Error::new(
                        error.kind(),
                        format!("{error}. {written} rows were written or removed before that: replace again"),
                    ),
                })?;
            }
            Err(error) => return Err(error),
            Ok(_) if before.position().offsets.len() > 1 => {
                uncancelled(|| spool.for_each(|part| self.evict(part, &before)))?
            }
            Ok(_) => {}
        }
        Ok(summary)
    }

    fn difference(
        &self,
        wanted: &mut dyn RowSource,
        mut emit: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<ReplaceSummary> {
        let held = self.snapshot()?;
        let rewritten = eviction::keys_with_hidden_values(&held)?;
        let rows_expire = self.expiry().advances();
        let checked = |part: &Batch| self.check(part).and_then(|()| emit(part));
        difference(held.scan(&Scan::all()), rows_expire, rewritten, wanted, checked)
    }
}

/// Judges a replacement for a table that does not exist, so that none is made for one that is refused.
/// Unless it is a dry run, it gives the rows back.
pub fn check_first_replacement(sorted_rows: Rows, options: ReplaceOptions) -> Result<(ReplaceSummary, Rows)> {
    let held = Rows::from_pairs::<&str, &str>([]);
    rehearse(sorted_rows, options, |rows| difference(held, false, BTreeSet::new(), rows, |_| Ok(())))
}

/// Has `compare` read `sorted_rows`, and applies the guards. Unless it is a dry run, it gives the rows back.
fn rehearse(
    sorted_rows: Rows,
    options: ReplaceOptions,
    compare: impl FnOnce(&mut dyn RowSource) -> Result<ReplaceSummary>,
) -> Result<(ReplaceSummary, Rows)> {
    let copy = Sorter::new(4 * PART_BYTES, std::env::temp_dir());
    let mut rows = Tee { rows: sorted_rows, copy, is_copying: !options.dry_run };
    let summary = compare(&mut rows)?;
    if !options.dry_run && !options.allow_mass_removal {
        summary.refuse_mass_removal()?;
    }
    Ok((summary, Rows::new(rows.copy.finish()?)))
}

/// Rows that are copied as they are read.
struct Tee {
    rows: Rows,
    copy: Sorter,
    is_copying: bool,
}

impl RowSource for Tee {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        let row = self.rows.next_row()?;
        if let Some((key, value)) = row.filter(|_| self.is_copying) {
            self.copy.push(key, value)?;
        }
        Ok(row)
    }
}

/// Walks both sides in key order, and gives `emit` the writes that turn `held` into `wanted`.
/// The keys in `rewritten` are put or deleted even if that changes nothing.
fn difference(
    mut held: Rows,
    rows_expire: bool,
    mut rewritten: BTreeSet<Vec<u8>>,
    wanted: &mut dyn RowSource,
    mut emit: impl FnMut(&Batch) -> Result<()>,
) -> Result<ReplaceSummary> {
    let (mut summary, mut part) = (ReplaceSummary::default(), Batch::new());
    let (mut old, mut new) = (held.next_row()?, wanted.next_row()?);
    let mut last_key = Vec::new();
    loop {
        if part.as_bytes().len() >= PART_BYTES || (old.is_none() && new.is_none() && rewritten.is_empty()) {
            check_cancelled()?;
            part.check_limits()?;
            emit(&part)?;
            part.clear();
        }
        match (old, new) {
            (None, None) => {
                let Some(key) = rewritten.pop_first() else { return Ok(summary) };
                part.delete(key);
                continue;
            }
            (Some((key, _)), _) if new.is_none_or(|(next, _)| key < next) => {
                summary.removed += 1;
                rewritten.remove(key);
                part.delete(key);
                old = held.next_row()?;
                continue;
            }
            (Some((key, value)), Some((next, replacement))) if key == next => {
                if same_row(value, replacement) {
                    summary.unchanged += 1;
                    if rows_expire || rewritten.contains(key) {
                        // The same bytes renew the row, and are no change to a subscriber.
                        part.put(key, value);
                    }
                } else {
                    summary.changed += 1;
                    part.put(key, replacement);
                }
                old = held.next_row()?;
            }
            (_, row) => {
                summary.added += 1;
                row.map(|(key, value)| part.put(key, value));
            }
        }
        new.unwrap_or_default().0.clone_into(&mut last_key);
        rewritten.remove(&last_key);
        new = wanted.next_row()?;
        if let Some((key, _)) = new.filter(|(key, _)| **key <= *last_key) {
            let key = String::from_utf8_lossy(key);
            return Err(Error::invalid(format!("the keys of a replacement must rise, and {key:?} does not")));
        }
    }
}

/// Batches kept in a file with no name, so that all is checked before anything is written.
struct Spool {
    file: TempFile,
    parts: usize,
}

impl Spool {
    fn new(table: &LiveTable) -> Result<Self> {
        let file = match &table.source().checkpoints {
            Some(folder) => folder.scratch_file()?,
            None => TempFile::new()?,
        };
        Ok(Self { file, parts: 0 })
    }

    fn push(&mut self, part: &Batch) -> Result<()> {
        if !part.is_empty() {
            let mut framed = Vec::new();
            frame::put(&mut framed, |out| out.extend_from_slice(part.as_bytes()));
            self.file.write_all(&framed)?;
            self.parts += 1;
        }
        Ok(())
    }

    fn for_each(&mut self, mut visit: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        self.file.rewind()?;
        for _ in 0..self.parts {
            check_cancelled()?;
            let mut header = [0; frame::HEADER_LEN];
            self.file.read_exact(&mut header)?;
            let mut framed = header.to_vec();
            (&mut self.file).take(frame::payload_len(header) as u64).read_to_end(&mut framed)?;
            let mut part = Batch::new();
            part.extend_from_bytes(frame::read(&mut keyfold_wire::Reader::new(&framed))?)?;
            visit(&part)?;
        }
        Ok(())
    }
}
