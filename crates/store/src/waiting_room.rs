//! Where transactions wait for a table that is held up. However many sets of tables they use, they take one thread.

use std::sync::Arc;
use std::time::Duration;

use keyfold_runtime::{CancelToken, Pool, Queue};
use keyfold_table::{ErrorKind, Result, catch_panic};
use parking_lot::Mutex;

/// When a wait first looks for callers that have come or left. It is long enough to be reported.
const FIRST_REVIEW: Duration = Duration::from_secs(2);

/// A queue of transactions that has given up its thread.
pub(crate) trait Parked: Send + Sync {
    /// The tokens of the callers that still wait, for a wait on `table`.
    fn callers(&self, table: &str) -> Vec<CancelToken>;

    /// Gives it a thread again.
    fn resume(self: Arc<Self>);
}

type Queues = Vec<Arc<dyn Parked>>;

/// One table's. It is `None` while no thread waits for the table.
#[derive(Clone, Default)]
pub(crate) struct WaitingRoom(Arc<Mutex<Option<Queues>>>);

impl WaitingRoom {
    pub(crate) fn is_in_use(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Resumes `queue` once `wait` has ended other than by an interruption, or its callers have all left. `wait` is
    /// given the time after which it should stop for a review of the callers.
    pub(crate) fn park(
        &self,
        table: &str,
        queue: Arc<dyn Parked>,
        wait: impl Fn(Duration) -> Result<()> + Send + 'static,
    ) {
        let mut parked = self.0.lock();
        if let Some(parked) = &mut *parked {
            return parked.push(queue);
        }
        *parked = Some(vec![queue]);
        let (room, table) = (self.clone(), table.to_owned());
        Queue::new(Pool::calls()).push(move || {
            // The queues meet any error again, and report it.
            let _ = catch_panic("the wait for a table", || room.attend(&table, wait));
            let parked = room.0.lock().take();
            parked.into_iter().flatten().for_each(Parked::resume);
        });
    }

    fn attend(&self, table: &str, wait: impl Fn(Duration) -> Result<()>) -> Result<()> {
        let mut interval = FIRST_REVIEW;
        loop {
            let (parked, mut callers) = (self.0.lock().replace(Vec::new()), Vec::new());
            for queue in parked.into_iter().flatten() {
                let waiting = queue.callers(table);
                if waiting.is_empty() {
                    queue.resume();
                } else {
                    self.0.lock().get_or_insert_default().push(queue);
                }
                callers.extend(waiting);
            }
            if callers.is_empty() {
                return Ok(());
            }
            match CancelToken::for_all(callers).run(|| wait(interval)) {
                // It has lost its place in the lock's line, so the next wait must come to outlast the writers ahead.
                Err(error) if error.kind() == ErrorKind::TimedOut => interval = interval.saturating_mul(2),
                Err(error) if error.kind() == ErrorKind::Cancelled => {}
                outcome => return outcome,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use keyfold_runtime::Interrupted;

    use super::*;

    impl Parked for mpsc::Sender<Option<u64>> {
        fn callers(&self, _: &str) -> Vec<CancelToken> {
            vec![CancelToken::new()]
        }

        fn resume(self: Arc<Self>) {
            self.send(None).unwrap();
        }
    }

    #[test]
    fn a_wait_comes_to_outlast_the_writers_ahead_of_it() {
        let (sender, events) = mpsc::channel();
        WaitingRoom::default().park("t", Arc::new(sender.clone()), move |interval| {
            sender.send(Some(interval.as_secs())).unwrap();
            if interval.as_secs() < 5 { Err(Interrupted::TimedOut(None).into()) } else { Ok(()) }
        });
        assert_eq!(Vec::from_iter(events.iter().take(4)), [Some(2), Some(4), Some(8), None]);
    }
}
