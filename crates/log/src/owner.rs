//! Root gives what it makes in another user's store to that user, who could otherwise not read it.
//!
//! That user can change the store meanwhile. So a file is made relative to the folder whose owner was looked up,
//! and is given away through its descriptor, never by its path. It gets its name last, so that neither another
//! process nor a kill finds it still root's.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{Access, AtFlags, Dir, Mode, OFlags, accessat, mkdirat, open, openat, statat, unlinkat};
use rustix::process::geteuid;

use crate::local_path::{DRAFT_SUFFIX, parent};
use crate::random_id;

/// The file that makes a folder a store. Its owner is the store's.
pub const STORE_MARKER: &str = "keyfold-store";

const ROOT: u32 = 0;
const NEW_FILE: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
}

/// Makes a private file or folder, which belongs to this process's user.
pub(crate) fn create_own(path: &Path, kind: Kind) -> io::Result<()> {
    match kind {
        Kind::File => Ok(open(path, NEW_FILE, Mode::RUSR | Mode::WUSR).map(drop)?),
        Kind::Folder => Ok(rustix::fs::mkdir(path, Mode::RWXU)?),
    }
}

/// Makes a private file or folder. Root gives it to the owner of its folder, or of the store if it is at the top.
pub(crate) fn create(path: &Path, kind: Kind) -> io::Result<()> {
    if !geteuid().is_root() {
        return create_own(path, kind);
    }
    let (folder, name) = (OwnedFolder::open(parent(path))?, path.file_name().unwrap_or_default());
    if statat(&folder.file, name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
        return Err(rustix::io::Errno::EXIST.into());
    }
    if folder.uid == ROOT {
        return folder.make(name, kind).map(drop);
    }
    // A draft is made under its own name. Nobody opens it early, and a `~new-` name left by a crash would make an
    // empty folder look like one that holds other files.
    let is_draft = name.as_encoded_bytes().ends_with(DRAFT_SUFFIX.as_bytes());
    let first_name: OsString =
        if is_draft { name.into() } else { format!("~new-{:016x}", random_id()).into() };
    let made = folder.make(&first_name, kind)?;
    let given = folder.give(&made, &first_name).or_else(|cause| keep(path, &cause));
    given.and_then(|()| if is_draft { Ok(()) } else { folder.rename(&first_name, name) }).inspect_err(|_| {
        let flags = if kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let _ = unlinkat(&folder.file, &first_name, flags);
    })
}

/// A container's root may lack the rights to give. What it makes then stays its own, except in another's store.
fn keep(path: &Path, cause: &io::Error) -> io::Result<()> {
    let marker = path.ancestors().find_map(|folder| fs::symlink_metadata(folder.join(STORE_MARKER)).ok());
    match marker.map(|marker| marker.uid()) {
        None | Some(ROOT) => Ok(()),
        Some(owner) => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!(
                "the store belongs to user {owner}, and root here cannot give them new files ({cause}); \
                 run as that user, or with CAP_CHOWN and CAP_DAC_OVERRIDE"
            ),
        )),
    }
}

/// A folder in which root makes something.
struct OwnedFolder {
    file: File,
    metadata: Metadata,
    /// Who gets it.
    uid: u32,
    gid: u32,
}

impl OwnedFolder {
    /// Fails for a user's link to a folder that is not theirs, which root would change on their behalf.
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::from(open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?);
        let (metadata, link) = (file.metadata()?, fs::symlink_metadata(path)?);
        if link.uid() != ROOT && link.uid() != metadata.uid() {
            let message = format!(
                "{} is one user's link to another's folder, which root does not follow",
                path.display()
            );
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
        }
        let marker = statat(&file, STORE_MARKER, AtFlags::SYMLINK_NOFOLLOW);
        let (uid, gid) = marker.map_or((metadata.uid(), metadata.gid()), |stat| (stat.st_uid, stat.st_gid));
        Ok(Self { file, metadata, uid, gid })
    }

    fn make(&self, name: &OsStr, kind: Kind) -> io::Result<File> {
        if kind == Kind::File {
            return Ok(openat(&self.file, name, NEW_FILE, Mode::RUSR | Mode::WUSR)?.into());
        }
        mkdirat(&self.file, name, Mode::RWXU)?;
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let made = openat(&self.file, name, flags, Mode::empty())?;
        // No call both makes and opens a folder. The entries of an empty one are `.` and `..`.
        if self.uid != ROOT && Dir::read_from(&made)?.count() > 2 {
            return Err(io::Error::other("another process changed this folder while it was being made"));
        }
        Ok(made.into())
    }

    /// Gives `made` away, or fails and leaves it root's if root could then not use it.
    fn give(&self, made: &File, name: &OsStr) -> io::Result<()> {
        let before = made.metadata()?;
        if before.uid() != ROOT {
            return Ok(());
        }
        fchown(made, Some(self.uid), Some(self.gid))?;
        let try_using = || {
            accessat(&self.file, name, Access::READ_OK | Access::WRITE_OK, AtFlags::empty())?;
            // To rename another's file in another's sticky folder takes the same right as to set its mode.
            let is_guarded = self.metadata.mode() & 0o1000 != 0 && self.metadata.uid() != ROOT;
            if is_guarded { made.set_permissions(before.permissions()) } else { Ok(()) }
        };
        try_using().inspect_err(|_| _ = fchown(made, Some(ROOT), Some(before.gid())))
    }

    /// Fails if `to` is there, on the systems that can.
    fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        #[cfg(any(target_os = "linux", target_vendor = "apple"))]
        rustix::fs::renameat_with(&self.file, from, &self.file, to, rustix::fs::RenameFlags::NOREPLACE)?;
        #[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
        rustix::fs::renameat(&self.file, from, &self.file, to)?;
        Ok(())
    }
}
