//! A checkpoint that is being written in the background.

use std::sync::{Arc, OnceLock};

use keyfold_runtime::{CancelToken, Job};
use parking_lot::Mutex;

use super::Checkpoint;
use super::job::CheckpointJob;
use crate::{Result, catch_panic};

/// The checkpoint, or `None` if another process was writing one.
type Outcome = Result<Option<Checkpoint>>;

/// It can be waited for without the fold's lock. When it ends, it notifies the table's event count.
pub(crate) struct PendingCheckpoint {
    job: Mutex<Option<Job<()>>>,
    outcome: Arc<OnceLock<Outcome>>,
    token: CancelToken,
}

impl PendingCheckpoint {
    pub(crate) fn start(job: CheckpointJob) -> Arc<Self> {
        let (outcome, token, source) =
            (Arc::new(OnceLock::new()), CancelToken::new(), Arc::clone(&job.source));
        let work = {
            let (outcome, token, events) = (Arc::clone(&outcome), token.clone(), Arc::clone(&source.events));
            move || {
                outcome.get_or_init(|| token.run(|| catch_panic("the checkpoint", || job.run())));
                events.notify();
            }
        };
        Arc::new(Self { job: Mutex::new(Some(source.background.spawn(work))), outcome, token })
    }

    /// How it went, if it has ended.
    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.outcome.get().cloned()
    }

    /// Blocks until it has ended. If it has not started it runs on this thread, so a full pool delays nothing.
    pub(crate) fn finish(&self) {
        let mut job = self.job.lock();
        job.take().into_iter().for_each(Job::wait);
    }

    /// Ends it early. Once this returns, it publishes nothing more.
    pub(crate) fn abandon(&self) {
        self.token.cancel();
        self.finish();
    }
}
