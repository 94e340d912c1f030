//! Wakes the followers of a log whose mark lacks a committed transaction.
//!
//! A writer publishes the marks of a transaction one by one. If it dies or is stopped on the way, the followers of
//! the first logs have been woken, and nothing changes in the `head` of the others.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use keyfold_log::{Result, Span};
use keyfold_runtime::{Pool, Queue, blocking};
use parking_lot::Mutex;

use crate::folder::Folder;
use crate::{header, locks};

/// How long after a dying process has closed one file it may still hold the lock on another.
const DYING: Duration = Duration::from_secs(1);

/// A log's id, and the address of one handle's folder.
type Key = (u128, usize);

/// The folders that have followers to wake. Each is here once, with its count of followers.
static FOLLOWED: Mutex<BTreeMap<Key, (Weak<Folder>, usize)>> = Mutex::new(BTreeMap::new());

/// While it lives, [`wake_others`] finds a folder.
pub(crate) struct Listed(Key);

impl Listed {
    pub(crate) fn new(folder: &Arc<Folder>) -> Self {
        let key = (folder.identity.id, Arc::as_ptr(folder).addr());
        FOLLOWED.lock().entry(key).or_insert_with(|| (Arc::downgrade(folder), 0)).1 += 1;
        Self(key)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let mut followed = FOLLOWED.lock();
        if let Some((_, count)) = followed.get_mut(&self.0) {
            *count -= 1;
            if *count == 0 {
                followed.remove(&self.0);
            }
        }
    }
}

/// A follower of `own` has been given its part of the transaction with `spans`. This wakes the process's followers of
/// the other parts, unless they have been woken for them.
pub(crate) fn wake_others(own: &Folder, spans: &[Span]) {
    for Span { log_id, offsets, .. } in spans.iter().filter(|span| span.log_id != own.identity.id) {
        let keys = (*log_id, 0)..=(*log_id, usize::MAX);
        let folders: Vec<_> = FOLLOWED.lock().range(keys).filter_map(|(_, (it, _))| it.upgrade()).collect();
        folders.iter().filter(|it| !it.has_announced(offsets.end)).for_each(|it| it.wakers.wake_all());
    }
}

/// Wakes the followers if a writer that has gone left frames past the mark, once for each such writer. Returns true if
/// there are frames whose writer is still there.
pub(crate) fn wake_if_abandoned(folder: &Folder) -> bool {
    let look = || -> Result<bool> {
        let mark = folder.peek_mark()?;
        if mark.journal.is_none() {
            return Ok(false);
        }
        let (path, mut start) = (folder.segment_path(mark.end.segment), [0; 8]);
        let segment = header::open(&path)?;
        header::read_at(&segment, &path, mark.end.byte, &mut start)?;
        // The first frame's length and checksum tell one writer's frames from another's.
        let tail = u64::from_le_bytes(start);
        if tail == 0 || locks::is_held(&segment, &path)? {
            return Ok(tail != 0);
        }
        if folder.announced_tail.swap(tail, Ordering::AcqRel) != tail {
            folder.wakers.wake_all();
        }
        Ok(false)
    };
    // Changes to `head` are announced even if they fail, and the followers then report the cause.
    look().unwrap_or(false)
}

/// A process has closed the `head` that it had open for writing, perhaps by dying.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only inotify reports it"))]
pub(crate) fn after_close(folder: Arc<Folder>) {
    if wake_if_abandoned(&folder) && !folder.is_suspected.swap(true, Ordering::AcqRel) {
        Queue::new(Pool::background()).push(move || {
            let since = Instant::now();
            while wake_if_abandoned(&folder) && since.elapsed() < DYING {
                blocking(|| thread::sleep(Duration::from_millis(5)));
            }
            folder.is_suspected.store(false, Ordering::Release);
            wake_if_abandoned(&folder);
        });
    }
}
