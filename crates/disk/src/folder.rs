//! One log's folder: the names of its files, its settings and its mark.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use keyfold_log::{Error, Files, Result, Settings, Wakers};
use keyfold_wire::{DecodeError, Reader, varint};

use crate::frame_file::FrameFile;
use crate::header::{self, damaged};
use crate::locks::{self, Held, Mode};
use crate::mark::{MARK_LEN, Mark, Point};
use crate::{Notice, Options};

pub(crate) const HEAD: &str = "head";
pub(crate) const SETTINGS: &str = "settings";
pub(crate) const SEGMENT: &str = "log";
pub(crate) const BASE: &str = "base";

/// Where, after the mark, `head` notes the ids of processes.
pub(crate) const WRITER_NOTE: u64 = MARK_LEN as u64;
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
        let duration =
            |reader: &mut Reader<'_>| match (reader.varint()?, reader.varint_as::<u32>()?.checked_sub(1)) {
                (_, Some(1_000_000_000..)) => Err(DecodeError::Invalid("a duration is out of range")),
                (seconds, nanos) => Ok(nanos.map(|nanos| Duration::new(seconds, nanos))),
            };
        header::read(&dir.join(SETTINGS), header::SETTINGS, |reader| {
            let (id, name) = (u128::from_le_bytes(reader.array()?), reader.text()?.into());
            let (keep_history, ttl) = (duration(reader)?, duration(reader)?);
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
            for duration in [self.settings.keep_history, self.settings.ttl] {
                varint::put(out, duration.map_or(0, |duration| duration.as_secs()));
                varint::put(out, duration.map_or(0, |duration| u64::from(duration.subsec_nanos()) + 1));
            }
        });
        write_new(files, &dir.join(SETTINGS), &settings)?;
        write_new(files, &dir.join(HEAD), &mark.encode(self.id))?;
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

/// Whether `path` still names `file`.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let id =
        |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
    id(file.metadata()) == id(path.metadata())
}

/// Waits until nobody else may delete the files in `dir`, or, if `mode` is exclusive, relies on them.
pub(crate) fn keep_files(dir: &Path, name: &str, mode: Mode, options: &Options) -> Result<Held> {
    let path = dir.join(SETTINGS);
    let file = header::open(&path)?;
    locks::lock(&file, &path, mode, options, || {
        let (head, name) = (dir.join(HEAD), name.to_owned());
        move || Notice::Waiting {
            process: File::open(&head).ok().and_then(|head| locks::noted_process(&head, KEEPER_NOTE)),
            activity: format!("compacting, checking or copying the table {name:?}"),
        }
    })?;
    note_process(dir, KEEPER_NOTE);
    Ok(Held(file))
}

/// Notes this process's id at `byte` of the head in `dir`, if it may write there.
pub(crate) fn note_process(dir: &Path, byte: u64) {
    if let Ok(head) = Files::default().open(&dir.join(HEAD)) {
        locks::note_process(head.as_file(), byte);
    }
}

/// Fails if `dir`, which is called `name`, leads to another table on a disk that ignores case. `recorded` is its
/// settings, if those can be read.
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
    head: File,
    /// The device and inode of `head`. While it is open, no other file can have them.
    head_id: (u64, u64),
    pub(crate) wakers: Wakers,
    /// The end offset that the wakers were last woken for.
    announced: AtomicU64,
    /// The end of this handle's last commit, which its writer announces.
    pub(crate) own_end: AtomicU64,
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
        let metadata = head.metadata().map_err(|cause| Error::io(&head_path, cause))?;
        let mut identity = Identity::read(dir)?;
        check_case(dir, name, Some(&identity))?;
        identity.name = name.into();
        let (head_id, wakers) = ((metadata.dev(), metadata.ino()), Wakers::default());
        let [announced, own_end] = [u64::MAX; 2].map(AtomicU64::new);
        let folder =
            Self { dir: dir.into(), identity, options, head_path, head, head_id, wakers, announced, own_end };
        folder.mark()?;
        Ok(folder)
    }

    /// Fails if the folder at this path is no longer the one that was opened.
    pub(crate) fn check_present(&self) -> Result<()> {
        // Asking for a file's times makes Linux stamp the next writes finely, and a sync then writes the inode
        // too: 140 against 90 µs on ext4.
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
            if let Ok(head) = statx(CWD, &self.head_path, AtFlags::empty(), StatxFlags::INO)
                && (makedev(head.stx_dev_major, head.stx_dev_minor), head.stx_ino) == self.head_id
            {
                return Ok(());
            }
        }
        match fs::metadata(&self.head_path) {
            Ok(metadata) if (metadata.dev(), metadata.ino()) == self.head_id => Ok(()),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::io(&self.head_path, cause)),
            _ => Err(Error::Dropped { name: self.identity.name.clone() }),
        }
    }

    /// The files of a dropped log are missing, which is no damage.
    pub(crate) fn explain(&self, error: Error) -> Error {
        self.check_present().err().unwrap_or(error)
    }

    /// The mark as published. [`recovery::committed`](crate::recovery::committed) may find more.
    pub(crate) fn mark(&self) -> Result<Mark> {
        let read = || Mark::read(&self.head, &self.head_path, self.identity.id);
        let mut first_failure = None;
        loop {
            let outcome = read();
            if !matches!(outcome, Err(Error::Damaged { .. })) {
                return outcome;
            }
            let head = Held(header::open(&self.head_path)?);
            if locks::try_lock(&head.0, &self.head_path, Mode::Shared)?
                || first_failure.get_or_insert_with(Instant::now).elapsed() > TORN_READ_PATIENCE
            {
                return read();
            }
            thread::sleep(Duration::from_micros(50));
        }
    }

    pub(crate) fn segment_path(&self, segment: u64) -> PathBuf {
        numbered(&self.dir, segment, SEGMENT)
    }

    /// A segment, and the point at its start.
    pub(crate) fn open_segment(&self, segment: u64) -> Result<(FrameFile, Point)> {
        let mut file = FrameFile::open(self.segment_path(segment))?;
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

    /// Wakes this handle's followers, unless they have been woken for a log that ends at `offset`.
    pub(crate) fn announce(&self, offset: u64) {
        if self.announced.swap(offset, Ordering::AcqRel) != offset {
            self.wakers.wake_all();
        }
    }

    /// Wakes this handle's followers if the log has grown or is gone.
    pub(crate) fn announce_changes(&self) {
        let end =
            self.check_present().and_then(|()| self.mark()).map_or(u64::MAX - 1, |mark| mark.end.offset);
        if end != self.own_end.load(Ordering::Acquire) {
            self.announce(end);
        }
    }
}
