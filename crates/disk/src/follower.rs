//! Follows a log on disk.

use std::sync::Arc;
use std::task::Waker;

use keyfold_log::{Error, Follower, Position, Record, Reset, Result, Span, Step};
use rustix::io::Errno;

use crate::cursor::Cursor;
use crate::file_cache::Cached;
use crate::folder::Folder;
use crate::frame::ENDS_BATCH;
use crate::mark::Point;
use crate::recovery::{self, Committed};
use crate::stragglers::{self, Listed};
use crate::watcher::Watch;

const POLL_BYTES: usize = 1 << 20;

pub(crate) struct DiskFollower {
    folder: Arc<Folder>,
    committed: Committed,
    position: Position,
    /// Of the last batch that was given.
    spans: Vec<Span>,
    /// Whether `position` has been found in this history.
    trusted: bool,
    /// It may be closed between any two polls, and is then found again from `position` and `inside_batch`.
    cursor: Cached<Cursor>,
    /// How far a batch has been given, while it is unfinished.
    inside_batch: Option<Point>,
    /// That of the mark under which the cursor was opened.
    purged_end: u64,
    /// Why a frame whose checksum held could not be given.
    undecodable: Option<Error>,
    /// The generation and position at which damage was last met. It is kept across a reset, which may lead back there.
    stumbled_at: Option<(u64, Position)>,
    /// The offset at which the catch-up that was asked for is proven.
    target: Option<u64>,
    waking: Option<(Arc<Waker>, Watch, Listed)>,
}

impl DiskFollower {
    pub(crate) fn new(folder: Arc<Folder>, from: Option<&Position>) -> Result<Self> {
        let committed = recovery::committed(&folder, None).map_err(shortage_is_outage)?;
        let position = from.cloned().unwrap_or_else(|| Point::ORIGIN.position(folder.identity.id));
        let target = Some(committed.mark.end.offset);
        Ok(Self {
            folder,
            committed,
            position,
            spans: Vec::new(),
            trusted: false,
            cursor: Cached::default(),
            inside_batch: None,
            purged_end: 0,
            undecodable: None,
            stumbled_at: None,
            target,
            waking: None,
        })
    }

    /// Reads the mark again. It may lack a transaction that the followers of other logs have been given, so once all
    /// before it has been read, this looks past it.
    fn refresh(&mut self) -> Result<()> {
        let published = self.folder.mark()?;
        if published.journal.is_some() && published.end.offset <= self.committed.mark.end.offset {
            self.advance_to(recovery::committed_past(&self.folder, published, Some(self.committed))?);
        } else if published != self.committed.published {
            self.advance_to(published.into());
        }
        Ok(())
    }

    fn advance_to(&mut self, committed: Committed) {
        // Only a copy restored in place goes back or ends differently, and the position must then be checked again.
        let (known, end) = (self.committed.mark.end, committed.mark.end);
        if end.offset < known.offset || end.offset == known.offset && end.epoch != known.epoch {
            self.cursor.take();
            self.trusted = false;
        }
        self.committed = committed;
    }

    fn reset(&mut self, reason: Reset) -> Result<Step> {
        self.catch_up()?;
        self.position = Point::ORIGIN.position(self.folder.identity.id);
        self.cursor.take();
        self.inside_batch = None;
        Ok(Step::Reset(reason))
    }

    /// As a poll, except that the caller carries out a reset.
    fn step(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        let from = self.inside_batch.map_or(0, |at| at.offset).max(self.position.offset(0));
        let is_between_batches = self.inside_batch.is_none();
        if self.target.is_none() && from >= self.committed.mark.end.offset {
            self.refresh()?;
        }
        let (folder, mark) = (&*self.folder, &self.committed.mark);
        let mut take_proof = || self.target.take_if(|target| *target <= from && is_between_batches).is_some();
        // A follower at the end leaves its cursor alone, so that the cache can close it.
        if self.trusted && is_between_batches && from >= mark.end.offset {
            return if take_proof() {
                Ok(Step::CaughtUp)
            } else {
                folder.check_present().map(|()| Step::Idle)
            };
        }
        let opened = self.cursor.get_or_open(|| {
            let found = match self.inside_batch {
                _ if self.position.log_id != folder.identity.id => Ok(Err(Reset::OtherHistory)),
                Some(_) if !self.trusted => Ok(Err(Reset::OtherHistory)),
                Some(at) => Cursor::resume(folder, mark, at, self.purged_end),
                None => Cursor::seek(folder, mark, Point::claimed_by(&self.position), self.trusted),
            };
            let cursor = found.map_err(Err)?.map_err(|reason| Ok(Step::Reset(reason)))?;
            self.purged_end = mark.purged_end;
            Ok(cursor)
        });
        let mut cursor = match opened {
            Ok(cursor) => cursor,
            Err(outcome) => return outcome,
        };
        self.trusted = true;
        if take_proof() {
            return Ok(Step::CaughtUp);
        }
        let mut given = 0;
        while given < POLL_BYTES {
            let Some((frame, end)) = cursor.next(folder, mark)? else {
                return folder.check_present().map(|()| Step::Idle);
            };
            self.inside_batch = Some(end);
            let decoded = if frame.head.offset >= from {
                frame.for_each(&mut *sink)
            } else {
                frame.for_each(|record| {
                    Some(record).filter(|record| record.offset >= from).map_or((), &mut *sink)
                })
            };
            if let Err(error) = decoded.and_then(|()| frame.read_spans(&mut self.spans)) {
                // The cursor is past this frame, and going on from there would skip it.
                self.undecodable = Some(error.clone());
                return Err(error);
            }
            if frame.head.has(ENDS_BATCH) {
                (self.position, self.inside_batch) = (end.position(folder.identity.id), None);
                stragglers::wake_others(folder, &self.spans);
                return Ok(Step::Commit);
            }
            given += frame.decoded_len();
        }
        Ok(Step::More)
    }

    /// Steps, and looks again for a file that is missing.
    fn step_past_compaction(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        self.undecodable.clone().map_or(Ok(()), Err)?;
        loop {
            let before = self.inside_batch;
            let error = match self.step(sink) {
                Ok(Step::Reset(reason)) => return self.reset(reason),
                // Trying again may end in a reset, which cannot follow records in one poll.
                Err(error @ Error::Damaged { .. }) if self.inside_batch == before => error,
                outcome => return outcome,
            };
            // Compaction may have deleted the file, and its new base then has the records.
            self.folder.check_present()?;
            self.cursor.take();
            self.refresh()?;
            let place = Some((self.committed.mark.generation, self.position.clone()));
            if std::mem::replace(&mut self.stumbled_at, place) == self.stumbled_at {
                return Err(error);
            }
        }
    }
}

/// Even an idle follower opens files, so running out of descriptors for a while must not end it.
fn shortage_is_outage(error: Error) -> Error {
    match &error {
        Error::Io { cause, .. }
            if matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)) =>
        {
            Error::Unavailable(format!("{error}. Close some files or connections, or raise `ulimit -n`"))
        }
        _ => error,
    }
}

impl Follower for DiskFollower {
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        self.step_past_compaction(sink).map_err(shortage_is_outage)
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn transaction(&self) -> &[Span] {
        &self.spans
    }

    fn catch_up(&mut self) -> Result<()> {
        let committed = recovery::committed(&self.folder, Some(self.committed));
        self.advance_to(committed.map_err(shortage_is_outage)?);
        self.target = Some(self.committed.mark.end.offset);
        Ok(())
    }

    fn set_waker(&mut self, waker: Waker) -> Result<()> {
        let waking =
            (self.folder.wakers.register(waker), Watch::new(&self.folder)?, Listed::new(&self.folder));
        self.waking.insert(waking).0.wake_by_ref();
        Ok(())
    }

    fn lag(&self) -> u64 {
        self.committed.mark.end.offset.saturating_sub(self.position.offset(0))
    }
}
