//! Copying a store while it is written.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use keyfold_log::{Error, Files, Result};

use crate::folder::{self, Folder};
use crate::header::{self, damaged};
use crate::locks::{Held, Mode};
use crate::mark::Mark;
use crate::root::{self, Root};
use crate::{Options, instant, log};

/// How often a backup looks for an instant before it fails.
const MAX_ATTEMPTS: usize = 60;

/// Tables by name, which nobody can drop or compact.
type Kept = BTreeMap<String, (Folder, Held)>;

pub(crate) fn backup(from: &Root, to: &Root, options: &Arc<Options>) -> Result<Vec<String>> {
    if !from.exists()? {
        return Err(Error::Invalid(format!("there is no store at {}", from.path().display())));
    }
    to.fill_new(from, &options.files, |tables| {
        let (kept, marks) = keep_all_at_one_instant(from, options)?;
        for ((name, (folder, _)), mark) in kept.iter().zip(marks) {
            log::verify(folder, &mark)?;
            let dir = root::create_copied_table(&options.files, tables, name)?;
            for (path, len) in folder.files_of(&mark)? {
                copy(&options.files, &path, &dir.join(path.file_name().unwrap_or_default()), len)?;
            }
            folder.identity.write(&options.files, &dir, &mark)?;
        }
        Ok(kept.into_keys().collect())
    })
}

fn keep_all_at_one_instant(root: &Root, options: &Arc<Options>) -> Result<(Kept, Vec<Mark>)> {
    let mut kept = Kept::new();
    for _ in 0..MAX_ATTEMPTS {
        let mut names = root.table_names()?;
        names.retain(|name| !kept.contains_key(name));
        for name in names {
            match keep(root, &name, options) {
                Err(Error::NotFound { .. } | Error::Dropped { .. }) => {}
                opened => _ = kept.insert(name, opened?),
            }
        }
        let folders: Vec<_> = kept.values().map(|(folder, _)| folder).collect();
        if let Some(marks) = instant::try_to_find(root, &folders)? {
            return Ok((kept, marks));
        }
    }
    Err(Error::Unavailable(
        "tables were written or made so fast that no backup could hold them all at one instant: try again"
            .into(),
    ))
}

fn keep(root: &Root, name: &str, options: &Arc<Options>) -> Result<(Folder, Held)> {
    let folder = Folder::open(root.tables().join(name), name, options.clone())?;
    let held = folder::keep_files(&folder.dir, name, Mode::Shared, options);
    folder.check_present()?;
    Ok((folder, held?))
}

fn copy(files: &Files, from: &Path, to: &Path, len: u64) -> Result<()> {
    const CHUNK_LEN: u64 = 1 << 20;
    let (source, target) = (header::open(from)?, files.create(to)?);
    let mut buffer = vec![0; CHUNK_LEN.min(len) as usize];
    for byte in (0..len).step_by(CHUNK_LEN as usize) {
        let wanted = CHUNK_LEN.min(len - byte) as usize;
        match header::read_at(&source, from, byte, &mut buffer[..wanted])? {
            chunk if chunk.len() == wanted => target.write_at(byte, chunk)?,
            chunk => return Err(damaged(from, byte + chunk.len() as u64, "the file ends too soon")),
        }
    }
    target.sync()
}
