//! When a log compacts unasked: each time that it has doubled, so that the work is in proportion to the writes.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use keyfold_log::{Error, Result};
use parking_lot::Mutex;

use super::{Effort, compact};
use crate::folder::{self, Folder};
use crate::locks::{self, Held, Mode};
use crate::mark::Mark;
use crate::writer::{Growth, Writing};
use crate::{Notice, header};

/// Dropping it waits for its work, so that a short-lived process finishes what it starts.
#[derive(Default)]
pub(crate) struct Compactor(Mutex<Option<Running>>);

struct Running {
    thread: JoinHandle<()>,
    /// How much more this process may write before it waits for the thread. The log's size would not do as the
    /// measure, since it falls before the old files are deleted.
    allowance: u64,
}

impl Compactor {
    pub(crate) fn run_if_due(&self, writing: &Arc<Writing>, growth: &Growth) {
        let folder = &*writing.folder;
        let (size, due_size) = (growth.after.size(), due_size(folder, &growth.after));
        let mut running = self.0.lock();
        let is_over = |running: &mut Running| {
            running.allowance = running.allowance.saturating_sub(size.saturating_sub(growth.before.size()));
            running.allowance == 0 || running.thread.is_finished()
        };
        if let Some(done) = running.take_if(is_over) {
            let _ = done.thread.join();
        }
        if running.is_some() || size < due_size || growth.after.end.offset == growth.before.end.offset {
            return;
        }
        let Ok(Some(kept)) = try_to_start(folder) else { return };
        // Whoever made it due did not see it through, and this process may be as short-lived.
        let abandoned = growth.first_of_handle && growth.before.size() >= due_size;
        if abandoned || !folder.options.tuning.compact_in_background {
            drop(running);
            return run(writing, kept);
        }
        let writing = writing.clone();
        let thread = thread::Builder::new().name("keyfold-compact".into()).spawn(move || run(&writing, kept));
        *running = thread.ok().map(|thread| Running { thread, allowance: due_size / 2 });
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        if let Some(running) = self.0.get_mut().take() {
            let _ = running.thread.join();
        }
    }
}

fn due_size(folder: &Folder, mark: &Mark) -> u64 {
    mark.surveyed_bytes.saturating_mul(2).max(folder.options.tuning.segment_bytes.saturating_mul(4))
}

/// Takes the right to delete the log's files, if nobody has it and compaction is still due.
fn try_to_start(folder: &Folder) -> Result<Option<Held>> {
    let path = folder.dir.join(folder::SETTINGS);
    let kept = Held(header::open(&path)?);
    if !locks::try_lock(&kept.0, &path, Mode::Exclusive)? {
        return Ok(None);
    }
    folder::note_process(&folder.dir, folder::KEEPER_NOTE);
    let mark = folder.mark()?;
    Ok((mark.size() >= due_size(folder, &mark)).then_some(kept))
}

fn run(writing: &Writing, _kept: Held) {
    let folder = &writing.folder;
    let error = match compact(writing, Effort::Thrifty).map_err(|error| folder.explain(error)) {
        Ok(()) | Err(Error::Dropped { .. }) => return,
        Err(error) => error,
    };
    // Puts off the next try until the log has grown by a quarter. If even this fails, so do appends.
    let _ = writing.exclusively(|session| {
        session.mark.surveyed_bytes = session.mark.size() / 8 * 5;
        session.publish_durably()
    });
    if let Some(tell) = &folder.options.on_notice {
        tell(Notice::CompactionFailed { table: folder.identity.name.clone(), error });
    }
}
