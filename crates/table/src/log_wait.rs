//! A caller's wait for records that a log has yet to give.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use keyfold_log::Log;
use keyfold_runtime::{Interrupted, Wait};

use crate::event_count::EventCount;

/// It can be cancelled, and says what holds the log up. It costs nothing until it first blocks.
pub(crate) struct LogWait<'a> {
    log: &'a dyn Log,
    started: Option<(Obstacle, Wait<Describe<'a>>)>,
}

/// The last answer of [`Follower::waiting_for`](keyfold_log::Follower::waiting_for).
type Obstacle = Rc<RefCell<Option<String>>>;
type Describe<'a> = Box<dyn Fn() -> String + 'a>;

impl<'a> LogWait<'a> {
    pub(crate) fn new(log: &'a dyn Log) -> Self {
        Self { log, started: None }
    }

    /// As [`EventCount::wait`]. `obstacle` is what the follower says that it is waiting for.
    pub(crate) fn block(
        &mut self,
        events: &EventCount,
        seen: u64,
        timeout: Duration,
        obstacle: Option<String>,
    ) -> Result<(), Interrupted> {
        let log = self.log;
        let (latest, wait) = self.started.get_or_insert_with(|| {
            let latest = Obstacle::default();
            let known = Rc::clone(&latest);
            let unknown = move || format!("the log of the table {:?}", log.name());
            (
                latest,
                Wait::new(Box::new(move || known.borrow().clone().unwrap_or_else(unknown)) as Describe<'a>),
            )
        });
        latest.replace(obstacle);
        events.wait(seen, timeout, wait)
    }
}
