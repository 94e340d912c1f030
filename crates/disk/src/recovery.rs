//! Finding the whole batches past the mark.
//!
//! They are there when a writer died before it published its mark, or when the machine lost the mark, which is
//! not synced. The next writer adopts them. Until then each reader does so for itself, and writes nothing.

use std::fs::File;
use std::io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
use std::path::Path;

use keyfold_log::{Error, Result};

use crate::folder::Folder;
use crate::frame::{ENDS_BATCH, FOLLOWS_SYNC, JOURNALED};
use crate::frame_file::FrameFile;
use crate::header::{self, damaged};
use crate::journal::{self, Extent, Records};
use crate::locks;
use crate::mark::{Mark, Membership, Point};
use crate::repairs::Repairs;

/// What follows a point in its segment.
#[derive(PartialEq, Eq)]
pub(crate) enum Tail {
    Nothing,
    Padding,
    Frames,
}

/// Whether anything but padding follows `end` in its segment.
pub(crate) fn has_tail(segment: &File, path: &Path, repairs: &Repairs, end: Point) -> Result<bool> {
    Ok(tail(segment, path, repairs, end)? == Tail::Frames)
}

pub(crate) fn tail(segment: &File, path: &Path, repairs: &Repairs, end: Point) -> Result<Tail> {
    match repairs.read_at(segment, path, end.byte - 1, &mut [0; 9])? {
        [] => {
            let len = segment.metadata().map_err(|cause| Error::io(path, cause))?.len();
            Err(damaged(path, len, format!("the file ends here, but {} bytes were committed", end.byte)))
        }
        [_] => Ok(Tail::Nothing),
        [_, tail @ ..] if tail.iter().all(|&byte| byte == 0) => Ok(Tail::Padding),
        _ => Ok(Tail::Frames),
    }
}

/// `mark`, moved past its log's parts among `records`, which were read from `path`.
pub(crate) fn past_transactions(mut mark: Mark, records: &Records, path: &Path) -> Result<Mark> {
    for (part, record) in &records.parts {
        if part.end.segment != mark.end.segment {
            return Err(damaged(
                path,
                record.start,
                "a transaction names another segment than the table's head",
            ));
        }
        if let Some(member) = mark.journal.as_mut().filter(|member| record.end > member.seen) {
            (mark.end, member.seen) = (part.end, record.end);
        }
    }
    Ok(mark)
}

/// The end of the last whole batch after `from`, which is past all that the journal commits.
pub(crate) fn last_whole_batch(segment: &mut FrameFile, from: Point) -> Result<Point> {
    let (limit, len) = (last_claimed_batch(segment, from)?.byte, segment.len()?);
    let (mut at, mut whole, mut broken) = (from, from, None);
    while at.byte < limit {
        let (head, frame_len) = match segment.frame(at.byte, limit.min(len)) {
            Ok(frame) => match broken {
                // The broken frame had been synced, so no crash tore it.
                Some(error) if frame.head.has(FOLLOWS_SYNC) => return Err(error),
                None if frame.head.has(JOURNALED) => {
                    broken =
                        Some(frame.damaged("the journal lacks this transaction, though others follow it"));
                    (frame.head, frame.bytes.len())
                }
                _ => (frame.head, frame.bytes.len()),
            },
            Err(error @ Error::Damaged { .. }) => {
                broken.get_or_insert(error);
                let Some(claimed) = segment.peek(at.byte)? else { break };
                claimed
            }
            Err(error) => return Err(error),
        };
        at = head.end(at, frame_len);
        if head.has(ENDS_BATCH) && broken.is_none() {
            whole = at;
        }
    }
    Ok(whole)
}

/// As [`last_whole_batch`], by the frames' heads alone. An abandoned import of gigabytes is passed over quickly.
fn last_claimed_batch(segment: &FrameFile, from: Point) -> Result<Point> {
    let (mut at, mut claimed) = (from, from);
    while let Some((head, len)) = segment.peek(at.byte)?.filter(|(head, _)| head.continues(at)) {
        at = head.end(at, len);
        if head.has(ENDS_BATCH) {
            claimed = at;
        }
    }
    Ok(claimed)
}

/// How far a reader may go.
#[derive(Clone, Copy)]
pub(crate) struct Committed {
    pub(crate) published: Mark,
    /// The published mark, moved past what this reader has adopted.
    pub(crate) mark: Mark,
    /// The last transaction that it found without a seal.
    pub(crate) unsealed: Option<Verdict>,
}

/// What a reader made of a record that lacks its seal. While a dying writer lets go of its locks, readers of two logs
/// may differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// The journal's id, and the end of the record.
    pub(crate) record: (u64, u64),
    pub(crate) counts: bool,
}

impl From<Mark> for Committed {
    fn from(mark: Mark) -> Self {
        Self { published: mark, mark, unsealed: None }
    }
}

/// All that was committed before this call. `known`, an earlier result, saves work.
pub(crate) fn committed(folder: &Folder, known: Option<Committed>) -> Result<Committed> {
    if let Some(mark) = known.and_then(|_| *folder.locked_mark.lock()) {
        return Ok(mark.into());
    }
    folder.check_present()?;
    committed_past(folder, folder.mark()?, known)
}

/// The same for a caller who has just read `published`, and checks for itself that the log has not been dropped.
pub(crate) fn committed_past(
    folder: &Folder,
    published: Mark,
    known: Option<Committed>,
) -> Result<Committed> {
    let mut from = known.filter(|known| known.published == published).unwrap_or(published.into());
    // A record that did not count is judged again.
    from.unsealed.take_if(|verdict| !verdict.counts);
    if known.is_some() && surely_ends_at(folder, from.mark.end) {
        return Ok(from);
    }
    match adopt(folder, from, known.is_none()) {
        Ok(None) => Ok(from),
        // A writer publishes the whole batches before it writes anything, so if the mark has moved it covers them.
        outcome => match (folder.mark()?, outcome) {
            (mark, _) if mark != published => Ok(mark.into()),
            (_, Ok(adopted)) => Ok(adopted.unwrap_or(from)),
            (_, Err(error)) => Err(folder.explain(error)),
        },
    }
}

/// The end of what [`committed`] would give, if that takes no waiting and no recovery.
pub(crate) fn sure_end(folder: &Folder) -> Option<Point> {
    if let Some(mark) = *folder.locked_mark.lock() {
        return Some(mark.end);
    }
    folder.mark_at_once().map(|mark| mark.end).filter(|&end| surely_ends_at(folder, end))
}

/// True if a look at the segment that is kept open finds no frame after `end`.
fn surely_ends_at(folder: &Folder, end: Point) -> bool {
    let repairs = folder.repairs.lock().of_segment(end.segment);
    let kept = folder.last_segment.get(end.segment, || folder.segment_path(end.segment));
    kept.is_some_and(|kept| matches!(has_tail(&kept.file, &kept.path, &repairs, end), Ok(false)))
}

/// Moves `from` past what is committed after it. It is `None` if nothing at all follows.
///
/// A loss of power may leave no trace of a transaction but its record, so the `is_first` look reads the journal anyway.
fn adopt(folder: &Folder, mut from: Committed, is_first: bool) -> Result<Option<Committed>> {
    let mut segment = folder.segment_file(from.mark.end.segment)?;
    let has_tail =
        |segment: &FrameFile, end| has_tail(segment.file(), segment.path(), segment.repairs(), end);
    let member = from.mark.journal;
    if !(is_first && member.is_some() || has_tail(&segment, from.mark.end)?) {
        return Ok(None);
    }
    if let Some(member) = member {
        let records = read_transactions(folder, &segment, member, is_first, &mut from)?;
        if is_first {
            let parts = records.parts.iter().map(|(part, _)| part);
            let repairs = Repairs::find((from.mark.end.segment, segment.file(), segment.path()), parts)?;
            *folder.repairs.lock() = repairs.clone();
            segment = segment.with_repairs(repairs);
        }
    }
    if has_tail(&segment, from.mark.end)? {
        from.mark.end = adopt_batches(folder, &mut segment, from.mark.end)?;
    }
    Ok(Some(from))
}

/// Reads the journal, and moves `committed` past the transactions that no writer can take back.
fn read_transactions(
    folder: &Folder,
    segment: &FrameFile,
    member: Membership,
    is_first: bool,
    committed: &mut Committed,
) -> Result<Records> {
    let path = journal::link_path(&folder.dir, member.id);
    let file = header::open(&path)?;
    let (start, extent) =
        if is_first { (member.settled, Extent::File) } else { (member.seen, Extent::Records) };
    let read = || Records::read(&file, &path, member, start, extent);
    let mut records = read()?;
    if records.ends_in_unsealed_part() && records.end > member.seen {
        // Its writer has gone if the segment is not locked, but may have taken the record back first.
        let counts =
            !locks::is_held(segment.file(), segment.path())? && read()?.parts.starts_with(&records.parts);
        committed.unsealed = Some(Verdict { record: (records.id, records.end), counts });
        if counts {
            sync_if_able(folder, &path)?;
        } else {
            records.parts.pop();
        }
    }
    committed.mark = past_transactions(committed.mark, &records, &path)?;
    Ok(records)
}

/// Syncs the whole batches after `from` and returns their end, unless a live writer may yet take them back.
fn adopt_batches(folder: &Folder, segment: &mut FrameFile, from: Point) -> Result<Point> {
    if locks::is_held(segment.file(), segment.path())? {
        return Ok(from);
    }
    let claimed = last_claimed_batch(segment, from)?;
    let end = last_whole_batch(segment, from);
    if locks::is_held(segment.file(), segment.path())? || last_claimed_batch(segment, from)? != claimed {
        return Ok(from);
    }
    let end = end?;
    if end != from {
        sync_if_able(folder, segment.path())?;
    }
    Ok(end)
}

fn sync_if_able(folder: &Folder, path: &Path) -> Result<()> {
    match folder.options.files.sync_path(path) {
        // What cannot be written has nothing to sync.
        Err(error) if error.is_io(ReadOnlyFilesystem) || error.is_io(InvalidInput) => Ok(()),
        outcome => outcome,
    }
}
