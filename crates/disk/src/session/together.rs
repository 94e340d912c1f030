//! Commits one batch in each of several logs, by one record in their [journal](crate::journal).

use std::cmp::Reverse;
use std::io::{ErrorKind, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use keyfold_log::{AppendError, Error, Result, Span, WritableFile, random_id};
use rustix::io::Errno;

use super::{COMMITS_BEFORE_PADDING, Session, ZEROS};
use crate::appender::KeptJournal;
use crate::file_id::FileId;
use crate::folder;
use crate::frame::{self, ENDS_BATCH, JOURNALED};
use crate::header::{self, missing_is_damage};
use crate::journal::{self, Extent, Part, Records};
use crate::locks::{self, BRIEFLY, Held, LockHolder, Mode};
use crate::mark::{Mark, Membership};
use crate::options::Options;

/// Leaving a journal and joining one again takes four syncs, which is little beside this many.
const COMMITS_BEFORE_LEAVING: u64 = 64;

/// A journal takes no more records past this size, which bounds what opening one of its logs reads.
fn journal_limit(options: &Options) -> u64 {
    options.tuning.segment_bytes.saturating_mul(4).min(1 << 20)
}

/// The file that a log's link to its journal names, and its place there. It is `None` if the log has no journal.
type Link = Option<(FileId, Membership)>;

/// Ends and commits the batch that each of `sessions` has staged. After a refusal, dropping them undoes it.
pub(crate) fn commit_together(sessions: &mut [&mut Session<'_>]) -> Result<(), AppendError> {
    let mut spans = Vec::new();
    sessions.iter().for_each(|session| frame::put_span(&mut spans, &session.span()));
    let mut room = journal_limit(&sessions[0].folder.options) as usize / 2;
    let mut parts: Vec<_> =
        sessions.iter_mut().map(|session| session.write_part(&spans, &mut room)).collect::<Result<_>>()?;
    let links: Vec<_> = sessions.iter().map(|session| session.link()).collect::<Result<_>>()?;
    let journal = LockedJournal::for_all(sessions, &links)?;
    join_all(sessions, &links, &journal, &mut parts)?;
    let record = journal::encode_record(journal.id, journal.end, &parts);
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
    journal::seal(file, journal.id, end).map_err(AppendError::Unknown)?;
    drop(journal);
    let mut outcome = Ok(());
    for session in sessions {
        if let Some(member) = &mut session.mark.journal {
            let settled = if member.settled == member.seen { start } else { member.settled };
            *member = Membership { settled, seen: end, ..*member };
        }
        session.progress.commits_alone = 0;
        outcome = outcome.and(session.publish_commit());
    }
    outcome
}

/// Makes each log a member of `journal`, and its part that member's. Even a failure leaves no link that has no use.
fn join_all(
    sessions: &mut [&mut Session<'_>],
    links: &[Link],
    journal: &LockedJournal,
    parts: &mut [Part],
) -> Result<()> {
    let mut joined = 0;
    let outcome = sessions.iter_mut().zip(links).zip(parts).try_for_each(|((session, &link), part)| {
        part.member = session.join(link, journal)?;
        joined += 1;
        Ok(())
    });
    if journal.is_new && joined == 0 {
        let _ = sessions[0].folder.options.files.remove(journal.file.path());
    }
    let is_newcomer = |session: &&&mut Session<'_>| session.mark.journal.is_some_and(|it| it.seen == 0);
    outcome.and(sessions[..joined].iter().filter(is_newcomer).try_for_each(|it| it.remove_old_links()))
}

/// The journal for a commit, which no other writer appends to meanwhile.
struct LockedJournal {
    file: Arc<WritableFile>,
    /// The descriptor that has the lock, if it had to be waited for.
    _lock: Option<Held>,
    is_new: bool,
    file_id: FileId,
    id: u64,
    /// Where the next record goes. All before it is synced.
    end: u64,
}

impl LockedJournal {
    /// One of the journals of `sessions` that has room, or else a new one. Every writer prefers them in the same
    /// order, so logs that are written together come to share one.
    ///
    /// One that is damaged or stays locked is passed over, since the cause may lie with other logs.
    fn for_all(sessions: &mut [&mut Session<'_>], links: &[Link]) -> Result<Self> {
        let candidate =
            |(index, link): (usize, &Link)| link.map(|(file_id, member)| (file_id, member, index));
        let mut candidates = Vec::from_iter(links.iter().enumerate().filter_map(candidate));
        candidates.sort_by_key(|&(file_id, member, _)| Reverse((file_id, member.seen)));
        candidates.dedup_by_key(|(file_id, ..)| *file_id);
        let deadline = Instant::now() + BRIEFLY;
        for (file_id, member, index) in candidates {
            let (file, mut lock) = (sessions[index].open_journal(file_id, member.id)?, None);
            let (path, options) = (file.path().to_owned(), &sessions[index].folder.options);
            if !locks::try_lock(file.as_file(), &path, Mode::Exclusive)? {
                let holder = || LockHolder { process: None, activity: "committing a transaction".into() };
                let is_late = |_| Ok(Instant::now() >= deadline);
                lock = locks::lock_unless(
                    header::open(&path)?,
                    &path,
                    Mode::Exclusive,
                    options,
                    holder,
                    is_late,
                )?;
                if lock.is_none() {
                    continue;
                }
            }
            let mut journal = Self { file, _lock: lock, is_new: false, file_id, id: 0, end: 0 };
            match Records::read(journal.file.as_file(), &path, member, member.seen, Extent::Records) {
                Ok(mut records) if !records.is_torn && records.end < journal_limit(options) => {
                    records.seal_abandoned(&journal.file)?;
                    (journal.id, journal.end) = (records.id, records.end);
                    return Ok(journal);
                }
                Ok(_) | Err(Error::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Self::create(&sessions[0].folder.dir, &sessions[0].folder.options)
    }

    /// No mark names its first link, which its log deletes once all have joined. Only those can reach it, and the
    /// caller has locked them, so it needs no lock.
    fn create(dir: &Path, options: &Options) -> Result<Self> {
        let (path, id) = (journal::link_path(dir, random_id()), random_id());
        let create = || {
            let (file, header) = (options.files.create(&path)?, journal::encode_header(id));
            file.write_at(0, &header)?;
            file.sync()?;
            let file_id = FileId::of(file.as_file()).map_err(|cause| Error::io(&path, cause))?;
            Ok(Self { file: file.into(), _lock: None, is_new: true, file_id, id, end: header.len() as u64 })
        };
        create().inspect_err(|_| _ = options.files.remove(&path))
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
        if self.files.commits >= COMMITS_BEFORE_PADDING {
            // Padding spares the next look past the mark some calls. It may do without.
            let _ = self.extend();
        }
        if !is_copied {
            self.sync_segment()?;
        }
        Ok(Part { member: 0, end: self.end, frames })
    }

    fn link(&self) -> Result<Link> {
        let Some(member) = self.mark.journal else { return Ok(None) };
        let path = journal::link_path(&self.folder.dir, member.id);
        let file_id = FileId::at(&path).map_err(|cause| missing_is_damage(Error::io(&path, cause)))?;
        Ok(Some((file_id, member)))
    }

    /// The file `file_id`, which the link of `member` names. It stays open for the next commit.
    fn open_journal(&mut self, file_id: FileId, member: u64) -> Result<Arc<WritableFile>> {
        let file = match self.files.journal.take() {
            Some(kept) if (kept.file_id, kept.member) == (file_id, member) => kept.file,
            _ => self.folder.options.files.open(&journal::link_path(&self.folder.dir, member))?.into(),
        };
        self.files.journal = Some(KeptJournal { member, file_id, file: file.clone() });
        Ok(file)
    }

    /// Makes the log a member of `journal`, durably, unless it is one. Returns its id as a member.
    fn join(&mut self, link: Link, journal: &LockedJournal) -> Result<u64> {
        if let Some((_, member)) = link.filter(|&(file_id, _)| file_id == journal.file_id) {
            // Until it has a record, the process that joined may have died before this sync.
            if member.seen == 0 {
                self.publish_durably()?;
            }
            return Ok(member.id);
        }
        self.settle()?;
        let (folder, id) = (self.folder, random_id().max(1));
        let (files, link) = (&folder.options.files, journal::link_path(&folder.dir, id));
        self.mark.journal = Some(Membership { id, settled: 0, seen: 0 });
        let linked = files.link(journal.file.path(), &link).map_err(explain_link);
        let outcome = linked.and_then(|()| self.publish_durably());
        let read_mark = || Mark::read(self.files.head.as_file(), &folder.head_path, folder.identity.id);
        if outcome.is_err()
            && let Ok(published) = read_mark()
            && published.journal != self.mark.journal
        {
            self.mark.journal = published.journal;
            let _ = files.remove(&link);
        }
        outcome.map(|()| id)
    }

    /// Has the log leave its journal soon, if other logs have written much since its last part, up to `end`.
    pub(super) fn note_journal_end(&mut self, end: u64) {
        let slack = journal_limit(&self.folder.options) / 16;
        if self.mark.journal.is_some_and(|member| end.saturating_sub(member.seen) > slack) {
            self.progress.commits_alone = COMMITS_BEFORE_LEAVING;
        }
    }

    /// Follows a commit to this log alone. While it stays in a journal, its readers read what the others write there.
    pub(super) fn leave_unused_journal(&mut self) -> Result<()> {
        self.progress.commits_alone += 1;
        if self.mark.journal.is_none() || self.progress.commits_alone < COMMITS_BEFORE_LEAVING {
            return Ok(());
        }
        self.leave_journal()?;
        self.publish_durably()?;
        self.remove_old_links()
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
