//! What a handle keeps from one [`Session`](crate::session::Session) to the next, and the writers' lock.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use keyfold_log::{Error, Result, WritableFile};
use keyfold_runtime::{Pool, Queue};
use parking_lot::Mutex;

use crate::fair_lock::FairLock;
use crate::file_cache::{Cached, OpenFiles};
use crate::file_id::FileId;
use crate::folder::{self, Folder, NEXT_WRITER_NOTE, WRITER_NOTE};
use crate::locks::{self, Held, KeptOpen, LockHolder, Mode};
use crate::mark::Mark;
use crate::options::Options;
use crate::repairs::Repairs;
use crate::root::Root;
use crate::{header, recovery};

/// No reader that is running pauses a table for this long.
const LINE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Appender {
    pub(crate) root: Root,
    /// Whether the store's marker and this log are known to be upgraded.
    pub(crate) is_upgraded: AtomicBool,
    /// For [`take_writers_lock`].
    pub(crate) skips_line: AtomicBool,
    pub(crate) folder: Arc<Folder>,
    /// Orders this process's writers. Only its holder uses `files` and `progress`.
    pub(crate) turns: FairLock,
    pub(crate) files: Cached<AppendFiles>,
    pub(crate) progress: Mutex<AppendProgress>,
    /// After a failed sync the kernel may have dropped what it could not write, so nothing more is tried.
    pub(crate) poison: OnceLock<Error>,
}

/// What a handle has written, which it remembers while its files are closed.
#[derive(Default)]
pub(crate) struct AppendProgress {
    /// The offset and epoch at which its last commit ended. If the log still ends there, the epoch goes on.
    pub(crate) left_at: Option<(u64, u64)>,
    pub(crate) commits: u64,
    /// How many of the last ones did not use the log's journal.
    pub(crate) commits_alone: u64,
}

impl Appender {
    pub(crate) fn new(root: Root, folder: Folder) -> Self {
        let (is_upgraded, skips_line, turns, files, progress, poison) = Default::default();
        Self { root, is_upgraded, skips_line, folder: Arc::new(folder), turns, files, progress, poison }
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        if let Some(segment) = self.files.take().and_then(|files| files.padded_segment()) {
            // Padding that stays does no harm.
            let _ = trim(&self.folder, segment);
        }
    }
}

/// The files that appends use. Between sessions they hold no lock, and no records that are not synced.
pub(crate) struct AppendFiles {
    folder: Arc<Folder>,
    pub(crate) dir: File,
    pub(crate) head: WritableFile,
    pub(crate) segment: Option<Segment>,
    pub(crate) journal: Option<KeptJournal>,
    pub(crate) staged: Vec<u8>,
    /// This process's id.
    pub(crate) process: u32,
    /// Since these files were opened.
    pub(crate) commits: u64,
}

/// The journal, as it was opened through the link of `member`.
pub(crate) struct KeptJournal {
    pub(crate) member: u64,
    pub(crate) file_id: FileId,
    pub(crate) file: Arc<WritableFile>,
}

pub(crate) struct Segment {
    pub(crate) file: WritableFile,
    pub(crate) start: u64,
    /// Whether a session has recovered the log since this file was opened, and so since any loss of power.
    pub(crate) is_recovered: bool,
    /// How far this handle has extended the file, and how far it has filled it with zeros.
    pub(crate) extended: u64,
    pub(crate) zeroed: u64,
}

impl AppendFiles {
    pub(crate) fn open(folder: &Arc<Folder>) -> Result<Self> {
        let (head, dir) = (folder.options.files.open(&folder.head_path), header::open(&folder.dir));
        // They were opened by path, which may name another table by now.
        folder.check_present()?;
        Ok(Self {
            folder: folder.clone(),
            head: head?,
            dir: dir?,
            segment: None,
            journal: None,
            staged: Vec::new(),
            process: std::process::id(),
            commits: 0,
        })
    }

    fn padded_segment(&self) -> Option<u64> {
        self.segment.as_ref().filter(|segment| segment.extended > 0).map(|segment| segment.start)
    }
}

impl OpenFiles for AppendFiles {
    const DESCRIPTORS: usize = 4;

    fn close(self) {
        static TRIMS: LazyLock<Queue> = LazyLock::new(|| Queue::new(Pool::background()));
        if let Some(segment) = self.padded_segment() {
            let folder = self.folder;
            TRIMS.push(move || _ = trim(&folder, segment));
        }
    }
}

/// Cuts the padding off `segment`, unless a writer is at work or has moved on to another.
fn trim(folder: &Folder, segment: u64) -> Result<()> {
    let head = Held(header::open(&folder.head_path)?);
    if !locks::try_lock(&head.0, &folder.head_path, Mode::Exclusive)? {
        return Ok(());
    }
    folder.check_present()?;
    let Mark { end, .. } = Mark::read(&head.0, &folder.head_path, folder.identity.id)?;
    if end.segment == segment {
        let file = folder.options.files.open(&folder.segment_path(segment))?;
        if !recovery::has_tail(file.as_file(), file.path(), &Repairs::default(), end)? {
            file.set_len(end.byte)?;
        }
    }
    Ok(())
}

/// Takes the writers' lock, which is on `head`. The writer that is next in line holds the lock on the folder, so
/// that a busy writer cannot overtake it for ever.
///
/// So does a reader that pauses writers. If that lock stays taken while nobody writes, its holder has been stopped. The
/// writer then goes past it, and `skips_line` saves the following ones the wait.
pub(crate) fn take_writers_lock(
    (dir, dir_file): (&Path, &File),
    (head_path, head): (&Path, &File),
    name: &str,
    options: &Options,
    skips_line: &AtomicBool,
) -> Result<KeptOpen> {
    let holder = || current_writer(dir, name);
    let mut _next_in_line = None;
    if !locks::try_lock(dir_file, dir, Mode::Exclusive)? {
        let goes_past = |waited| {
            let is_stuck = waited >= LINE_PATIENCE || skips_line.load(Ordering::Relaxed);
            Ok(is_stuck && locks::try_lock(head, head_path, Mode::Exclusive)?)
        };
        _next_in_line =
            locks::lock_unless(header::open(dir)?, dir, Mode::Exclusive, options, holder, goes_past)?;
        if _next_in_line.is_none() {
            skips_line.store(true, Ordering::Relaxed);
            return Ok(KeptOpen::default());
        }
    }
    skips_line.store(false, Ordering::Relaxed);
    let note_waiting = || locks::note_process(head, NEXT_WRITER_NOTE);
    let outcome = locks::lock_kept_open(head, head_path, options, note_waiting, holder);
    locks::unlock(dir_file);
    outcome
}

/// As [`take_writers_lock`], and notes this process as the holder.
pub(crate) fn lock_head(
    dir: (&Path, &File),
    head: (&Path, &File),
    name: &str,
    options: &Options,
    skips_line: &AtomicBool,
) -> Result<KeptOpen> {
    take_writers_lock(dir, head, name, options, skips_line)
        .inspect(|_| locks::note_process(head.1, WRITER_NOTE))
}

/// The process that holds the writers' lock in `dir`, or else the one that is next in line.
pub(crate) fn current_writer(dir: &Path, name: &str) -> LockHolder {
    let path = dir.join(folder::HEAD);
    let process = File::open(&path).ok().and_then(|head| {
        let is_held = locks::is_held(&head, &path).ok()?;
        locks::noted_process(&head, if is_held { WRITER_NOTE } else { NEXT_WRITER_NOTE })
    });
    LockHolder { process, activity: format!("writing to the table {name:?}") }
}
