//! Upgrades a store of format version 1, before the first write to it.
//!
//! No record is rewritten. The store's marker changes first, which refuses an old keyfold that starts later or makes
//! or drops a table. Then every table's `head` changes, which refuses one that has the table open: it reads the mark
//! before each write, and before it reads past what it knew. A crash leaves the rest to the next writer.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::atomic::Ordering;

use keyfold_log::{Error, Result, WritableFile};

use crate::appender::{self, Appender};
use crate::folder::{self, Identity};
use crate::header;
use crate::locks::Held;
use crate::mark::{MARK_AT, Mark};
use crate::options::Options;
use crate::root::{Root, Stage};

/// As [`store`], at the cost of one look for each handle.
pub(crate) fn store_of(appender: &Appender) -> Result<()> {
    if !appender.is_store_current.load(Ordering::Acquire) {
        store(&appender.root, &appender.folder.options)?;
        appender.is_store_current.store(true, Ordering::Release);
    }
    Ok(())
}

/// The caller holds no writers' lock, since this takes each table's in turn.
pub(crate) fn store(root: &Root, options: &Options) -> Result<()> {
    if matches!(root.stage()?, None | Some(Stage::Current)) {
        return Ok(());
    }
    root.write_marker(&options.files, Stage::Upgrading)?;
    for name in root.table_names()? {
        match table(root, &name, options) {
            // The table was dropped, or no keyfold can write it.
            Err(Error::Damaged { .. }) => {}
            Err(error) if error.is_io(ErrorKind::NotFound) => {}
            outcome => outcome?,
        }
    }
    root.write_marker(&options.files, Stage::Current)
}

fn table(root: &Root, name: &str, options: &Options) -> Result<()> {
    let dir = root.tables().join(name);
    let path = dir.join(folder::HEAD);
    let (dir_file, file) = (header::open(&dir)?, options.files.open(&path)?);
    let log_id = Identity::read(&dir)?.id;
    let read = |head: &File| Mark::read(head, &path, log_id);
    // Another process may have finished the upgrade, and be inside a long write by now. Or its sync may have
    // failed, after which only writing the header again syncs it.
    if read(file.as_file()).is_ok_and(|mark| !mark.is_version_1) {
        return file.write_at(0, &Mark::header(log_id)).and_then(|()| file.sync());
    }
    let lock = Held(header::open(&path)?);
    let _locked = appender::lock_head((&dir, &dir_file), (&path, &lock.0), name, options)?;
    head(&file, log_id, read(file.as_file())?).map(drop)
}

/// Upgrades `file` unless that is done, and returns its mark. The caller holds the writers' lock.
pub(crate) fn head(file: &WritableFile, log_id: u128, mark: Mark) -> Result<Mark> {
    if mark.is_version_1 {
        // This makes the file longer, so it must be durable before the header tells readers to look there.
        file.write_at(MARK_AT, &mark.encode())?;
        file.sync()?;
        file.write_at(0, &Mark::header(log_id))?;
        file.sync()?;
    }
    Ok(Mark { is_version_1: false, ..mark })
}
