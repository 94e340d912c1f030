//! One log's folder: the names of its files, its settings and its mark.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use keyfold_log::{Error, Files, Result, Settings, Wakers};
use keyfold_runtime::Wait;
use keyfold_wire::varint;
use parking_lot::Mutex;

use crate::file_cache::{Cached, OpenFiles};
use crate::file_id::{FileId, is_at};
use crate::frame_file::FrameFile;
use crate::header::{self, PREFIX_LEN, damaged};
use crate::history;
use crate::last_segment::LastSegment;
use crate::locks::{self, Held, LockHolder, Mode};
use crate::mark::{HEADER_LEN, MARK_AT, Mark, Point};
use crate::options::Options;
use crate::repairs::Repairs;

pub(crate) const HEAD: &str = "head";
pub(crate) const SETTINGS: &str = "settings";
pub(crate) const SEGMENT: &str = "log";
pub(crate) const BASE: &str = "base";

/// Where, after its header, `head` notes the ids of processes.
pub(crate) const WRITER_NOTE: u64 = HEADER_LEN as u64;
pub(crate) const NEXT_WRITER_NOTE: u64 = WRITER_NOTE + 4;
pub(crate) const KEEPER_NOTE: u64 = WRITER_NOTE + 8;

/// How long a mark may fail its checksum, while a writer is at work, before that counts as damage.
const TORN_READ_PATIENCE: Duration = Duration::from_secs(2);

/// What never changes about a log.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) id: u128,
    pub(crate) name: String,
    pub(crate) settings: Settings,
}

impl Identity {
    pub(crate) fn new(name: &str, settings: &Settings) -> Self {
        let id = u128::from(keyfold_log::random_id()) << 64 | u128::from(keyfold_log::random_id());
        Self { id, name: name.into(), settings: settings.clone() }
    }

    pub(crate) fn read(dir: &Path) -> Result<Self> {
        header::read(&dir.join(SETTINGS), header::SETTINGS, |reader| {
            let (id, name) = (u128::from_le_bytes(reader.array()?), reader.text()?.into());
            let (keep_history, ttl) = (history::take_duration(reader)?, history::take_duration(reader)?);
            Ok(Self {
                id,
                name,
                settings: Settings { partitions: Some(1), replicas: None, keep_history, ttl },
            })
        })
    }

    /// Writes the settings and the mark into a folder that nobody uses yet, and makes its names durable.
    pub(crate) fn write(&self, files: &Files, dir: &Path, mark: &Mark) -> Result<()> {
        let settings = header::encode(header::SETTINGS, |out| {
            out.extend_from_slice(&self.id.to_le_bytes());
            varint::put_bytes(out, self.name.as_bytes());
            history::put_duration(out, self.settings.keep_history);
            history::put_duration(out, self.settings.ttl);
        });
        write_new(files, &dir.join(SETTINGS), &settings)?;
        let mut head = Mark::header(self.id);
        head.resize(MARK_AT as usize, 0);
        head.extend(mark.encode());
        write_new(files, &dir.join(HEAD), &head)?;
        files.sync_path(dir)
    }

    /// Writes the empty segment that starts at `point`. Its name is not durable yet.
    pub(crate) fn write_segment(&self, files: &Files, dir: &Path, point: Point) -> Result<()> {
        let header = header::encode(header::SEGMENT, |out| {
            out.extend_from_slice(&self.id.to_le_bytes());
            header::put_words(out, &[point.offset, point.epoch]);
        });
        write_new(files, &numbered(dir, point.offset, SEGMENT), &header)
    }
}

fn write_new(files: &Files, path: &Path, bytes: &[u8]) -> Result<()> {
    let file = files.create(path)?;
    file.write_at(0, bytes)?;
    file.sync()
}

/// The path of a segment or of a compacted part.
pub(crate) fn numbered(dir: &Path, number: u64, extension: &str) -> PathBuf {
    dir.join(format!("{number:020}.{extension}"))
}

/// The names in `dir`, in order.
pub(crate) fn names(dir: &Path) -> Result<Vec<String>> {
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>();
    let names = list().map_err(|cause| Error::io(dir, cause))?;
    let mut names: Vec<_> = names.into_iter().map(|name| name.to_string_lossy().into_owned()).collect();
    names.sort();
    Ok(names)
}

/// The numbers of the segments or compacted parts in `dir`, in order.
pub(crate) fn numbers(dir: &Path, extension: &str) -> Result<Vec<u64>> {
    let number = |name: &String| {
        let digits = name.strip_suffix(extension)?.strip_suffix('.')?;
        digits.parse().ok().filter(|_| digits.len() == 20)
    };
    Ok(names(dir)?.iter().filter_map(number).collect())
}

/// How long ago the file or folder was last changed, unless that is unknown or lies in the future.
pub(crate) fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// Locks the `settings` in `dir`. A shared lock keeps the log's files from being deleted, and an exclusive one
/// gives the right to delete them.
pub(crate) fn keep_files(dir: &Path, name: &str, mode: Mode, options: &Options) -> Result<Held> {
    let path = dir.join(SETTINGS);
    let held = locks::lock(header::open(&path)?, &path, mode, options, || LockHolder {
        process: File::open(dir.join(HEAD)).ok().and_then(|head| locks::noted_process(&head, KEEPER_NOTE)),
        activity: format!("compacting, checking or copying the table {name:?}"),
    })?;
    note_process(dir, KEEPER_NOTE);
    Ok(held)
}

/// As [`keep_files`], for a table that may be too damaged to lock.
pub(crate) fn keep_files_if_able(
    dir: &Path,
    name: &str,
    mode: Mode,
    options: &Options,
) -> Result<Option<Held>> {
    match keep_files(dir, name, mode, options) {
        Err(interrupted @ Error::Interrupted(_)) => Err(interrupted),
        outcome => Ok(outcome.ok()),
    }
}

/// Notes this process's id at `byte` of the head in `dir`, if it may write there.
pub(crate) fn note_process(dir: &Path, byte: u64) {
    if let Ok(head) = Files::default().open(&dir.join(HEAD)) {
        locks::note_process(head.as_file(), byte);
    }
}

/// Fails if the disk ignores case and `dir` is really another table, such as `Users` when `name` is `users`.
/// `recorded` is what its `settings` say, if that can be read.
pub(crate) fn check_case(dir: &Path, name: &str, recorded: Option<&Identity>) -> Result<()> {
    let other = match recorded {
        Some(recorded) if recorded.name.eq_ignore_ascii_case(name) => Some(recorded.name.clone()),
        // The settings are damaged, or the folder was renamed by hand.
        _ => {
            let names = names(dir.parent().unwrap_or(dir))?.into_iter();
            names.filter(|listed| listed.eq_ignore_ascii_case(name)).max_by_key(|listed| listed == name)
        }
    };
    match other.filter(|other| other != name) {
        Some(other) => {
            Err(Error::Invalid(format!("this disk cannot tell the name {name:?} from the table {other:?}")))
        }
        None => Ok(()),
    }
}

/// An open log, as its readers see it.
pub(crate) struct Folder {
    pub(crate) dir: PathBuf,
    pub(crate) identity: Identity,
    pub(crate) options: Arc<Options>,
    pub(crate) head_path: PathBuf,
    head: Cached<Arc<File>>,
    /// While `head` is open, no other file can have this id.
    head_id: FileId,
    pub(crate) last_segment: LastSegment,
    /// The mark, while a session of this handle has recovered the log and written nothing since. Nothing is committed
    /// past it, so readers need not look.
    pub(crate) locked_mark: Mutex<Option<Mark>>,
    /// Set when the system reports that `head` is deleted. A copy put in its place may have the same ids.
    pub(crate) is_deleted: AtomicBool,
    /// What readers have found missing from the last segment.
    pub(crate) repairs: Mutex<Repairs>,
    pub(crate) wakers: Wakers,
    /// The end offset that the wakers were last woken for.
    announced: AtomicU64,
    /// The start of the abandoned frames that they were last woken for.
    pub(crate) announced_tail: AtomicU64,
    /// Whether a job is watching for a dying writer to let go of the segment.
    pub(crate) is_suspected: AtomicBool,
    /// The end of this handle's last commit, which its writer announces.
    pub(crate) own_end: AtomicU64,
}

impl OpenFiles for Arc<File> {
    const DESCRIPTORS: usize = 1;
}

impl Folder {
    pub(crate) fn open(dir: PathBuf, name: &str, options: Arc<Options>) -> Result<Self> {
        loop {
            let dir_file = match File::open(&dir) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    return Err(Error::NotFound { name: name.into() });
                }
                opened => opened.map_err(|cause| Error::io(&dir, cause))?,
            };
            let outcome = Self::open_once(&dir, name, options.clone());
            // Otherwise it was dropped meanwhile, and perhaps made again.
            if is_at(&dir_file, &dir) {
                return outcome;
            }
        }
    }

    fn open_once(dir: &Path, name: &str, options: Arc<Options>) -> Result<Self> {
        let head_path = dir.join(HEAD);
        let head = header::open(&head_path)?;
        let head_id = FileId::of(&head).map_err(|cause| Error::io(&head_path, cause))?;
        let mut identity = Identity::read(dir)?;
        check_case(dir, name, Some(&identity))?;
        identity.name = name.into();
        let folder = Self {
            dir: dir.into(),
            identity,
            options,
            head_path,
            head: Cached::default(),
            head_id,
            last_segment: LastSegment::default(),
            locked_mark: Mutex::default(),
            is_deleted: false.into(),
            repairs: Mutex::default(),
            wakers: Wakers::default(),
            announced: u64::MAX.into(),
            announced_tail: 0.into(),
            is_suspected: false.into(),
            own_end: u64::MAX.into(),
        };
        let head = folder.head.get_or_open(|| Ok::<_, Error>(Arc::new(head)))?.clone();
        folder.read_mark(&head)?;
        Ok(folder)
    }

    fn head(&self) -> Result<Arc<File>> {
        Ok(self.head.get_or_open(|| self.reopen_head())?.clone())
    }

    /// Opens `head` after the cache has closed it, and checks that it is still this log's.
    fn reopen_head(&self) -> Result<Arc<File>> {
        let head = File::open(&self.head_path).map_err(|cause| self.head_error(cause))?;
        let id = FileId::of(&head).map_err(|cause| self.head_error(cause))?;
        if id != self.head_id || self.is_deleted.load(Ordering::Acquire) {
            return Err(self.dropped());
        }
        // A table that was dropped and made again often has the same inodes. No write changes these bytes.
        if header::read_at(&head, &self.head_path, PREFIX_LEN as u64, &mut [0; 16])?
            != self.identity.id.to_le_bytes()
        {
            match Identity::read(&self.dir) {
                // The head is damaged, which reading the mark reports.
                Ok(identity) if identity.id == self.identity.id => {}
                Err(error @ Error::Io { .. }) => return Err(error),
                _ => return Err(self.dropped()),
            }
        }
        Ok(Arc::new(head))
    }

    fn dropped(&self) -> Error {
        Error::Dropped { name: self.identity.name.clone() }
    }

    fn head_error(&self, cause: io::Error) -> Error {
        if cause.kind() == io::ErrorKind::NotFound {
            self.dropped()
        } else {
            Error::io(&self.head_path, cause)
        }
    }

    /// Fails if the folder at this path is no longer the one that was opened.
    pub(crate) fn check_present(&self) -> Result<()> {
        self.check_path_of(&*self.head()?)
    }

    /// Comparing ids proves something only while `head` is open.
    fn check_path_of(&self, _head: &File) -> Result<()> {
        let id = FileId::at(&self.head_path).map_err(|cause| self.head_error(cause))?;
        if id == self.head_id { Ok(()) } else { Err(self.dropped()) }
    }

    /// Its settings now. Another process may have changed the history.
    pub(crate) fn settings(&self) -> Result<Settings> {
        history::current_settings(&self.dir, self.identity.id, &self.identity.settings)
            .map_err(|error| self.explain(error))
    }

    /// The files of a dropped log are missing, which is no damage.
    pub(crate) fn explain(&self, error: Error) -> Error {
        self.check_present().err().unwrap_or(error)
    }

    /// The mark as published. [`recovery::committed`](crate::recovery::committed) may find more.
    pub(crate) fn mark(&self) -> Result<Mark> {
        self.read_mark(&*self.head()?)
    }

    /// The same, unless a writer is in the middle of publishing.
    pub(crate) fn mark_at_once(&self) -> Option<Mark> {
        Mark::read(&*self.head().ok()?, &self.head_path, self.identity.id).ok()
    }

    fn read_mark(&self, head: &File) -> Result<Mark> {
        let read = || Mark::read(head, &self.head_path, self.identity.id);
        let describe = || format!("a whole reading of {}", self.head_path.display());
        let mut retrying = None;
        loop {
            let outcome = read();
            if !matches!(outcome, Err(Error::Damaged { .. })) {
                return outcome;
            }
            let (since, wait) = retrying.get_or_insert_with(|| (Instant::now(), Wait::new(describe)));
            let probe = Held(header::open(&self.head_path)?);
            if locks::try_lock(&probe.0, &self.head_path, Mode::Shared)?
                || since.elapsed() > TORN_READ_PATIENCE
            {
                return read();
            }
            thread::sleep(wait.slice()?.min(Duration::from_micros(50)));
        }
    }

    pub(crate) fn segment_path(&self, segment: u64) -> PathBuf {
        numbered(&self.dir, segment, SEGMENT)
    }

    /// A segment, whose header is not checked.
    pub(crate) fn segment_file(&self, segment: u64) -> Result<FrameFile> {
        let repairs = self.repairs.lock().of_segment(segment);
        Ok(FrameFile::open(self.segment_path(segment))?.with_repairs(repairs))
    }

    /// A segment, and the point at its start.
    pub(crate) fn open_segment(&self, segment: u64) -> Result<(FrameFile, Point)> {
        let mut file = self.segment_file(segment)?;
        let ([offset, epoch], _) = file.header(header::SEGMENT, |reader| {
            header::expect_log(reader, self.identity.id)?;
            header::words(reader)
        })?;
        if offset != segment {
            return Err(damaged(file.path(), 0, "it has another segment's name"));
        }
        Ok((file, Point { offset, epoch, ..Point::ORIGIN }.in_new_segment()))
    }

    /// The segments that `mark` relies on, in order, each with the length that counts.
    pub(crate) fn segments_of(&self, mark: &Mark) -> Result<Vec<(u64, u64)>> {
        let mut segments = numbers(&self.dir, SEGMENT)?;
        segments.retain(|&segment| segment < mark.end.segment);
        segments.push(mark.end.segment);
        let first = segments.partition_point(|&segment| segment <= mark.base_end).saturating_sub(1);
        let len = |segment| match segment == mark.end.segment {
            true => Ok(mark.end.byte),
            false => FrameFile::open(self.segment_path(segment))?.len(),
        };
        segments[first..].iter().map(|&segment| Ok((segment, len(segment)?))).collect()
    }

    /// The compacted part and the segments that `mark` relies on, each with the length that counts.
    pub(crate) fn files_of(&self, mark: &Mark) -> Result<Vec<(PathBuf, u64)>> {
        let segments = self.segments_of(mark)?.into_iter();
        let mut files: Vec<_> = segments.map(|(segment, len)| (self.segment_path(segment), len)).collect();
        if mark.generation > 0 {
            let base = FrameFile::open(numbered(&self.dir, mark.generation, BASE))?;
            files.push((base.path().into(), base.len()?));
        }
        Ok(files)
    }

    /// Wakes this handle's followers and returns true, unless they have been woken for a log that ends at `offset`.
    pub(crate) fn announce(&self, offset: u64) -> bool {
        let is_news = self.announced.swap(offset, Ordering::AcqRel) != offset;
        if is_news {
            self.wakers.wake_all();
        }
        is_news
    }

    /// Whether this handle's followers have been woken for a log that reaches `offset`.
    pub(crate) fn has_announced(&self, offset: u64) -> bool {
        (offset..u64::MAX).contains(&self.announced_end())
    }

    /// An offset at which the log has ended, or else one that no log reaches.
    pub(crate) fn announced_end(&self) -> u64 {
        self.announced.load(Ordering::Acquire)
    }

    /// As [`mark`](Self::mark), but it keeps no file open.
    pub(crate) fn peek_mark(&self) -> Result<Mark> {
        match self.head.peek() {
            Some(head) => self.check_path_of(&head).and_then(|()| self.read_mark(&head)),
            None => self.reopen_head().and_then(|head| self.read_mark(&head)),
        }
    }

    /// Wakes this handle's followers and returns true if the log has grown or is gone.
    pub(crate) fn announce_changes(&self) -> bool {
        let end = match self.peek_mark() {
            Ok(mark) => mark.end.offset,
            Err(Error::Dropped { .. }) => u64::MAX - 1,
            // The failure may pass, and must not make the next change look like old news.
            Err(_) => {
                self.wakers.wake_all();
                return false;
            }
        };
        end != self.own_end.load(Ordering::Acquire) && self.announce(end)
    }
}
