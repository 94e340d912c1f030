//! Copying a store while it is written.
//!
//! A backup finds every table's mark at one instant, and copies up to those marks. A lock on a table keeps compaction
//! from deleting its files meanwhile, but takes a descriptor. So only the tables most likely to be compacted are
//! locked throughout, and the rest only while each is copied. If one of those was compacted or dropped after the
//! instant, the backup picks a later instant, and copies again only the tables that have changed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use keyfold_log::{Error, Files, Result};
use keyfold_runtime::check_cancelled;

use crate::folder::{self, Folder, Identity};
use crate::frame_file::FrameFile;
use crate::header::damaged;
use crate::locks::{Held, Mode};
use crate::mark::Mark;
use crate::options::Options;
use crate::root::{self, Root};
use crate::{file_cache, instant, log};

/// How often a backup looks for an instant before it fails.
const MAX_ATTEMPTS: usize = 60;

pub(crate) fn backup(from: &Root, to: &Root, options: &Arc<Options>) -> Result<Vec<String>> {
    if !from.exists()? {
        return Err(Error::Invalid(format!("there is no store at {}", from.path().display())));
    }
    to.fill_new(from, &options.files, |target| {
        let mut backup = Backup { from, target, options, tables: BTreeMap::new() };
        for _ in 0..MAX_ATTEMPTS {
            if backup.attempt()? {
                return Ok(backup.tables.into_keys().collect());
            }
        }
        Err(Error::Unavailable(
            "tables were written or made so fast that no backup could hold them all at one instant: try again"
                .into(),
        ))
    })
}

struct Backup<'a> {
    from: &'a Root,
    /// The copy's folder of tables.
    target: &'a Path,
    options: &'a Arc<Options>,
    tables: BTreeMap<String, SourceTable>,
}

struct SourceTable {
    folder: Folder,
    /// The timestamp of its last write, when this attempt began.
    written_at: i64,
    /// Whether its compaction has spoilt an attempt.
    was_compacted: bool,
    lock: Option<Held>,
    /// The mark up to which it has been copied.
    copied: Option<Mark>,
}

impl Backup<'_> {
    /// Returns true if the copy now holds every table at one instant.
    fn attempt(&mut self) -> Result<bool> {
        // So many for locks, and as many for pauses.
        let descriptors = file_cache::capacity() / 2;
        self.list_tables()?;
        self.lock_busiest(descriptors)?;
        let folders: Vec<_> = self.tables.values().map(|table| &table.folder).collect();
        let Some(marks) = instant::try_to_find(self.from, &folders, descriptors)? else { return Ok(false) };
        // The locked tables go last, since they are likely to change before another attempt.
        let (locked, unlocked): (Vec<_>, Vec<_>) =
            self.tables.values_mut().zip(marks).partition(|(table, _)| table.lock.is_some());
        for tables in [unlocked, locked] {
            let mut is_whole = true;
            for (table, mark) in tables {
                is_whole &= table.copy_up_to(mark, self.target)?;
            }
            if !is_whole {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Unlocks all tables, forgets those that were dropped, and opens the new ones.
    fn list_tables(&mut self) -> Result<()> {
        for (name, mut table) in std::mem::take(&mut self.tables) {
            table.lock = None;
            if unless_dropped(table.folder.check_present())?.is_some() {
                self.tables.insert(name, table);
            } else {
                table.remove_copy(self.target)?;
            }
        }
        for name in self.from.table_names()? {
            check_cancelled()?;
            if !self.tables.contains_key(&name)
                && let Some(folder) =
                    unless_dropped(Folder::open(self.from.tables().join(&name), &name, self.options.clone()))?
            {
                let table =
                    SourceTable { folder, written_at: 0, was_compacted: false, lock: None, copied: None };
                self.tables.insert(name.clone(), table);
            }
            if let Some(table) = self.tables.get_mut(&name) {
                table.written_at = unless_dropped(table.folder.mark())?.map_or(0, |mark| mark.end.timestamp);
            }
        }
        Ok(())
    }

    fn lock_busiest(&mut self, count: usize) -> Result<()> {
        let mut tables: Vec<_> = self.tables.values_mut().collect();
        tables.sort_by_key(|table| Reverse((table.was_compacted, table.written_at)));
        for table in tables.into_iter().take(count) {
            table.lock = keep(&table.folder)?;
        }
        Ok(())
    }
}

impl SourceTable {
    /// Returns false if the files of `mark` are gone.
    fn copy_up_to(&mut self, mark: Mark, target: &Path) -> Result<bool> {
        if self.copied == Some(mark) {
            return Ok(true);
        }
        let lock = if self.lock.is_some() { self.lock.take() } else { keep(&self.folder)? };
        let Some(_lock) = lock else { return Ok(false) };
        if self.folder.mark()?.generation != mark.generation {
            self.was_compacted = true;
            return Ok(false);
        }
        self.remove_copy(target)?;
        let (folder, files) = (&self.folder, &self.folder.options.files);
        log::verify(folder, &mark)?;
        let dir = root::create_copied_table(files, target, &folder.identity.name)?;
        for (path, len) in folder.files_of(&mark)? {
            let is_last = path == folder.segment_path(mark.end.segment);
            let source = if is_last { folder.segment_file(mark.end.segment) } else { FrameFile::open(path) }?;
            copy(files, &source, &dir.join(source.path().file_name().unwrap_or_default()), len)?;
        }
        Identity { settings: folder.settings()?, ..folder.identity.clone() }.write(
            files,
            &dir,
            &Mark { journal: None, ..mark },
        )?;
        self.copied = Some(mark);
        Ok(true)
    }

    fn remove_copy(&mut self, target: &Path) -> Result<()> {
        let files = &self.folder.options.files;
        if self.copied.take().is_some() {
            files.remove_tree(&target.join(&self.folder.identity.name))?;
            files.sync_path(target)?;
        }
        Ok(())
    }
}

/// Keeps a table from being compacted or dropped, unless it has been dropped already.
fn keep(folder: &Folder) -> Result<Option<Held>> {
    let held = folder::keep_files(&folder.dir, &folder.identity.name, Mode::Shared, &folder.options);
    unless_dropped(folder.check_present().and(held))
}

fn unless_dropped<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::NotFound { .. } | Error::Dropped { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn copy(files: &Files, source: &FrameFile, to: &Path, len: u64) -> Result<()> {
    const CHUNK_LEN: u64 = 1 << 20;
    let (from, target) = (source.path(), files.create(to)?);
    let mut buffer = vec![0; CHUNK_LEN.min(len) as usize];
    for byte in (0..len).step_by(CHUNK_LEN as usize) {
        check_cancelled()?;
        let wanted = CHUNK_LEN.min(len - byte) as usize;
        match source.read_at(byte, &mut buffer[..wanted])? {
            chunk if chunk.len() == wanted => target.write_at(byte, chunk)?,
            chunk => return Err(damaged(from, byte + chunk.len() as u64, "the file ends too soon")),
        }
    }
    target.sync()
}
