//! Wakes followers when another process moves a log's mark.
//!
//! On Linux one thread sleeps on one inotify instance for the whole process. A watch holds no descriptor. Elsewhere,
//! and past the system's limits on inotify, logs are [polled](crate::poller).

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use keyfold_log::Result;
use parking_lot::Mutex;

use crate::folder::Folder;
use crate::poller::PolledLog;

/// The system's name for a watch.
type WatchId = i32;

/// A folder is here once for each of its followers.
static WATCHED: Mutex<BTreeMap<WatchId, Vec<Weak<Folder>>>> = Mutex::new(BTreeMap::new());

/// While it lives, changes to a log are announced to its folder's wakers.
pub(crate) enum Watch {
    Notified { id: WatchId, folder: Weak<Folder> },
    Polled { _log: Arc<PolledLog> },
}

impl Watch {
    pub(crate) fn new(folder: &Arc<Folder>) -> Result<Self> {
        let mut watched = WATCHED.lock();
        let Some(id) = system::watch(&folder.head_path) else {
            return Ok(Self::Polled { _log: PolledLog::start(folder)? });
        };
        watched.entry(id).or_default().push(Arc::downgrade(folder));
        Ok(Self::Notified { id, folder: Arc::downgrade(folder) })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Self::Notified { id, folder } = self else { return };
        let mut watched = WATCHED.lock();
        let folders = watched.entry(*id).or_default();
        if let Some(index) = folders.iter().position(|other| other.ptr_eq(folder)) {
            folders.swap_remove(index);
        }
        if folders.is_empty() {
            watched.remove(id);
            system::unwatch(*id);
        }
    }
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only inotify reports changes"))]
fn announce(mut folders: Vec<Weak<Folder>>, is_deleted: bool, is_closed: bool) {
    folders.dedup_by(|a, b| a.ptr_eq(b));
    for folder in folders.iter().filter_map(Weak::upgrade) {
        folder.is_deleted.fetch_or(is_deleted, Ordering::AcqRel);
        folder.announce_changes();
        if is_closed {
            crate::stragglers::after_close(folder);
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;
    use std::sync::{Arc, LazyLock};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    static INOTIFY: LazyLock<Option<Arc<OwnedFd>>> = LazyLock::new(|| {
        let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC).ok()?);
        let reader = inotify.clone();
        std::thread::Builder::new().name("keyfold-watch".into()).spawn(move || read_events(&reader)).ok()?;
        Some(inotify)
    });

    pub(super) fn watch(path: &Path) -> Option<i32> {
        // Deleting a file that any process has open changes only its count of links, which is an attribute.
        let changes =
            WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::DELETE_SELF | WatchFlags::CLOSE_WRITE;
        inotify::add_watch(INOTIFY.as_ref()?, path, changes).ok()
    }

    pub(super) fn unwatch(id: i32) {
        // The watch of a deleted file has ended already.
        let _ = INOTIFY.as_ref().map(|inotify| inotify::remove_watch(inotify, id));
    }

    fn read_events(inotify: &OwnedFd) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        loop {
            match events.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    let folders = super::WATCHED.lock().values().flatten().cloned().collect();
                    super::announce(folders, false, true);
                }
                Ok(event) => {
                    let folders = super::WATCHED.lock().get(&event.wd()).cloned().unwrap_or_default();
                    let has = |flag| event.events().contains(flag);
                    super::announce(folders, has(ReadFlags::DELETE_SELF), has(ReadFlags::CLOSE_WRITE));
                }
                Err(rustix::io::Errno::INTR) => {}
                Err(_) => return,
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn watch(_: &std::path::Path) -> Option<i32> {
        None
    }

    pub(super) fn unwatch(_: i32) {}
}
