//! When a log compacts unasked: each time that half of it may be garbage, so that the work is in proportion to the
//! writes. That is when it has doubled, when half its rows were deleted, or when its tombstones have aged out.

use std::sync::Arc;

use keyfold_log::{Error, Result};
use keyfold_runtime::{Interrupted, Pool, Queue};
use parking_lot::Mutex;

use super::rewrite::compact;
use super::survey::Effort;
use crate::appender::Appender;
use crate::folder::{self, Folder};
use crate::forecast::Forecast;
use crate::header;
use crate::locks::{self, Held, Mode};
use crate::mark::Mark;
use crate::options::Notice;
use crate::session::Session;

/// Bounds a job that writers wait for, in case other processes keep a log draining.
const MAX_ROUNDS: usize = 3;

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
        let weight = growth.after.weight();
        let mut scheduled = self.0.lock();
        scheduled.take_if(|scheduled| scheduled.job.is_finished());
        if let Some(Scheduled { allowance, .. }) = &mut *scheduled {
            *allowance = allowance.saturating_sub(weight.saturating_sub(growth.before.weight()));
            return;
        }
        // The job takes the lock again when it starts, so that it holds no descriptor while it is queued.
        if !is_due(folder, &growth.after)
            || growth.after.end.offset == growth.before.end.offset
            || !matches!(try_to_start(folder), Ok(Some(_)))
        {
            return;
        }
        // The process that made it due exited before finishing it, and this one may be as short-lived.
        let abandoned = growth.first_of_handle && is_due(folder, &growth.before);
        if abandoned || !folder.options.tuning.compact_in_background {
            drop(scheduled);
            // The append has succeeded in any case, and the next one tries again.
            let _ = run(appender);
            return;
        }
        let (table, due_weight) =
            (folder.identity.name.clone(), growth.before.weight().max(least_weight(folder)));
        let job = Arc::new(CompactionJob { table, appender: Mutex::new(Some(appender.clone())) });
        *scheduled = Some(Scheduled { job: job.clone(), allowance: due_weight / 2 });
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

/// A lighter log is never due.
fn least_weight(folder: &Folder) -> u64 {
    folder.options.tuning.segment_bytes.saturating_mul(4)
}

fn is_due(folder: &Folder, mark: &Mark) -> bool {
    mark.weight() >= least_weight(folder) && mark.forecast.expects_garbage(mark.weight(), mark.end.timestamp)
}

/// Compacts a log that is due. It goes on while the deletes that came meanwhile make it due again, since no later write
/// may come to start that.
fn compact_while_draining(appender: &Appender) -> Result<()> {
    let folder = &*appender.folder;
    let is_draining = |mark: &Mark| is_due(folder, mark) && mark.forecast.is_draining(mark.weight());
    if !is_draining(&folder.mark()?) {
        compact(appender, Effort::Thrifty)?;
    }
    for _ in 0..MAX_ROUNDS {
        if !is_draining(&folder.mark()?) {
            break;
        }
        compact(appender, Effort::Draining)?;
    }
    Ok(())
}

/// Takes the right to delete the log's files, if nobody has it and compaction is still due.
fn try_to_start(folder: &Folder) -> Result<Option<Held>> {
    let path = folder.dir.join(folder::SETTINGS);
    let kept = Held(header::open(&path)?);
    if !locks::try_lock(&kept.0, &path, Mode::Exclusive)? {
        return Ok(None);
    }
    folder::note_process(&folder.dir, folder::KEEPER_NOTE);
    Ok(is_due(folder, &folder.mark()?).then_some(kept))
}

/// Compacts if that is still due. A failure is no caller's, so it becomes a notice.
fn run(appender: &Appender) -> Result<(), Interrupted> {
    let folder = &appender.folder;
    let Ok(Some(_kept)) = try_to_start(folder) else { return Ok(()) };
    let error = match compact_while_draining(appender).map_err(|error| folder.explain(error)) {
        Ok(()) | Err(Error::Dropped { .. }) => return Ok(()),
        Err(Error::Interrupted(interrupted)) => return Err(interrupted),
        Err(error) => error,
    };
    // Puts off the next try until the log has grown by a quarter. If even this fails, so do appends.
    let _ = Session::start(appender).and_then(|mut session| {
        let surveyed = session.mark.weight() / 8 * 5;
        session.mark.forecast =
            Forecast { surveyed, deletes: 0, review_at: i64::MAX, ..session.mark.forecast };
        session.publish_durably()
    });
    folder.options.tell(Notice::CompactionFailed { table: folder.identity.name.clone(), error });
    Ok(())
}
