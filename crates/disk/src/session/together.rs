//! Commits one batch in each of several logs, by one record in their [journal](crate::journal).

use std::cmp::Reverse;
use std::io::{ErrorKind, Seek, SeekFrom};
use std::path::Path;

use keyfold_log::{AppendError, Error, Result, Span, WritableFile, random_id};
use rustix::io::Errno;

use super::{Session, ZEROS};
use crate::file_id::FileId;
use crate::folder;
use crate::frame::{self, ENDS_BATCH, JOURNALED};
use crate::header::missing_is_damage;
use crate::journal::{self, Part, Records};
use crate::locks::{self, KeptOpen, LockHolder};
use crate::mark::Membership;
use crate::options::Options;

/// A journal takes no more records past this size, which bounds what opening one of its logs reads.
fn journal_limit(options: &Options) -> u64 {
    options.tuning.segment_bytes.saturating_mul(4).min(1 << 20)
}

/// Ends and commits the batch that each of `sessions` has staged. After a refusal, dropping them undoes it.
pub(crate) fn commit_together(sessions: &mut [&mut Session<'_>]) -> Result<(), AppendError> {
    let mut spans = Vec::new();
    sessions.iter().for_each(|session| frame::put_span(&mut spans, &session.span()));
    let mut room = journal_limit(&sessions[0].folder.options) as usize / 2;
    let mut parts: Vec<_> =
        sessions.iter_mut().map(|session| session.write_part(&spans, &mut room)).collect::<Result<_>>()?;
    let journal = LockedJournal::for_all(sessions)?;
    for (session, part) in sessions.iter_mut().zip(&mut parts) {
        part.member = session.join(&journal)?;
    }
    for session in sessions.iter().filter(|session| session.mark.journal.is_some_and(|it| it.seen == 0)) {
        session.remove_old_links()?;
    }
    let record = journal::encode_record(journal.id, &parts);
    let (start, end) = (journal.end, journal.end + record.len() as u64);
    // A disk with no room for padding may still take the record.
    let _ = journal.pad(end, journal_limit(&sessions[0].folder.options));

    // From here on the record may count, and the frames past each mark are what tells the next writer to look.
    sessions.iter_mut().for_each(|session| session.dirty = false);
    let file = &journal.file;
    if let Err(cause) = file.write_at(start, &record).and_then(|()| file.sync()) {
        let is_undone = file.set_len(start).and_then(|()| file.sync()).is_ok();
        for session in sessions {
            (session.dirty, session.progress.left_at) = (is_undone, None);
        }
        return Err(if is_undone { AppendError::Refused(cause) } else { AppendError::Unknown(cause) });
    }
    journal::seal(file, end).map_err(AppendError::Unknown)?;
    drop(journal);
    let mut outcome = Ok(());
    for session in sessions {
        if let Some(member) = &mut session.mark.journal {
            let settled = if member.settled == member.seen { start } else { member.settled };
            *member = Membership { settled, seen: end, ..*member };
        }
        outcome = outcome.and(session.publish_commit());
    }
    outcome
}

/// The journal for a commit, which no other writer appends to meanwhile.
struct LockedJournal {
    file: WritableFile,
    _lock: KeptOpen,
    file_id: FileId,
    id: u64,
    /// Where the next record goes. All before it is synced.
    end: u64,
}

impl LockedJournal {
    /// One of the journals of `sessions` that has room, or else a new one. Every writer prefers them in the same
    /// order, so logs that are written together come to share one.
    fn for_all(sessions: &[&mut Session<'_>]) -> Result<Self> {
        let mut candidates = Vec::new();
        for session in sessions {
            candidates.extend(session.journal()?.map(|(file_id, member)| (file_id, member, session)));
        }
        candidates.sort_by_key(|&(file_id, member, _)| Reverse((file_id, member.seen)));
        candidates.dedup_by_key(|(file_id, ..)| *file_id);
        for (file_id, member, session) in candidates {
            let (path, options) =
                (journal::link_path(&session.folder.dir, member.id), &session.folder.options);
            let mut journal = Self::lock(options.files.open(&path)?, file_id, options)?;
            let mut records = Records::read(journal.file.as_file(), &path, member, member.seen)?;
            if !records.is_torn && records.end < journal_limit(options) {
                records.seal_abandoned(&journal.file)?;
                (journal.id, journal.end) = (records.id, records.end);
                return Ok(journal);
            }
        }
        Self::create(&sessions[0].folder.dir, &sessions[0].folder.options)
    }

    /// No mark names its first link, which its log deletes once all have joined.
    fn create(dir: &Path, options: &Options) -> Result<Self> {
        let (file, id) = (options.files.create(&journal::link_path(dir, random_id()))?, random_id());
        let header = journal::encode_header(id);
        file.write_at(0, &header)?;
        file.sync()?;
        let file_id = FileId::of(file.as_file()).map_err(|cause| Error::io(file.path(), cause))?;
        let mut journal = Self::lock(file, file_id, options)?;
        (journal.id, journal.end) = (id, header.len() as u64);
        Ok(journal)
    }

    fn lock(file: WritableFile, file_id: FileId, options: &Options) -> Result<Self> {
        let holder = || LockHolder { process: None, activity: "committing a transaction".into() };
        let lock = locks::lock_kept_open(file.as_file(), file.path(), options, || (), holder)?;
        Ok(Self { file, _lock: lock, file_id, id: 0, end: 0 })
    }

    /// Doubles the file with zeros when a record would pass its end, so that most syncs find their blocks there.
    fn pad(&self, record_end: u64, limit: u64) -> Result<()> {
        // Asking for the file's metadata would make the next sync write its inode.
        let len =
            self.file.as_file().seek(SeekFrom::End(0)).map_err(|cause| Error::io(self.file.path(), cause))?;
        let padding = record_end.clamp(4096, ZEROS.len() as u64).min(limit.saturating_sub(record_end));
        if len < record_end { self.file.write_at(record_end, &ZEROS[..padding as usize]) } else { Ok(()) }
    }
}

impl Drop for LockedJournal {
    fn drop(&mut self) {
        locks::unlock(self.file.as_file());
    }
}

impl Session<'_> {
    fn span(&self) -> Span {
        Span { log_id: self.folder.identity.id, partition: 0, offsets: self.mark.end.offset..self.end.offset }
    }

    /// Ends the batch and writes it to the segment. It is copied into the part if that fits in `room`, and else synced.
    fn write_part(&mut self, spans: &[u8], room: &mut usize) -> Result<Part> {
        self.stage_frame(ENDS_BATCH | JOURNALED, self.end.timestamp, 0, spans)?;
        let len = self.files.staged.len();
        let is_copied = !self.dirty && len <= *room;
        let frames = if is_copied { self.files.staged.clone() } else { Vec::new() };
        *room -= frames.len();
        self.write_staged()?;
        if !is_copied {
            self.sync_segment()?;
        }
        Ok(Part { member: 0, end: self.end, frames })
    }

    fn journal(&self) -> Result<Option<(FileId, Membership)>> {
        let Some(member) = self.mark.journal else { return Ok(None) };
        let path = journal::link_path(&self.folder.dir, member.id);
        let file_id = FileId::at(&path).map_err(|cause| missing_is_damage(Error::io(&path, cause)))?;
        Ok(Some((file_id, member)))
    }

    /// Makes the log a member of `journal`, durably, unless it is one. Returns its id as a member.
    fn join(&mut self, journal: &LockedJournal) -> Result<u64> {
        let (dir, files) = (&self.folder.dir, &self.folder.options.files);
        let member = match self.journal()? {
            Some((file_id, member)) if file_id == journal.file_id => member,
            _ => {
                self.settle()?;
                let id = random_id().max(1);
                files.link(journal.file.path(), &journal::link_path(dir, id)).map_err(explain_link)?;
                *self.mark.journal.insert(Membership { id, settled: 0, seen: 0 })
            }
        };
        // Until it has a record, the process that joined may have died before this sync.
        if member.seen == 0 {
            self.publish_durably()?;
        }
        Ok(member.id)
    }

    /// Takes the log out of its journal. The caller then publishes the mark durably, and deletes the link.
    pub(crate) fn leave_journal(&mut self) -> Result<()> {
        self.settle()?;
        self.mark.journal = None;
        Ok(())
    }

    /// Deletes the links that the mark does not name. The mark is durable.
    pub(crate) fn remove_old_links(&self) -> Result<()> {
        let (dir, current) = (&self.folder.dir, self.mark.journal.map(|member| member.id));
        let mut links =
            folder::numbers(dir, journal::EXTENSION)?.into_iter().filter(|&id| Some(id) != current);
        links.try_for_each(|id| self.folder.options.files.remove(&journal::link_path(dir, id)))
    }
}

fn explain_link(error: Error) -> Error {
    let lacks_links = |cause: &std::io::Error| {
        matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::CrossesDevices)
            || Errno::from_io_error(cause) == Some(Errno::PERM)
    };
    match &error {
        Error::Io { cause, .. } if lacks_links(cause) => Error::Unsupported(format!(
            "a transaction over several tables needs them on one file system that has hard links: {error}"
        )),
        _ => error,
    }
}
