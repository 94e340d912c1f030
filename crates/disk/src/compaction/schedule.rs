//! When a log compacts unasked: each time that it has doubled, so that the work is in proportion to the writes.

use std::sync::Arc;

use keyfold_log::{Error, Result};
use keyfold_runtime::{Interrupted, Pool, Queue};
use parking_lot::Mutex;

use super::rewrite::compact;
use super::survey::Effort;
use crate::appender::Appender;
use crate::folder::{self, Folder};
use crate::header;
use crate::locks::{self, Held, Mode};
use crate::mark::Mark;
use crate::options::Notice;
use crate::session::Session;

/// What an append did to its log.
pub(crate) struct Growth {
    pub(crate) before: Mark,
    pub(crate) after: Mark,
    pub(crate) first_of_handle: bool,
}

/// Dropping it finishes its work, so that a short-lived process finishes what it starts.
#[derive(Default)]
pub(crate) struct Compactor(Mutex<Option<Scheduled>>);

struct Scheduled {
    job: Arc<CompactionJob>,
    /// How much more this process may write before it waits for the job. The log's size would not do as the
    /// measure, since it falls before the old files are deleted.
    allowance: u64,
}

/// One compaction, done by the background pool or by a caller who needs it finished, whichever comes first.
struct CompactionJob {
    table: String,
    /// Locked while the job runs, and `None` once it is done.
    appender: Mutex<Option<Arc<Appender>>>,
}

impl CompactionJob {
    /// Does the job, or waits for the thread that is doing it. If it is interrupted, it is left to the pool.
    fn finish(&self) -> Result<(), Interrupted> {
        let describe = || format!("the compaction of the table {:?}", self.table);
        let mut to_do = keyfold_runtime::lock(&self.appender, describe)?;
        let Some(appender) = to_do.take() else { return Ok(()) };
        run(&appender).inspect_err(|_| *to_do = Some(appender))
    }

    fn is_finished(&self) -> bool {
        self.appender.try_lock().is_some_and(|to_do| to_do.is_none())
    }
}

impl Compactor {
    /// Holds back a writer that has used up its allowance, until the compaction is over.
    pub(crate) fn wait_if_outrun(&self) -> Result<(), Interrupted> {
        let outrun = self.0.lock().as_ref().filter(|it| it.allowance == 0).map(|it| it.job.clone());
        outrun.map_or(Ok(()), |job| job.finish())
    }

    pub(crate) fn run_if_due(&self, appender: &Arc<Appender>, growth: &Growth) {
        let folder = &*appender.folder;
        let (size, due_size) = (growth.after.size(), due_size(folder, &growth.after));
        let mut scheduled = self.0.lock();
        scheduled.take_if(|scheduled| scheduled.job.is_finished());
        if let Some(Scheduled { allowance, .. }) = &mut *scheduled {
            *allowance = allowance.saturating_sub(size.saturating_sub(growth.before.size()));
            return;
        }
        // The job takes the lock again when it starts, so that it holds no descriptor while it is queued.
        if size < due_size
            || growth.after.end.offset == growth.before.end.offset
            || !matches!(try_to_start(folder), Ok(Some(_)))
        {
            return;
        }
        // The process that made it due exited before finishing it, and this one may be as short-lived.
        let abandoned = growth.first_of_handle && growth.before.size() >= due_size;
        if abandoned || !folder.options.tuning.compact_in_background {
            drop(scheduled);
            // The append has succeeded in any case, and the next one tries again.
            let _ = run(appender);
            return;
        }
        let table = folder.identity.name.clone();
        let job = Arc::new(CompactionJob { table, appender: Mutex::new(Some(appender.clone())) });
        *scheduled = Some(Scheduled { job: job.clone(), allowance: due_size / 2 });
        // A queue of its own, so that a stuck table holds up no other's compaction.
        Queue::new(Pool::background()).push(move || _ = job.finish());
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        if let Some(scheduled) = self.0.get_mut() {
            let _ = scheduled.job.finish();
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

/// Compacts if that is still due. A failure is no caller's, so it becomes a notice.
fn run(appender: &Appender) -> Result<(), Interrupted> {
    let folder = &appender.folder;
    let Ok(Some(_kept)) = try_to_start(folder) else { return Ok(()) };
    let error = match compact(appender, Effort::Thrifty).map_err(|error| folder.explain(error)) {
        Ok(()) | Err(Error::Dropped { .. }) => return Ok(()),
        Err(Error::Interrupted(interrupted)) => return Err(interrupted),
        Err(error) => error,
    };
    // Puts off the next try until the log has grown by a quarter. If even this fails, so do appends.
    let _ = Session::start(appender).and_then(|mut session| {
        session.mark.surveyed_bytes = session.mark.size() / 8 * 5;
        session.publish_durably()
    });
    folder.options.tell(Notice::CompactionFailed { table: folder.identity.name.clone(), error });
    Ok(())
}
