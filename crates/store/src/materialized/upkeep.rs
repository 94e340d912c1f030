//! Keeps a materialized view current: for a reader who catches up, or as a task while its table follows it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use keyfold_log::LogStore;
use keyfold_rows::DeclaredFields;
use keyfold_runtime::{Next, Step};
use keyfold_table::{ErrorKind, Result, catch_panic};

use super::snapshots::catch_up;
use super::view::MaterializedView;
use crate::catalogue::DerivedRows;

const RETRY_AFTER: Duration = Duration::from_secs(1);

impl DerivedRows for MaterializedView {
    fn catch_up(&self) -> Result<()> {
        catch_up(self).map(drop)
    }

    fn follow(&self) {
        if !self.is_followed.swap(true, Ordering::AcqRel) {
            self.task.wake();
        }
    }

    fn fields(&self) -> (u64, Arc<DeclaredFields>) {
        self.fields.lock().clone()
    }

    fn log_store(&self) -> Result<Arc<dyn LogStore>> {
        self.stored.log_store()
    }

    fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Acquire)
    }
}

impl Step for MaterializedView {
    fn step(&self) -> Next {
        if self.has_ended() {
            return Next::Done;
        } else if !self.is_followed.load(Ordering::Acquire) {
            return Next::WhenWoken;
        }
        match catch_panic("the view", || catch_up(self)) {
            Ok(state) => state.tick.map_or(Next::WhenWoken, |tick| Next::At(Instant::now() + tick)),
            Err(error) if error.kind() == ErrorKind::Unavailable => Next::At(Instant::now() + RETRY_AFTER),
            Err(error) => {
                self.end(error);
                Next::Done
            }
        }
    }
}
