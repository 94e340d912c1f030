//! Bounds the descriptors that all of a process's logs hold between calls.
//!
//! A log keeps its open files in [`Cached`] slots, and opens them again when it finds one empty. The cache empties
//! slots by the CLOCK algorithm when it is full, and on a timer when they are idle. A slot that is in use is locked,
//! which pins it. Using a slot that is open touches nothing that logs share.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use keyfold_runtime::{Next, Pool, Queue, Step, Task};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustix::process::{Resource, getrlimit};

/// Files are closed when they have been idle for between one and two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// No sweep starts for so few descriptors, which spares a short read the timer thread. A writer always has more.
const FEW_DESCRIPTORS: usize = 3;

/// How many descriptors the cache may hold: a quarter of the process's limit, which may change at any time.
pub(crate) fn capacity() -> usize {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    limit.unwrap_or(usize::MAX) / 4
}

/// What a slot holds: open files and their buffers, which the owner can do without.
pub(crate) trait OpenFiles: Send + Sized + 'static {
    const DESCRIPTORS: usize;

    /// If false, they are closed only to make room for others.
    fn may_close_when_idle(&self) -> bool {
        true
    }

    /// Called on eviction, by any thread. It must not wait.
    fn close(self) {}
}

/// A slot for files that the cache may close whenever they are not in use.
pub(crate) struct Cached<T>(Arc<Mutex<CacheSlot<T>>>);

struct CacheSlot<T> {
    files: Option<T>,
    /// Whether it has been used since the cache last looked.
    was_used: bool,
    is_listed: bool,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(CacheSlot { files: None, was_used: false, is_listed: false })))
    }
}

impl<T: OpenFiles> Cached<T> {
    /// The files, which stay open while the guard lives.
    #[inline]
    pub(crate) fn get_or_open<E>(
        &self,
        open: impl FnOnce() -> Result<T, E>,
    ) -> Result<MappedMutexGuard<'_, T>, E> {
        let mut slot = self.0.lock();
        if slot.files.is_none() {
            slot.files = Some(open()?);
            if !std::mem::replace(&mut slot.is_listed, true) {
                admit(CacheEntry {
                    slot: Arc::<Mutex<CacheSlot<T>>>::downgrade(&self.0),
                    descriptors: T::DESCRIPTORS,
                });
            }
        }
        slot.was_used = true;
        Ok(MutexGuard::map(slot, |slot| slot.files.as_mut().expect("they were just opened")))
    }

    /// The files if they are open. It does not count as a use.
    pub(crate) fn peek(&self) -> Option<T>
    where
        T: Clone,
    {
        self.0.lock().files.clone()
    }

    /// Empties the slot.
    pub(crate) fn take(&self) -> Option<T> {
        self.0.lock().files.take()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EvictionCause {
    Full,
    Idle,
}

trait Evict: Send + Sync {
    /// Closes the files and returns true, unless they are in use or have been since the last call.
    fn evict(&self, cause: EvictionCause) -> bool;
}

impl<T: OpenFiles> Evict for Mutex<CacheSlot<T>> {
    fn evict(&self, cause: EvictionCause) -> bool {
        let Some(mut slot) = self.try_lock() else { return false };
        let may_close = |files: &T| cause == EvictionCause::Full || files.may_close_when_idle();
        if std::mem::take(&mut slot.was_used) || !slot.files.as_ref().is_none_or(may_close) {
            return false;
        }
        slot.is_listed = false;
        let files = slot.files.take();
        drop(slot);
        files.into_iter().for_each(T::close);
        true
    }
}

struct CacheEntry {
    slot: Weak<dyn Evict>,
    descriptors: usize,
}

struct FileCache {
    /// The clock, whose hand is at the front. A slot that was dropped is counted until the hand reaches it.
    entries: VecDeque<CacheEntry>,
    descriptors: usize,
    is_sweep_due: bool,
}

static CACHE: Mutex<FileCache> =
    Mutex::new(FileCache { entries: VecDeque::new(), descriptors: 0, is_sweep_due: false });

#[cold]
fn admit(entry: CacheEntry) {
    static SWEEPER: LazyLock<(Task, Arc<dyn Step>)> = LazyLock::new(|| {
        let sweeper: Arc<dyn Step> = Arc::new(Sweeper);
        (Task::new(&Queue::new(Pool::calls()), Arc::downgrade(&sweeper)), sweeper)
    });
    let (capacity, mut cache) = (capacity(), CACHE.lock());
    cache.descriptors += entry.descriptors;
    cache.entries.push_back(entry);
    // After two rounds, all that is left is pinned.
    for _ in 0..2 * cache.entries.len() {
        if cache.descriptors <= capacity {
            break;
        }
        advance_hand(&mut cache, EvictionCause::Full);
    }
    if cache.descriptors > FEW_DESCRIPTORS && !std::mem::replace(&mut cache.is_sweep_due, true) {
        SWEEPER.0.wake_at(Instant::now() + SWEEP_INTERVAL);
    }
}

fn advance_hand(cache: &mut MutexGuard<'_, FileCache>, cause: EvictionCause) {
    let Some(entry) = cache.entries.pop_front() else { return };
    // Closing a deleted file frees its blocks, which may take long.
    if MutexGuard::unlocked(cache, || entry.slot.upgrade().is_none_or(|slot| slot.evict(cause))) {
        cache.descriptors -= entry.descriptors;
    } else {
        cache.entries.push_back(entry);
    }
}

/// Closes idle files, for as long as any are open.
struct Sweeper;

impl Step for Sweeper {
    fn step(&self) -> Next {
        let mut cache = CACHE.lock();
        (0..cache.entries.len()).for_each(|_| advance_hand(&mut cache, EvictionCause::Idle));
        cache.is_sweep_due = cache.descriptors > 0;
        if cache.is_sweep_due { Next::At(Instant::now() + SWEEP_INTERVAL) } else { Next::WhenWoken }
    }
}
