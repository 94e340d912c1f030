//! Finding the whole batches past the mark.
//!
//! They are there when a writer died before it published its mark, or when the machine lost the mark, which is
//! not synced. The next writer adopts them. Until then each reader does so for itself, and writes nothing.

use std::fs::File;
use std::io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
use std::path::Path;

use keyfold_log::{Error, Result};

use crate::folder::Folder;
use crate::frame::{ENDS_BATCH, FOLLOWS_SYNC};
use crate::frame_file::FrameFile;
use crate::header::{self, damaged};
use crate::locks;
use crate::mark::{Mark, Point};

/// Whether anything but padding follows `end` in its segment.
pub(crate) fn has_tail(segment: &File, path: &Path, end: Point) -> Result<bool> {
    match header::read_at(segment, path, end.byte - 1, &mut [0; 9])? {
        [] => {
            let len = segment.metadata().map_err(|cause| Error::io(path, cause))?.len();
            Err(damaged(path, len, format!("the file ends here, but {} bytes were committed", end.byte)))
        }
        [_, tail @ ..] => Ok(tail.iter().any(|&byte| byte != 0)),
    }
}

/// The end of the last whole batch after `from`.
pub(crate) fn last_whole_batch(segment: &mut FrameFile, from: Point) -> Result<Point> {
    let (limit, len) = (last_claimed_batch(segment, from)?.byte, segment.len()?);
    let (mut at, mut whole, mut broken) = (from, from, None);
    while at.byte < limit {
        let (head, frame_len) = match segment.frame(at.byte, limit.min(len)) {
            Ok(frame) => match broken {
                // The broken frame had been synced, so no crash tore it.
                Some(error) if frame.head.has(FOLLOWS_SYNC) => return Err(error),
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
}

impl From<Mark> for Committed {
    fn from(mark: Mark) -> Self {
        Self { published: mark, mark }
    }
}

/// All that was committed before this call. `known`, an earlier result, saves work.
pub(crate) fn committed(folder: &Folder, known: Option<Committed>) -> Result<Committed> {
    folder.check_present()?;
    let published = folder.mark()?;
    let known = known.filter(|known| known.published == published).unwrap_or(published.into());
    match adopt(folder, known.mark.end) {
        Ok(Some(end)) if end == known.mark.end => Ok(known),
        // A writer publishes the whole batches before it writes anything, so if the mark has moved it covers them.
        outcome => match (folder.mark()?, outcome) {
            (mark, _) if mark != published => Ok(mark.into()),
            (_, Ok(None)) => Ok(known),
            (_, Ok(Some(end))) => Ok(Committed { published, mark: Mark { end, ..published } }),
            (_, Err(error)) => Err(folder.explain(error)),
        },
    }
}

/// Syncs the whole batches after `from` and returns their end, unless a live writer may yet take them back.
fn adopt(folder: &Folder, from: Point) -> Result<Option<Point>> {
    let mut segment = FrameFile::open(folder.segment_path(from.segment))?;
    if !has_tail(segment.file(), segment.path(), from)? {
        return Ok(Some(from));
    }
    if locks::is_held(segment.file(), segment.path())? {
        return Ok(None);
    }
    let claimed = last_claimed_batch(&segment, from)?;
    let end = last_whole_batch(&mut segment, from);
    if locks::is_held(segment.file(), segment.path())? || last_claimed_batch(&segment, from)? != claimed {
        return Ok(None);
    }
    let end = end?;
    if end != from {
        match folder.options.files.sync_path(segment.path()) {
            // What cannot be written has nothing to sync.
            Err(error) if error.is_io(ReadOnlyFilesystem) || error.is_io(InvalidInput) => {}
            outcome => outcome?,
        }
    }
    Ok(Some(end))
}
