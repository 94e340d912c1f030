//! Locks between processes, and telling the user whom a long wait is for.
//!
//! These are `flock`s, which end with their process, so none is ever stale. The process ids noted in files
//! serve only for messages.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use parking_lot::Mutex;

use crate::{Notice, Options};

const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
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

/// Waits for the lock. If that takes long, the user gets the notice that `describe`'s result gives then.
pub(crate) fn lock<D: Fn() -> Notice + Send + Sync + 'static>(
    file: &File,
    path: &Path,
    mode: Mode,
    options: &Options,
    describe: impl FnOnce() -> D,
) -> Result<()> {
    if try_lock(file, path, mode)? {
        return Ok(());
    }
    let describe = describe();
    let _reminder = options.on_notice.clone().map(|tell| remind(move || tell(describe())));
    loop {
        let outcome = match mode {
            Mode::Shared => file.lock_shared(),
            Mode::Exclusive => file.lock(),
        };
        match outcome {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome.map_err(|cause| Error::io(path, cause)),
        }
    }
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

/// A locked file. It is unlocked by name, since closing would leave the lock with a child that is being started.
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

type Reminder = dyn Fn() + Send + Sync;

/// The waits under way, or `None` while no thread looks after them.
#[expect(clippy::type_complexity, reason = "named once")]
static WAITS: Mutex<Option<Vec<(Instant, Weak<Reminder>)>>> = Mutex::new(None);

/// Calls `reminder` if the result still lives after [`PATIENCE`].
fn remind(reminder: impl Fn() + Send + Sync + 'static) -> Arc<Reminder> {
    let reminder: Arc<Reminder> = Arc::new(reminder);
    let mut waits = WAITS.lock();
    if waits.is_none()
        && std::thread::Builder::new().name("keyfold-waits".into()).spawn(give_reminders).is_ok()
    {
        *waits = Some(Vec::new());
    }
    if let Some(waits) = &mut *waits {
        waits.retain(|(_, reminder)| reminder.strong_count() > 0);
        waits.push((Instant::now(), Arc::downgrade(&reminder)));
    }
    reminder
}

fn give_reminders() {
    loop {
        std::thread::sleep(PATIENCE / 4);
        let mut guard = WAITS.lock();
        let Some(waits) = guard.as_mut().filter(|waits| !waits.is_empty()) else {
            *guard = None;
            return;
        };
        let due: Vec<_> = waits.extract_if(.., |(since, _)| since.elapsed() >= PATIENCE).collect();
        drop(guard);
        due.iter().filter_map(|(_, reminder)| reminder.upgrade()).for_each(|reminder| reminder());
    }
}
