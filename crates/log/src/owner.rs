//! Root gives what it makes in another user's store to that user, who could otherwise not read it.
//!
//! That user can change the store meanwhile. So a file is made relative to the folder whose owner was looked up,
//! and is given away through its descriptor, never by its path.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags, open, openat};
use rustix::process::geteuid;

use crate::files::parent;

const ROOT: u32 = 0;

/// Makes a private file, which belongs to its folder's owner.
pub(crate) fn create_file(path: &Path) -> io::Result<()> {
    if !geteuid().is_root() {
        return OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map(drop);
    }
    let (folder, metadata) = open_folder(parent(path))?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = openat(&folder, path.file_name().unwrap_or_default(), flags, Mode::RUSR | Mode::WUSR)?;
    give(&file.into(), &metadata, &metadata).inspect_err(|_| _ = fs::remove_file(path))
}

/// Makes a private folder, which belongs to this process's user.
pub(crate) fn create_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

/// Gives the folder that was just made at `path` to the owner of `sibling`, or else of its parent.
pub(crate) fn give_dir(path: &Path, sibling: Option<&Path>) -> io::Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let (parent, metadata) = open_folder(parent(path))?;
    let owner = sibling.map_or_else(|| Ok(metadata.clone()), fs::symlink_metadata)?;
    if owner.uid() == ROOT {
        return Ok(());
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(&parent, path.file_name().unwrap_or_default(), flags, Mode::empty())?;
    // No call both makes and opens a folder. The entries of an empty one are `.` and `..`.
    if Dir::read_from(&folder)?.count() > 2 {
        return Err(io::Error::other("another process changed this folder while it was being made"));
    }
    give(&folder.into(), &owner, &metadata)
}

/// Fails for a user's link to a folder that is not theirs, which root would change on their behalf.
fn open_folder(path: &Path) -> io::Result<(File, Metadata)> {
    let folder = File::from(open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?);
    let (metadata, link) = (folder.metadata()?, fs::symlink_metadata(path)?);
    if link.uid() != ROOT && link.uid() != metadata.uid() {
        let message =
            format!("{} is one user's link to another's folder, which root does not follow", path.display());
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    Ok((folder, metadata))
}

fn give(made: &File, owner: &Metadata, parent: &Metadata) -> io::Result<()> {
    if owner.uid() == ROOT || made.metadata()?.uid() != ROOT {
        return Ok(());
    }
    match fchown(made, Some(owner.uid()), Some(owner.gid())) {
        // A container's root may lack this right, and then writes in a shared folder as any user does.
        Err(_) if parent.mode() & 0o022 != 0 => Ok(()),
        outcome => outcome,
    }
}
