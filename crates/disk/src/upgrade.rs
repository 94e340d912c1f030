//! Upgrades a store of format version 1, before the first write to it.
//!
//! No record is rewritten. The store's marker changes first, which refuses an old keyfold that starts later or makes
//! or drops a table. Then every table's `head` changes, which refuses one that has the table open: it reads the mark
//! before each write, and before it reads past what it knew. A table that is busy or fails is passed over, so that it
//! holds up no other. That, or a crash, leaves the rest to a later writer.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result, WritableFile};
use keyfold_runtime::check_cancelled;

use crate::appender::{self, Appender};
use crate::folder::{self, Identity};
use crate::header;
use crate::locks::{self, BRIEFLY, Held};
use crate::mark::{MARK_AT, Mark};
use crate::options::Options;
use crate::root::{Root, Stage};

/// Trying again reads every table's `head`, so a store does it no more often than this.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// As [`store`], at the cost of one look for each handle. The handle's own table is never passed over.
pub(crate) fn store_of(appender: &Appender) -> Result<()> {
    if !appender.is_upgraded.load(Ordering::Acquire) {
        let (root, folder) = (&appender.root, &appender.folder);
        if !store(root, &folder.options)? {
            table(root, &folder.identity.name, &folder.options, Effort::Full)?;
        }
        appender.is_upgraded.store(true, Ordering::Release);
    }
    Ok(())
}

/// Upgrades the marker, and returns true if every table is upgraded too. The caller holds no writers' lock.
pub(crate) fn store(root: &Root, options: &Options) -> Result<bool> {
    let is_too_soon = || root.upgrade_tried_at.lock().is_some_and(|time| time.elapsed() < RETRY_INTERVAL);
    match root.stage()? {
        None | Some(Stage::Current) => return Ok(true),
        Some(Stage::Version1) => root.write_marker(&options.files, Stage::Upgrading)?,
        Some(Stage::Upgrading) if is_too_soon() => return Ok(false),
        // The marker's writer may have died before this sync.
        Some(Stage::Upgrading) => options.files.sync_path(root.path())?,
    }
    let (mut is_whole, mut done_before) = (true, Vec::new());
    for name in root.table_names()? {
        match table(root, &name, options, Effort::Quick) {
            Ok(true) => {}
            Ok(false) => done_before.push(name),
            Err(_) => is_whole = false,
        }
        check_cancelled()?;
    }
    let is_whole = is_whole
        && done_before.iter().all(|name| table(root, name, options, Effort::Full).is_ok())
        && root.write_marker(&options.files, Stage::Current).is_ok();
    *root.upgrade_tried_at.lock() = (!is_whole).then(Instant::now);
    Ok(is_whole)
}

#[derive(PartialEq)]
enum Effort {
    /// Waits only briefly for the table's writer, and leaves a table that another has upgraded as it is.
    Quick,
    /// Waits, and writes the header again. Another's sync of it may have failed, after which only that syncs it.
    Full,
}

/// Returns true if the table is now durably upgraded, or needs no upgrade.
fn table(root: &Root, name: &str, options: &Options, effort: Effort) -> Result<bool> {
    let upgrade = || {
        let dir = root.tables().join(name);
        let path = dir.join(folder::HEAD);
        let (dir_file, file) = (header::open(&dir)?, options.files.open(&path)?);
        let log_id = Identity::read(&dir)?.id;
        let read = |head: &File| Mark::read(head, &path, log_id);
        // Another process may have upgraded it, and be inside a long write by now.
        if !read(file.as_file()).is_ok_and(|mark| !mark.is_version_1) {
            let lock = Held(header::open(&path)?);
            let wait =
                || appender::lock_head((&dir, &dir_file), (&path, &lock.0), name, options, &false.into());
            let _locked = locks::until((effort == Effort::Quick).then(|| Instant::now() + BRIEFLY), wait)?;
            let mark = read(file.as_file())?;
            if mark.is_version_1 {
                return head(&file, log_id, mark).map(|_| true);
            }
        }
        if effort == Effort::Full {
            write_header(&file, log_id)?;
        }
        Ok(effort == Effort::Full)
    };
    match upgrade() {
        // The table was dropped, or no keyfold can write it.
        Err(Error::Damaged { .. }) => Ok(true),
        Err(error) if error.is_io(ErrorKind::NotFound) => Ok(true),
        outcome => outcome,
    }
}

fn write_header(head: &WritableFile, log_id: u128) -> Result<()> {
    head.write_at(0, &Mark::header(log_id))?;
    head.sync()
}

/// Upgrades `file` unless that is done, and returns its mark. The caller holds the writers' lock.
pub(crate) fn head(file: &WritableFile, log_id: u128, mark: Mark) -> Result<Mark> {
    if mark.is_version_1 {
        // This makes the file longer, so it must be durable before the header tells readers to look there.
        file.write_at(MARK_AT, &mark.encode())?;
        file.sync()?;
        write_header(file, log_id)?;
    }
    Ok(Mark { is_version_1: false, ..mark })
}
