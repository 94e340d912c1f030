//! Copying what can be read of a damaged store.
//!
//! It trusts only checksums: no file need be present, and after damage it searches for the next whole frame.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use keyfold_log::{Error, Result, Settings};
use keyfold_runtime::check_cancelled;

use crate::base::{BaseWriter, Lineage};
use crate::folder::{self, BASE, Identity, SEGMENT};
use crate::frame::{COMPACTED, ENDS_BATCH, HEAD_LEN, JOURNALED, STARTS_BATCH};
use crate::frame_file::{FrameFile, claimed_frame};
use crate::header::{self, Kind, damaged};
use crate::journal::{self, Extent, Part, Records};
use crate::locks::Mode;
use crate::mark::{self, Mark, Membership, Point};
use crate::options::Options;
use crate::repairs::Repairs;
use crate::root::{self, Root};
use crate::{history, recovery};

/// What [`salvage`] made of one table.
#[derive(Clone, Debug)]
pub struct Salvaged {
    /// The table's name.
    pub table: String,
    /// How many records were copied.
    pub records: u64,
    /// What was not.
    pub losses: Vec<Loss>,
}

/// Something that could not be read. A key whose last write was lost has its earlier value, or none.
#[derive(Clone, Debug)]
pub struct Loss {
    /// The offsets of the records that were lost. It is `None` for a file that holds no records:
    /// the mark, the journal, or the settings, without which the new table has the default ones.
    pub offsets: Option<Range<u64>>,
    /// The damage, by file and byte.
    pub cause: Error,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.offsets {
            Some(Range { start, end: u64::MAX }) => write!(f, "lost any records from version {start} on: ")?,
            Some(Range { start, end }) => write!(f, "lost the records of versions {start} to {}: ", end - 1)?,
            None => {}
        }
        self.cause.fmt(f)
    }
}

/// Copies every whole batch that can be read in the store at `from`, and every record that can of each
/// compacted part, to a new store at `to`. Versions and timestamps are kept, but old positions reset.
pub fn salvage(from: impl AsRef<Path>, to: impl AsRef<Path>, options: &Options) -> Result<Vec<Salvaged>> {
    let (from, to) =
        (Root::new("a store's folder", from.as_ref())?, Root::new("the salvaged store", to.as_ref())?);
    match from.exists() {
        Err(newer @ Error::Unsupported(_)) => return Err(newer),
        Ok(true) => {}
        _ if from.tables().is_dir() => {}
        _ => return Err(Error::Invalid(format!("there is no store at {}", from.path().display()))),
    }
    to.fill_new(&from, &options.files, |tables| {
        let salvage = |name: String| {
            let to = root::create_copied_table(&options.files, tables, &name)?;
            salvage_table(&from.tables().join(&name), &to, name, options)
        };
        from.table_names()?.into_iter().map(salvage).collect()
    })
}

fn salvage_table(from: &Path, to: &Path, name: String, options: &Options) -> Result<Salvaged> {
    let _kept = folder::keep_files_if_able(from, &name, Mode::Shared, options)?;
    let mut search = FrameSearch::default();
    let old = search.note(Identity::read(from))?;
    let head = from.join(folder::HEAD);
    let read_mark = |old: &Identity| Mark::read(&header::open(&head)?, &head, old.id);
    // A second read does not overlap the same write.
    let mark = old
        .as_ref()
        .map(|old| search.note(read_mark(old).or_else(|_| read_mark(old))))
        .transpose()?
        .flatten();
    let mark = search.read_journals(from, mark)?;
    let generation =
        mark.map(|mark| mark.generation).or(folder::numbers(from, BASE)?.pop()).filter(|&base| base > 0);
    if let Some(generation) = generation {
        search.file(folder::numbered(from, generation, BASE), None)?;
    }
    for segment in folder::numbers(from, SEGMENT)? {
        search.lose_until(segment, from);
        search.file(folder::numbered(from, segment, SEGMENT), Some(segment))?;
    }
    match mark {
        Some(mark) => search.lose_until(mark.end.offset, from),
        None if search.damage.is_some() => search.lose_until(u64::MAX, from),
        None => {}
    }

    let mut identity =
        Identity::new(&name, &old.as_ref().map_or_else(Settings::default, |old| old.settings.clone()));
    // The catalogue knows a table by its id. The new epoch is what resets old positions.
    identity.id = old.map(|old| old.id).or_else(|| id_in_head(&head)).unwrap_or(identity.id);
    if let Some(settings) = search.note(history::current_settings(from, identity.id, &identity.settings))? {
        identity.settings = settings;
    }
    let files = &options.files;
    let offset = mark.map_or(0, |mark| mark.end.offset).max(search.copied_end);
    // Every log starts in epoch 0.
    let epoch = if offset == 0 { 0 } else { mark::new_epoch() };
    let end = Point { offset, epoch, timestamp: search.timestamp, ..Point::ORIGIN }.in_new_segment();
    identity.write_segment(files, to, end)?;
    let (mut mark, mut records) = (Mark { end, ..Mark::EMPTY }, 0);
    if offset > 0 {
        let path = folder::numbered(to, 1, BASE);
        let mut lineage = Lineage::default();
        lineage.push(0, end.epoch);
        let bytes = search.stretches.iter().map(|stretch| stretch.bytes.end - stretch.bytes.start).sum();
        records = search.copy(BaseWriter::new(options, &path, identity.id, (end, lineage), bytes)?)?;
        mark = Mark { generation: 1, base_end: offset, sealed_bytes: FrameFile::open(path)?.len()?, ..mark };
    }
    identity.write(files, to, &mark)?;
    Ok(Salvaged { table: name, records, losses: search.losses })
}

fn id_in_head(path: &Path) -> Option<u128> {
    let id = header::read(path, header::HEAD, |reader| {
        let id = reader.array()?;
        reader.take(reader.rest().len()).map(|_| id)
    });
    id.ok().map(u128::from_le_bytes)
}

/// Whole frames that follow each other in a file.
struct Stretch {
    path: PathBuf,
    repairs: Repairs,
    bytes: Range<u64>,
}

/// Finds the frames to keep.
#[derive(Default)]
struct FrameSearch {
    /// In order.
    stretches: Vec<Stretch>,
    /// The table's batches that its journal has.
    parts: Vec<Part>,
    /// No transaction over several tables was committed past this offset. Without the mark or the journal, that is
    /// unknown, and every whole batch is kept.
    transactions_end: Option<u64>,
    losses: Vec<Loss>,
    /// All before this offset is kept or listed as lost.
    offset: u64,
    /// Just past the last record that is kept.
    copied_end: u64,
    timestamp: i64,
    /// The first damage since the last batch that was kept.
    damage: Option<Error>,
}

impl FrameSearch {
    /// Lists the failure to read a file that holds no records.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(newer @ Error::Unsupported(_)) => return Err(newer),
            Err(cause) => self.losses.push(Loss { offsets: None, cause }),
        }
        Ok(None)
    }

    /// Reads the journal that `mark` names, or else all in `dir`. Returns the mark, moved past their transactions.
    fn read_journals(&mut self, dir: &Path, mut mark: Option<Mark>) -> Result<Option<Mark>> {
        let members = match mark {
            Some(mark) => Vec::from_iter(mark.journal),
            None => {
                let links = folder::numbers(dir, journal::EXTENSION)?.into_iter();
                links.map(|id| Membership { id, settled: 0, seen: 0 }).collect()
            }
        };
        let mut is_known = true;
        for member in members {
            let path = journal::link_path(dir, member.id);
            let read = || {
                let records = Records::read_past_damage(
                    &header::open(&path)?,
                    &path,
                    member,
                    member.settled,
                    Extent::File,
                )?;
                let moved =
                    mark.map(|mark| recovery::past_transactions(mark, &records, &path)).transpose()?;
                Ok((records, moved))
            };
            match self.note(read())? {
                Some((records, moved)) => {
                    is_known &= self.note(records.damage(&path).map_or(Ok(()), Err))?.is_some();
                    self.parts.extend(records.parts.into_iter().map(|(part, _)| part));
                    mark = moved;
                }
                None => is_known = false,
            }
        }
        self.transactions_end = mark.filter(|_| is_known).map(|mark| mark.end.offset);
        Ok(mark)
    }

    /// Lists the records before `offset` that were not found.
    fn lose_until(&mut self, offset: u64, dir: &Path) {
        if offset > self.offset {
            let missing = || {
                damaged(
                    &folder::numbered(dir, self.offset, SEGMENT),
                    0,
                    "the file is missing, or the one before it was cut short",
                )
            };
            let cause = self.damage.take().unwrap_or_else(missing);
            self.losses.push(Loss { offsets: Some(self.offset..offset), cause });
            self.offset = offset;
        }
    }

    /// Searches a `segment`, or else the compacted part.
    fn file(&mut self, path: PathBuf, segment: Option<u64>) -> Result<()> {
        let search = |mut file: FrameFile| {
            let Some(segment) = segment else { return self.frames(&mut file, header::BASE) };
            let repairs = Repairs::find((segment, file.file(), file.path()), self.parts.iter())?;
            self.frames(&mut file.with_repairs(repairs), header::SEGMENT)
        };
        match FrameFile::open(path).and_then(search) {
            Err(error @ (Error::Unsupported(_) | Error::Interrupted(_))) => return Err(error),
            Err(error) => _ = self.damage.get_or_insert(error),
            Ok(()) => {}
        }
        Ok(())
    }

    fn frames(&mut self, file: &mut FrameFile, kind: Kind) -> Result<()> {
        let (len, path) = (file.len()?, file.path().to_owned());
        let dir = path.parent().unwrap_or(&path);
        // Where the batch under way started, if all its frames so far are whole.
        let mut batch: Option<(u64, u64)> = None;
        let mut previous = None;
        let mut byte = match file.header(kind, |reader| reader.take(reader.rest().len()).map(drop)) {
            Ok(((), first_byte)) => first_byte,
            Err(newer @ Error::Unsupported(_)) => return Err(newer),
            Err(error) => {
                self.damage.get_or_insert(error);
                next_frame(file, 0, len)
            }
        };
        while byte < len {
            check_cancelled()?;
            let checked = file
                .frame(byte, len)
                .and_then(|frame| frame.for_each(|_| ()).map(|()| (frame.head, frame.bytes.len())));
            let (head, frame_len) = match checked {
                Ok(checked) => checked,
                Err(error) => {
                    self.damage.get_or_insert(error);
                    (byte, batch, previous) = (next_frame(file, byte, len), None, None);
                    continue;
                }
            };
            let end = byte + frame_len as u64;
            if head.has(JOURNALED) && self.transactions_end.is_some_and(|last| head.end_offset > last) {
                (byte, batch) = (end, None);
                continue;
            }
            match previous.replace(head) {
                // Left by a write that was undone.
                Some(previous)
                    if (previous.end_offset, previous.epoch) != (head.offset, head.epoch_before) =>
                {
                    break;
                }
                _ if head.has(COMPACTED | STARTS_BATCH) => batch = Some((byte, head.offset)),
                _ => {}
            }
            if head.has(COMPACTED | ENDS_BATCH)
                && let Some((start, offset)) = batch.take().filter(|&(_, offset)| offset >= self.offset)
            {
                self.lose_until(offset, dir);
                match self.stretches.last_mut() {
                    Some(last) if last.path == path && last.bytes.end == start => last.bytes.end = end,
                    _ => {
                        let (path, repairs) = (path.clone(), file.repairs().clone());
                        self.stretches.push(Stretch { path, repairs, bytes: start..end });
                    }
                }
                (self.offset, self.copied_end, self.damage) = (head.end_offset, head.end_offset, None);
                self.timestamp = head.timestamp;
            }
            byte = end;
        }
        Ok(())
    }

    fn copy(&self, mut base: BaseWriter) -> Result<u64> {
        let mut count = 0;
        for Stretch { path, repairs, bytes: stretch } in &self.stretches {
            let (mut file, mut byte) =
                (FrameFile::open(path.clone())?.with_repairs(repairs.clone()), stretch.start);
            while byte < stretch.end {
                check_cancelled()?;
                let frame = file.frame(byte, stretch.end)?;
                frame.try_for_each(|record| base.push(record).map(|()| count += 1))?;
                byte += frame.bytes.len() as u64;
            }
        }
        base.finish().map(|_| count)
    }
}

/// The first byte after `broken` at which a whole frame starts, or else `len`.
fn next_frame(file: &mut FrameFile, broken: u64, len: u64) -> u64 {
    const STEP: usize = 4096;
    // Going by the broken frame's length, where that works, passes over values that look like frames.
    if let Ok(Some((head, claimed))) = file.peek(broken)
        && let next = broken + claimed as u64
        && (next == len || file.frame(next, len).is_ok_and(|frame| frame.head.offset == head.end_offset))
    {
        return next;
    }
    let mut window = [0; STEP + HEAD_LEN];
    for start in (broken + 1..len).step_by(STEP) {
        // A sector that cannot be read is passed over like any other damage.
        let Ok(bytes) = file.read_at(start, &mut window) else { continue };
        let claims = (0..bytes.len().min(STEP)).filter(|&index| claimed_frame(&bytes[index..]).is_some());
        if let Some(byte) =
            claims.map(|index| start + index as u64).find(|&byte| file.frame(byte, len).is_ok())
        {
            return byte;
        }
    }
    len
}
