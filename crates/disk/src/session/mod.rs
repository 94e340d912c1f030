//! Changing a log, under the lock that shuts out other processes' writers.

mod recover;
mod together;

use std::sync::atomic::Ordering;
use std::time::Instant;

use keyfold_log::{AppendError, Batch, Error, Result, next_timestamp};
use parking_lot::{MappedMutexGuard, MutexGuard};

pub(crate) use self::together::commit_together;
use crate::appender::{self, AppendFiles, AppendProgress, Appender, Segment};
use crate::compression::Bodies;
use crate::fair_lock::Turn;
use crate::folder::Folder;
use crate::forecast::{Forecast, extra_weight};
use crate::frame::{self, COMPRESSED, ENDS_BATCH, FOLLOWS_SYNC, HEAD_LEN, Head, STARTS_BATCH};
use crate::header::missing_is_damage;
use crate::locks::{self, KeptOpen, LockHolder};
use crate::mark::{self, MARK_AT, MAX_SEGMENT_BYTES, Mark, Point};
use crate::upgrade;

/// Frames are written out once this many bytes of them wait.
const WRITE_BYTES: usize = 256 << 10;
/// After this many commits without going idle, a log is likely to get more, so that padding the segment pays.
const COMMITS_BEFORE_PADDING: u64 = 8;
static ZEROS: [u8; 256 << 10] = [0; _];

/// One holding of the lock. Dropping it undoes what it has not committed.
pub(crate) struct Session<'a> {
    folder: &'a Folder,
    appender: &'a Appender,
    _head_lock: KeptOpen,
    segment_lock: Option<KeptOpen>,
    files: MappedMutexGuard<'a, AppendFiles>,
    progress: MutexGuard<'a, AppendProgress>,
    pub(crate) mark: Mark,
    /// After the frames staged so far.
    end: Point,
    forecast: Forecast,
    epoch: u64,
    inside_batch: bool,
    /// Whether the segment may hold bytes past the mark.
    dirty: bool,
    /// It comes last, so that the next thread finds all the rest released.
    _turn: Turn<'a>,
}

impl<'a> Session<'a> {
    /// Takes the lock, and finishes or undoes what a dead writer left.
    pub(crate) fn start(appender: &'a Appender) -> Result<Self> {
        Self::start_by(appender, None)
    }

    /// As [`start`](Self::start), but the wait for the lock is interrupted at `deadline`.
    pub(crate) fn start_by(appender: &'a Appender, deadline: Option<Instant>) -> Result<Self> {
        let folder = &*appender.folder;
        let (dir, name) = (&folder.dir, &folder.identity.name);
        upgrade::store_of(appender)?;
        let describe = || appender::current_writer(dir, name).describe();
        let turn = locks::until(deadline, || appender.turns.lock(describe))?;
        if let Some(cause) = appender.poison.get() {
            return Err(Error::Invalid(format!(
                "the table {name:?} takes no writes until it is opened again: {cause}"
            )));
        }
        let files = appender.files.get_or_open(|| AppendFiles::open(&appender.folder))?;
        let head = (&*folder.head_path, files.head.as_file());
        let lock = || {
            appender::take_writers_lock((dir, &files.dir), head, name, &folder.options, &appender.skips_line)
        };
        let head_lock = locks::until(deadline, lock).map_err(|error| folder.explain(error))?;
        let mut session = Self {
            folder,
            appender,
            _head_lock: head_lock,
            segment_lock: None,
            files,
            progress: appender.progress.lock(),
            mark: Mark::EMPTY,
            end: Point::ORIGIN,
            forecast: Forecast::EMPTY,
            epoch: 0,
            inside_batch: false,
            dirty: false,
            _turn: turn,
        };
        session.recover()?;
        (session.end, session.forecast) = (session.mark.end, session.mark.forecast);
        *folder.locked_mark.lock() = Some(session.mark);
        Ok(session)
    }

    /// The segment in which the mark ends.
    fn segment(&mut self) -> Result<&mut Segment> {
        let start = self.mark.end.segment;
        let segment = match self.files.segment.take() {
            Some(segment) if segment.start == start => segment,
            _ => {
                let (checked, _) = self.folder.open_segment(start)?;
                let file = self.folder.options.files.open(checked.path()).map_err(missing_is_damage)?;
                Segment { file, start, is_recovered: false, extended: 0, zeroed: 0 }
            }
        };
        Ok(self.files.segment.insert(segment))
    }

    fn poison_on_failure(&mut self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| _ = self.appender.poison.set(error.clone()))
    }

    fn sync_segment(&mut self) -> Result<()> {
        let outcome = self.segment()?.file.sync();
        self.poison_on_failure(outcome)?;
        self.mark.journal.iter_mut().for_each(|member| member.settled = member.seen);
        Ok(())
    }

    /// Ends the segment at `byte`, durably.
    fn cut(&mut self, byte: u64) -> Result<()> {
        self.replay()?;
        let segment = self.segment()?;
        (segment.extended, segment.zeroed) = (0, 0);
        segment.file.set_len(byte)?;
        self.sync_segment()
    }

    /// Has this handle's readers go by the files again. It comes before any write to them, and before the lock is released.
    fn withdraw_mark(&self) {
        *self.folder.locked_mark.lock() = None;
    }

    fn publish(&mut self) -> Result<()> {
        self.withdraw_mark();
        self.files.head.write_at(MARK_AT, &self.mark.encode())
    }

    /// Publishes the mark, and waits until a crash cannot bring back an older one.
    pub(crate) fn publish_durably(&mut self) -> Result<()> {
        self.publish()?;
        let outcome = self.files.head.sync();
        self.poison_on_failure(outcome)
    }

    /// Seals the last segment, unless it is empty, and starts another.
    pub(crate) fn roll(&mut self) -> Result<()> {
        let (folder, end) = (self.folder, self.mark.end);
        if end.offset == end.segment {
            return Ok(());
        }
        self.cut(end.byte)?;
        folder.identity.write_segment(&folder.options.files, &folder.dir, end)?;
        folder.options.files.sync_path(&folder.dir)?;
        self.mark = Mark { end: end.in_new_segment(), sealed_bytes: self.mark.size(), ..self.mark };
        self.end = self.mark.end;
        self.publish()
    }

    /// Gets ready for [`stage`](Self::stage).
    pub(crate) fn prepare(&mut self) -> Result<()> {
        if self.mark.end.byte >= self.segment_limit() {
            self.roll()?;
        }
        let end = self.mark.end;
        if end.offset == end.segment {
            // Recovery looks only in the segment that the mark names, so that mark must be durable first.
            // The process that made this segment may have died before it synced.
            self.publish_durably()?;
            if let Some(tables) = self.folder.dir.parent().filter(|_| end.offset == 0) {
                self.folder.options.files.sync_path(tables)?;
            }
        }
        let goes_on = self.progress.left_at == Some((end.offset, end.epoch));
        self.epoch = if goes_on { end.epoch } else { mark::new_epoch() };
        // This lock tells readers that frames past the mark belong to a live writer, who may still undo them.
        let (folder, file) = (self.folder, &self.segment()?.file);
        let reader = || LockHolder {
            process: None,
            activity: format!("reading the table {:?}", folder.identity.name),
        };
        self.segment_lock =
            Some(locks::lock_kept_open(file.as_file(), file.path(), &folder.options, || (), reader)?);
        Ok(())
    }

    /// A segment is a quarter of its log at most, so that compaction frees most of what it passes.
    fn segment_limit(&self) -> u64 {
        (self.mark.sealed_bytes / 4).max(self.folder.options.tuning.segment_bytes).min(MAX_SEGMENT_BYTES / 2)
    }

    /// How many times this handle has committed.
    pub(crate) fn commits(&self) -> u64 {
        self.progress.commits
    }

    /// Adds `writes` to the batch under way.
    pub(crate) fn stage(&mut self, writes: &Batch, ends_batch: bool) -> Result<()> {
        let timestamp = self.next_timestamp();
        let mut bodies =
            Bodies::new(writes, self.folder.options.tuning.frame_bytes.clamp(1, frame::MAX_FILL));
        self.forecast.deletes = self.forecast.deletes.saturating_add(writes.tombstones() as u64);
        while let Some(body) = bodies.next() {
            let ends = if ends_batch && bodies.is_empty() { ENDS_BATCH } else { 0 };
            let compressed = if body.compressed.is_some() { COMPRESSED } else { 0 };
            let extra = extra_weight(HEAD_LEN + body.stored().len(), HEAD_LEN + body.records.len());
            self.forecast.extra_weight = self.forecast.extra_weight.saturating_add(extra);
            self.stage_frame(ends | compressed, timestamp, body.count, body.stored())?;
        }
        Ok(())
    }

    fn next_timestamp(&self) -> i64 {
        next_timestamp(self.end.timestamp, self.folder.options.clock.now_ms())
    }

    fn stage_frame(&mut self, mut flags: u8, timestamp: i64, count: u64, body: &[u8]) -> Result<()> {
        if !std::mem::replace(&mut self.inside_batch, flags & ENDS_BATCH == 0) {
            flags |= STARTS_BATCH;
        }
        if !self.has_staged() {
            flags |= FOLLOWS_SYNC;
        }
        let Point { offset, epoch: epoch_before, .. } = self.end;
        let head =
            Head { flags, offset, end_offset: offset + count, timestamp, epoch: self.epoch, epoch_before };
        head.encode(body, &mut self.files.staged);
        self.end = head.end(self.end, HEAD_LEN + body.len());
        if self.files.staged.len() >= WRITE_BYTES { self.write_staged() } else { Ok(()) }
    }

    pub(crate) fn has_staged(&self) -> bool {
        self.end != self.mark.end
    }

    fn write_staged(&mut self) -> Result<()> {
        self.withdraw_mark();
        self.dirty = true;
        let (mut staged, end) = (std::mem::take(&mut self.files.staged), self.end.byte);
        let outcome = self.segment()?.file.write_at(end - staged.len() as u64, &staged);
        staged.clear();
        staged.shrink_to(4 * WRITE_BYTES);
        self.files.staged = staged;
        outcome
    }

    /// A sync that changes the file's length, or finds it blocks, costs the file system a write of its own.
    /// Measured on ext4: 115 against 76 µs for a small append, and 247 against 78 µs for one of 16 kB.
    fn pad(&mut self) -> Result<()> {
        let (end, written, limit) = (self.end.byte, self.end.byte - self.mark.end.byte, self.segment_limit());
        let segment = self.segment()?;
        if written <= ZEROS.len() as u64 / 4 && end > segment.zeroed && end < limit {
            segment.zeroed = limit.min(end + end.clamp(4096, ZEROS.len() as u64));
            segment.extended = segment.extended.max(segment.zeroed);
            return segment.file.write_at(end, &ZEROS[..(segment.zeroed - end) as usize]);
        }
        self.extend()
    }

    /// Pads the segment with a hole, up to its limit.
    fn extend(&mut self) -> Result<()> {
        let (end, limit) = (self.end.byte, self.segment_limit());
        let segment = self.segment()?;
        if end > segment.extended && end < limit {
            segment.extended = limit;
            segment.file.set_len(limit)?;
        }
        Ok(())
    }

    /// Syncs what is staged and shows it to readers.
    pub(crate) fn commit(&mut self) -> Result<(), AppendError> {
        if !self.has_staged() {
            return Ok(());
        }
        self.write_staged().map_err(|error| self.undo(error))?;
        if self.files.commits >= COMMITS_BEFORE_PADDING {
            // A disk with no room for padding still has the batch.
            let _ = self.pad();
        }
        self.sync_segment().map_err(|error| self.undo(error))?;
        self.publish_commit()?;
        // The commit stands in any case, and the next one tries again.
        let _ = self.leave_unused_journal();
        Ok(())
    }

    /// Moves the mark past what is staged, which is durable.
    fn publish_commit(&mut self) -> Result<(), AppendError> {
        (self.mark.end, self.mark.forecast, self.dirty) = (self.end, self.forecast, false);
        self.progress.left_at = Some((self.end.offset, self.end.epoch));
        self.progress.commits += 1;
        self.files.commits += 1;
        self.folder.own_end.store(self.end.offset, Ordering::Release);
        // If this fails, another writer publishes that end, which is then news.
        let folder = self.folder;
        let forget = |_: &Error| folder.own_end.store(u64::MAX, Ordering::Release);
        self.publish().inspect_err(forget).map_err(AppendError::Unknown)
    }

    /// Takes back what is staged, and says whether it is surely gone.
    pub(crate) fn undo(&mut self, cause: Error) -> AppendError {
        if self.discard().is_ok() && self.appender.poison.get().is_none() {
            AppendError::Refused(cause)
        } else {
            AppendError::Unknown(cause)
        }
    }

    fn discard(&mut self) -> Result<()> {
        self.files.staged.clear();
        self.end = self.mark.end;
        if !std::mem::take(&mut self.dirty) {
            return Ok(());
        }
        // A new epoch keeps any frame that outlives the cut from continuing a later one.
        self.progress.left_at = None;
        self.cut(self.mark.end.byte)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // What stays is an unfinished batch, which the next writer cuts.
        let _ = self.discard();
        self.withdraw_mark();
        if let Some(_lock) = self.segment_lock.take() {
            self.files.segment.iter().for_each(|segment| locks::unlock(segment.file.as_file()));
        }
        locks::unlock(self.files.head.as_file());
    }
}
