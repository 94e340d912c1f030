//! The folder that holds one view's checkpoint. Many processes read it, and one at a time writes it.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use keyfold_index::{Run, TempFile};
use keyfold_log::{DRAFT_SUFFIX, Draft, Error, Files, Log, Result};
use keyfold_runtime::check_cancelled;

use super::lock::Lock;
use super::manifest::{ListedFile, ListedRun, Manifest};
use super::{Checkpoint, NamedIndex, NamedRun};
use crate::indexes::IndexRun;
use crate::layers::StoredRun;

const MANIFEST: &str = "manifest";
const RUN_SUFFIX: &str = ".run";
const INDEX_SUFFIX: &str = ".index";

pub(crate) struct Folder {
    path: PathBuf,
    files: Files,
    /// Spelled out in the manifest, since the folder's name is only a hash of it.
    view: Vec<u8>,
}

impl Folder {
    pub(crate) fn new(path: PathBuf, files: Files, view: Vec<u8>) -> Self {
        Self { path, files, view }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The checkpoint that is there now. Files among `known` are not opened again. A part of an index that cannot be
    /// opened is left out, and so is built again.
    pub(crate) fn load(&self, known: &[NamedRun]) -> Result<Option<Checkpoint>> {
        self.load_with(known, |_| Ok(()))
    }

    fn load_with(
        &self,
        known: &[NamedRun],
        on_lost_index: fn(Error) -> Result<()>,
    ) -> Result<Option<Checkpoint>> {
        let mut manifest = self.read_manifest()?;
        while let Some(listed) = manifest {
            let runs = listed.runs.iter().map(|run| {
                self.open_listed(run, known.iter().find(|known| known.id == run.file.id), on_lost_index)
            });
            let error = match runs.collect() {
                Ok(runs) => {
                    let Manifest { position, keyless_records, gaps, .. } = listed;
                    return Ok(Some(Checkpoint { position, keyless_records, runs, gaps }));
                }
                Err(error) => error,
            };
            // Another process may have merged the run away since the manifest was read.
            manifest = self.read_manifest()?;
            if manifest.as_ref() == Some(&listed) {
                return Err(error);
            }
        }
        Ok(None)
    }

    fn read_manifest(&self) -> Result<Option<Manifest>> {
        let path = self.path.join(MANIFEST);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == NotFound => return Ok(None),
            read => read.map_err(|cause| Error::io(&path, cause))?,
        };
        let manifest = Manifest::decode(&bytes).map_err(|cause| damaged(&path, 0, cause))?;
        Ok((manifest.view == self.view).then_some(manifest))
    }

    fn run_path(&self, id: u64) -> PathBuf {
        self.path.join(format!("{id:016x}{RUN_SUFFIX}"))
    }

    fn index_path(&self, id: u64) -> PathBuf {
        self.path.join(format!("{id:016x}{INDEX_SUFFIX}"))
    }

    /// Each run and each part of an index.
    fn files_of<'a>(&self, checkpoint: &'a Checkpoint) -> impl Iterator<Item = (PathBuf, &'a Run)> {
        checkpoint.runs.iter().flat_map(|named| {
            let indexes = named.indexes.iter().map(|index| (self.index_path(index.id), index.run.file()));
            indexes.chain([(self.run_path(named.id), named.run.file())])
        })
    }

    fn open_listed(
        &self,
        listed: &ListedRun,
        known: Option<&NamedRun>,
        on_lost_index: fn(Error) -> Result<()>,
    ) -> Result<NamedRun> {
        let mut named = known
            .cloned()
            .map_or_else(|| self.open_run(listed.file.id, Some(listed.file.len), listed.is_columnar), Ok)?;
        let known = std::mem::take(&mut named.indexes);
        for (file, fields) in &listed.indexes {
            let known = known.iter().find(|index| index.id == file.id).cloned();
            match known.map_or_else(|| self.open_index(file.id, fields, Some(file.len)), Ok) {
                Ok(index) => named.indexes.push(index),
                Err(error) => on_lost_index(error)?,
            }
        }
        Ok(named)
    }

    pub(super) fn open_run(&self, id: u64, expected_len: Option<u64>, is_columnar: bool) -> Result<NamedRun> {
        let path = self.run_path(id);
        let run = StoredRun::open(map(&path, expected_len)?, is_columnar)
            .map_err(|cause| index_error(&path, cause))?;
        Ok(NamedRun { id, run, indexes: Vec::new() })
    }

    pub(super) fn open_index(
        &self,
        id: u64,
        fields: &[String],
        expected_len: Option<u64>,
    ) -> Result<NamedIndex> {
        Ok(NamedIndex { id, run: IndexRun::new(fields, map(&self.index_path(id), expected_len)?) })
    }

    /// Reads every byte of the checkpoint.
    pub(crate) fn verify(&self) -> Result<()> {
        let Some(checkpoint) = self.load_with(&[], Err)? else { return Ok(()) };
        self.files_of(&checkpoint).try_for_each(|(path, run)| {
            run.verify_in_steps().try_for_each(|step| {
                step.map_err(|cause| index_error(&path, cause))?;
                check_cancelled().map_err(Error::Interrupted)
            })
        })
    }

    /// Leaves no checkpoint. If the folder is read-only, each process finds out for itself.
    pub(crate) fn discard(&self) {
        let _ = self.files.remove(&self.path.join(MANIFEST));
    }

    /// Makes the folder, but not the log's own: a dropped log must stay gone.
    fn create(&self) -> Result<()> {
        if !self.path.exists() {
            self.path.parent().into_iter().try_for_each(|cache| self.files.create_dir(cache))?;
            self.files.create_dir(&self.path)?;
        }
        Ok(())
    }

    /// A file with no name, on the same disk, that goes when its process does.
    pub(crate) fn scratch_file(&self) -> crate::Result<TempFile> {
        self.create()?;
        Ok(TempFile::new_in(&self.path)?)
    }

    /// `None` if another process has the lock.
    pub(super) fn try_lock(&self) -> Result<Option<Lock>> {
        self.create()?;
        Lock::try_take(&self.path, &self.files)
    }

    /// Waits for the lock, and tells the user of `log` if that takes long.
    pub(crate) fn lock(&self, log: &dyn Log) -> Result<Lock> {
        self.create()?;
        Lock::take(&self.path, &self.files, log)
    }

    pub(super) fn draft_run(&self, _: &Lock, id: u64) -> Result<Draft> {
        self.files.draft(&self.run_path(id))
    }

    pub(super) fn draft_index(&self, _: &Lock, id: u64) -> Result<Draft> {
        self.files.draft(&self.index_path(id))
    }

    /// Makes `checkpoint` the one that is there, and deletes other runs and drafts. Readers keep what they have mapped.
    pub(super) fn publish(&self, _: &Lock, checkpoint: &Checkpoint) -> Result<()> {
        let manifest = Manifest {
            view: self.view.clone(),
            position: checkpoint.position.clone(),
            keyless_records: checkpoint.keyless_records,
            gaps: checkpoint.gaps.clone(),
            runs: checkpoint.runs.iter().map(listed).collect(),
        };
        let kept: Vec<_> = self.files_of(checkpoint).map(|(path, _)| path).collect();
        self.files.replace(&self.path.join(MANIFEST), &manifest.encode())?;
        let entries = fs::read_dir(&self.path).map_err(|cause| Error::io(&self.path, cause))?;
        let is_garbage = |path: &PathBuf| {
            let name = path.to_string_lossy();
            [RUN_SUFFIX, INDEX_SUFFIX, DRAFT_SUFFIX].iter().any(|suffix| name.ends_with(suffix))
                && !kept.contains(path)
        };
        for path in entries.flatten().map(|entry| entry.path()).filter(is_garbage) {
            // What stays is tried again after the next checkpoint.
            let _ = self.files.remove(&path);
        }
        Ok(())
    }
}

fn listed(named: &NamedRun) -> ListedRun {
    let index = |named: &NamedIndex| {
        (ListedFile { id: named.id, len: named.run.file().size() }, named.run.fields.to_vec())
    };
    ListedRun {
        file: ListedFile { id: named.id, len: named.run.file().size() },
        is_columnar: named.run.is_columnar(),
        indexes: named.indexes.iter().map(index).collect(),
    }
}

fn map(path: &Path, expected_len: Option<u64>) -> Result<Run> {
    #[expect(unsafe_code, reason = "a checkpoint may be larger than memory")]
    // SAFETY: the file is keyfold's own, in a private folder. It gets its name only once it is whole, and
    // is then never opened for writing.
    let run = unsafe { Run::map(path) }.map_err(|cause| index_error(path, cause))?;
    match expected_len {
        Some(len) if len != run.size() => Err(damaged(path, len.min(run.size()), "its length is wrong")),
        _ => Ok(run),
    }
}

fn damaged(file: &Path, offset: u64, cause: impl ToString) -> Error {
    Error::Damaged { file: file.into(), offset, cause: cause.to_string() }
}

fn index_error(file: &Path, error: keyfold_index::Error) -> Error {
    match error {
        keyfold_index::Error::Damaged { offset, reason, .. } => damaged(file, offset, reason),
        other => Error::io(file, std::io::Error::other(other)),
    }
}
