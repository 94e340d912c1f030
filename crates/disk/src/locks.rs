//! Locks between processes, and telling the user whom a long wait is for.
//!
//! These are `flock`s, which end with their process, so none is ever stale. The process ids noted in files
//! serve only for messages.
//!
//! A blocking `flock` cannot be cancelled, and a process that polled would be overtaken by those that block. So a
//! helper thread blocks, on a descriptor that nobody else uses, and hands that to the first caller who still waits.
//! There is one helper for each lock that is contended, however many callers have come and gone.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use keyfold_runtime::{CancelToken, Wait, blocking};
use parking_lot::{Condvar, Mutex};

use crate::file_id::FileId;
use crate::header;
use crate::options::{self, Notice, Options};

/// How long work on one table waits for work on another, before it goes another way.
pub(crate) const BRIEFLY: Duration = Duration::from_millis(100);

/// Runs `wait`, which is interrupted when the caller is, or at `deadline`.
pub(crate) fn until<T>(deadline: Option<Instant>, wait: impl FnOnce() -> T) -> T {
    let Some(deadline) = deadline else { return wait() };
    CancelToken::child_with_timeout(deadline.saturating_duration_since(Instant::now())).run(wait)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
}

pub(crate) fn try_lock(file: &File, path: &Path, mode: Mode) -> Result<bool> {
    let outcome = match mode {
        Mode::Shared => file.try_lock_shared(),
        Mode::Exclusive => file.try_lock(),
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(Error::io(path, cause)),
    }
}

/// Whom a wait is for.
pub(crate) struct LockHolder {
    pub(crate) process: Option<u32>,
    pub(crate) activity: String,
}

impl LockHolder {
    pub(crate) fn describe(&self) -> String {
        options::busy_process(self.process, &self.activity)
    }
}

/// Locks `file`, as a [`Wait`]. The result may be another caller's descriptor, so all who lock one file must open
/// it alike if they go on to use it.
pub(crate) fn lock(
    file: File,
    path: &Path,
    mode: Mode,
    options: &Options,
    holder: impl Fn() -> LockHolder,
) -> Result<Held> {
    if try_lock(&file, path, mode)? {
        return Ok(Held(file));
    }
    if CancelToken::current().is_none() && options.on_notice.is_none() {
        // Nobody can cancel this wait or hear of it, so it saves the helper's switch of threads.
        return blocking(|| block_on(file, mode)).map_err(|cause| Error::io(path, cause));
    }
    Ok(lock_unless(file, path, mode, options, holder, |_| Ok(false))?.expect("it never gives up"))
}

/// As [`lock`] after a first try has failed. Now and then it asks whether it `gives_up`, having waited so long.
pub(crate) fn lock_unless(
    file: File,
    path: &Path,
    mode: Mode,
    options: &Options,
    holder: impl Fn() -> LockHolder,
    gives_up: impl Fn(Duration) -> Result<bool>,
) -> Result<Option<Held>> {
    let failed = |cause| Error::io(path, cause);
    let (place, since) = (FlockWaiter::join(file, mode).map_err(failed)?, Instant::now());
    let mut wait = Wait::new(|| holder().describe());
    while !gives_up(since.elapsed())? {
        let slice = wait.slice_reporting(|_| {
            let LockHolder { process, activity } = holder();
            options.tell(Notice::Waiting { process, activity });
        })?;
        let mut outcome = place.request.outcome.lock();
        place.request.is_answered.wait_while_for(&mut outcome, |outcome| outcome.is_none(), slice);
        if let Some(outcome) = outcome.take() {
            return outcome.map(Some).map_err(failed);
        }
    }
    Ok(None)
}

/// An exclusive lock on a file that stays open afterwards. The caller must [`unlock`] that file, and drop this.
#[derive(Default)]
pub(crate) struct KeptOpen {
    /// The descriptor that has the lock, if it had to be waited for.
    _other: Option<Held>,
}

/// As [`lock`], for a file that the caller keeps. A wait opens `path` again, so the caller must check afterwards
/// that the table is still the same. `before_waiting` runs only if the lock is taken.
pub(crate) fn lock_kept_open(
    file: &File,
    path: &Path,
    options: &Options,
    before_waiting: impl FnOnce(),
    holder: impl Fn() -> LockHolder,
) -> Result<KeptOpen> {
    if try_lock(file, path, Mode::Exclusive)? {
        return Ok(KeptOpen { _other: None });
    }
    before_waiting();
    let other = lock(header::open(path)?, path, Mode::Exclusive, options, holder)?;
    Ok(KeptOpen { _other: Some(other) })
}

/// An exclusive lock, or a place in its line that becomes the lock. Dropping it gives up either.
pub(crate) struct Claim {
    _held: Option<Held>,
    _place: Option<FlockWaiter>,
}

/// Asks for the lock on `file`, and does not wait for it.
pub(crate) fn claim(file: File, path: &Path) -> Result<Claim> {
    if try_lock(&file, path, Mode::Exclusive)? {
        return Ok(Claim { _held: Some(Held(file)), _place: None });
    }
    let place = FlockWaiter::join(file, Mode::Exclusive).map_err(|cause| Error::io(path, cause))?;
    Ok(Claim { _held: None, _place: Some(place) })
}

fn block_on(file: File, mode: Mode) -> io::Result<Held> {
    loop {
        let outcome = match mode {
            Mode::Shared => file.lock_shared(),
            Mode::Exclusive => file.lock(),
        };
        match outcome {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome.map(|()| Held(file)),
        }
    }
}

type LockId = (FileId, Mode);

/// Who waits for each lock, in order. A lock is listed for as long as its helper runs.
static LINES: Mutex<BTreeMap<LockId, VecDeque<Arc<LockRequest>>>> = Mutex::new(BTreeMap::new());

struct LockRequest {
    /// For the helper to block on.
    file: Mutex<Option<File>>,
    outcome: Mutex<Option<io::Result<Held>>>,
    is_answered: Condvar,
}

/// A place in a lock's line. Dropping it leaves the line, and releases a lock that came too late.
struct FlockWaiter {
    lock: LockId,
    request: Arc<LockRequest>,
}

impl FlockWaiter {
    fn join(file: File, mode: Mode) -> io::Result<Self> {
        let lock = (FileId::of(&file)?, mode);
        let (outcome, is_answered) = Default::default();
        let request = Arc::new(LockRequest { file: Mutex::new(Some(file)), outcome, is_answered });
        match LINES.lock().entry(lock) {
            Entry::Occupied(line) => line.into_mut().push_back(request.clone()),
            Entry::Vacant(line) => {
                std::thread::Builder::new().name("keyfold-lock".into()).spawn(move || serve_line(lock))?;
                line.insert([request.clone()].into());
            }
        }
        Ok(Self { lock, request })
    }
}

impl Drop for FlockWaiter {
    fn drop(&mut self) {
        if let Some(line) = LINES.lock().get_mut(&self.lock) {
            line.retain(|request| !Arc::ptr_eq(request, &self.request));
        }
    }
}

/// The helper: gets the lock for each request in turn, until none is left.
fn serve_line(lock: LockId) {
    let mut lines = LINES.lock();
    while let Some(file) = lines[&lock].front().and_then(|first| first.file.lock().take()) {
        drop(lines);
        let outcome = block_on(file, lock.1);
        lines = LINES.lock();
        if let Some(first) = lines.get_mut(&lock).and_then(VecDeque::pop_front) {
            *first.outcome.lock() = Some(outcome);
            first.is_answered.notify_one();
        }
    }
    lines.remove(&lock);
}

pub(crate) fn unlock(file: &File) {
    // It fails only for a file that is not open, which holds no lock.
    let _ = file.unlock();
}

/// Whether another holds `file` exclusively.
pub(crate) fn is_held(file: &File, path: &Path) -> Result<bool> {
    let free = try_lock(file, path, Mode::Shared)?;
    unlock(file);
    Ok(!free)
}

/// A locked file. It is unlocked explicitly: closing it would leave the lock held by any child process that has
/// been forked and has not yet run its program.
pub(crate) struct Held(pub(crate) File);

impl Drop for Held {
    fn drop(&mut self) {
        unlock(&self.0);
    }
}

/// Notes this process's id at `byte`, as far as the disk lets it.
pub(crate) fn note_process(file: &File, byte: u64) {
    if noted_process(file, byte) != Some(std::process::id()) {
        let _ = file.write_all_at(&std::process::id().to_le_bytes(), byte);
    }
}

pub(crate) fn noted_process(file: &File, byte: u64) -> Option<u32> {
    let mut id = [0; 4];
    file.read_exact_at(&mut id, byte).ok()?;
    Some(u32::from_le_bytes(id)).filter(|&id| id != 0)
}
