//! The top folder of a store, and telling one from any other folder.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use keyfold_log::{DRAFT_SUFFIX, Error, Files, Result, STORE_MARKER, check_local_path, check_name};
use parking_lot::Mutex;

use crate::{file_id, folder, header};

/// How far a store has been [upgraded](crate::upgrade).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Version1,
    Upgrading,
    Current,
}

#[derive(Clone)]
pub(crate) struct Root {
    path: PathBuf,
    /// When an upgrade last had to pass over a table.
    pub(crate) upgrade_tried_at: Arc<Mutex<Option<Instant>>>,
}

impl Root {
    /// `what` is the folder's purpose, for errors.
    pub(crate) fn new(what: &str, path: &Path) -> Result<Self> {
        check_local_path(what, path)?;
        // It stays the same folder if the process changes its own.
        let (absolute, mut path) =
            (std::path::absolute(path).map_err(|cause| Error::io(path, cause))?, PathBuf::new());
        for part in absolute.components() {
            // `missing/../full` would look vacant, and name a full folder once its parents had been made.
            if part == Component::ParentDir && !path.exists() {
                path.pop();
            } else {
                path.push(part);
            }
        }
        Ok(Self { path, upgrade_tried_at: Arc::default() })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn tables(&self) -> PathBuf {
        self.path.join("tables")
    }

    pub(crate) fn roles(&self) -> PathBuf {
        self.path.join("roles")
    }

    /// Whether a store is here. It fails for a folder that holds something else.
    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(self.stage()?.is_some())
    }

    /// The stage of the store that is here, if one is.
    pub(crate) fn stage(&self) -> Result<Option<Stage>> {
        let marker = self.path.join(STORE_MARKER);
        if !marker.exists() && self.is_vacant()? {
            return Ok(None);
        }
        if !marker.exists() {
            let path = self.path.display();
            return Err(Error::Invalid(format!(
                "{path} is not a keyfold store: it holds other files, and none called {STORE_MARKER}; \
                 name a store, or a new or empty folder"
            )));
        }
        let mut buffer = [0; 4096];
        let bytes = header::read_at(&header::open(&marker)?, &marker, 0, &mut buffer)?;
        header::decode_versioned(&marker, bytes, header::STORE, |version, reader| {
            Ok(Some(match version {
                1 => Stage::Version1,
                _ if reader.byte()? == 0 => Stage::Upgrading,
                _ => Stage::Current,
            }))
        })
    }

    /// Whether there is no folder, or one with only what a file system or a store's maker leaves.
    fn is_vacant(&self) -> Result<bool> {
        let is_draft = |name: &str| {
            name.strip_suffix(DRAFT_SUFFIX)
                .is_some_and(|id| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
        };
        match folder::names(&self.path) {
            Err(error) if error.is_io(ErrorKind::NotFound) => Ok(true),
            names => Ok(names?.iter().all(|name| name == "lost+found" || is_draft(name))),
        }
    }

    /// Makes the store, unless it is there, and `inner` in it.
    pub(crate) fn create(&self, files: &Files, inner: &Path) -> Result<()> {
        if !self.exists()? {
            files.create_dir_all(&self.path)?;
            self.write_marker(files, Stage::Current)?;
        }
        if !inner.exists() {
            // The marker's maker may have died before this sync, and the folder must not outlive the marker.
            files.sync_path(&self.path)?;
        }
        files.create_dir(inner)
    }

    pub(crate) fn write_marker(&self, files: &Files, stage: Stage) -> Result<()> {
        let marker = header::encode(header::STORE, |out| out.push((stage == Stage::Current).into()));
        files.replace(&self.path.join(STORE_MARKER), &marker)
    }

    /// Makes a new store outside `source`, with what `fill` puts in its folder of tables. The marker comes last,
    /// so a copy that was cut short never passes for a store.
    pub(crate) fn fill_new<T>(
        &self,
        source: &Root,
        files: &Files,
        fill: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        let refusal = || {
            let path = self.path.display();
            Error::Invalid(format!("cannot copy into {path}: name a new or empty folder outside the store"))
        };
        if !self.is_vacant()? || self.is_inside(source) {
            return Err(refusal());
        }
        let new_folders = Vec::from_iter(self.path.ancestors().take_while(|path| !path.exists()));
        let (marker, mut is_ours) = (self.path.join(STORE_MARKER), false);
        let copy = || {
            files.create_dir_all(&self.path)?;
            // Of several that race for the folder, it belongs to whoever makes this.
            is_ours = files.try_create_dir(&self.tables())? && !marker.exists();
            if !is_ours {
                return Err(refusal());
            }
            files.sync_path(&self.path)?;
            let filled = fill(&self.tables())?;
            self.write_marker(files, Stage::Current).map(|()| filled)
        };
        copy().inspect_err(|_| {
            // The marker goes first, and for good, or else the tables stay whole.
            let unmark = || files.remove(&marker).and_then(|()| files.sync_path(&self.path));
            if is_ours && (!marker.exists() || unmark().is_ok()) {
                let _ = files.remove_tree(&self.tables());
            }
            // Even an empty folder reads as a store. This spares one into which another program has put something.
            new_folders.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
        })
    }

    /// Goes by the folders, since links and disks that ignore case give one folder many paths.
    fn is_inside(&self, other: &Root) -> bool {
        let existing = self.path.ancestors().find_map(|path| path.canonicalize().ok());
        let other = File::open(&other.path).ok();
        existing
            .zip(other)
            .is_some_and(|(path, other)| path.ancestors().any(|path| file_id::is_at(&other, path)))
    }

    /// The names of the tables, in order.
    pub(crate) fn table_names(&self) -> Result<Vec<String>> {
        let tables = self.tables();
        let mut names = match folder::names(&tables) {
            Err(error) if error.is_io(ErrorKind::NotFound) => Vec::new(),
            names => names?,
        };
        names.retain(|name| check_name(name).is_ok() && tables.join(name).is_dir());
        Ok(names)
    }
}

/// Makes the folder of the table `name` among the `tables` of a copy.
pub(crate) fn create_copied_table(files: &Files, tables: &Path, name: &str) -> Result<PathBuf> {
    let dir = tables.join(name);
    if dir.exists() {
        return Err(Error::Invalid(format!(
            "the names of {name:?} and another table differ only in case, which the disk of {} ignores: \
             copy to another disk",
            tables.display()
        )));
    }
    files.create_dir(&dir).map(|()| dir)
}
