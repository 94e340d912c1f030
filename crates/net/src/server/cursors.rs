//! Results that clients read a part at a time. Each holds memory for as long as its reader takes, so the server
//! takes back those of the slowest readers when the budget runs out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keyfold_runtime::{Budget, CancelToken, Share};
use keyfold_store::Cost;
use keyfold_store::sql::LocalSession;
use keyfold_table::watch::Version;
use keyfold_table::{Error, ErrorKind, Result, Snapshot};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::part::Part;
use super::workers::{Running, Workers};

/// How often the budget is looked at while there are cursors.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// Idle snapshots are looked for at one in so many of those checks.
const CHECKS_A_SWEEP: u64 = 50;
/// A scan that is younger than this is left to finish.
const SCAN_GRACE: Duration = Duration::from_millis(500);
/// The result of a query is left alone unless its reader has taken nothing for this long.
const RESULT_GRACE: Duration = Duration::from_secs(5);

/// Fills an empty part, and says whether more may follow.
pub(crate) type Fill = Box<dyn FnMut(&mut Part) -> Result<bool> + Send>;

/// What a cursor keeps in memory.
pub(crate) enum Holds {
    /// This snapshot or one just before, which costs nothing until the table moves on.
    Snapshot(Option<Snapshot>),
    /// A finished result, counted in this share.
    Result(Share),
    /// A SQL query that is under way, with its snapshots and its state.
    Query,
    /// A SQL transaction between its statements.
    Transaction(Box<LocalSession>),
}

/// When something was last read. Clones share it.
#[derive(Clone)]
pub(crate) struct IdleClock(Arc<Mutex<Instant>>);

impl IdleClock {
    pub(crate) fn start() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    /// Counts a read.
    pub(crate) fn touch(&self) {
        *self.0.lock() = Instant::now();
    }

    fn last_read(&self) -> Instant {
        *self.0.lock()
    }
}

/// All of a server's cursors.
pub(crate) struct Cursors {
    open: Mutex<HashMap<usize, Arc<Reading>>>,
    budget: Budget,
    opened: Notify,
}

struct Reading {
    /// `None` once it has been taken back. It is locked while a part is made.
    fill: Mutex<Option<(Fill, Holds)>>,
    workers: Workers,
    began: Instant,
    idle: IdleClock,
    /// It is taken back once it has gone unread for this long.
    most_idle: Duration,
}

/// One result that is being read.
pub(crate) struct Cursor {
    reading: Arc<Reading>,
    all: Arc<Cursors>,
}

impl Cursors {
    pub(crate) fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self { open: Mutex::default(), budget, opened: Notify::new() })
    }

    pub(crate) fn add(self: &Arc<Self>, workers: &Workers, holds: Holds, fill: Fill) -> Cursor {
        self.insert(workers, holds, fill, IdleClock::start(), Duration::MAX)
    }

    /// One that only holds something, until `idle` has run for `most_idle`.
    pub(crate) fn keep(
        self: &Arc<Self>,
        workers: &Workers,
        holds: Holds,
        idle: IdleClock,
        most_idle: Duration,
    ) -> Cursor {
        self.insert(workers, holds, Box::new(|_| Ok(false)), idle, most_idle)
    }

    fn insert(
        self: &Arc<Self>,
        workers: &Workers,
        holds: Holds,
        fill: Fill,
        idle: IdleClock,
        most_idle: Duration,
    ) -> Cursor {
        let (fill, workers, began) = (Mutex::new(Some((fill, holds))), workers.clone(), Instant::now());
        let reading = Arc::new(Reading { fill, workers, began, idle, most_idle });
        let mut open = self.open.lock();
        open.insert(Arc::as_ptr(&reading).addr(), Arc::clone(&reading));
        if open.len() == 1 {
            self.opened.notify_one();
        }
        Cursor { reading, all: Arc::clone(self) }
    }

    /// Takes cursors back whenever memory is short, and those that have been idle too long. It never returns.
    pub(crate) async fn reclaim(self: Arc<Self>) {
        for check in 0_u64.. {
            if self.open.lock().is_empty() {
                self.opened.notified().await;
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
            if check % CHECKS_A_SWEEP == 0 {
                self.open
                    .lock()
                    .values()
                    .filter(|it| it.idle.last_read().elapsed() >= it.most_idle)
                    .for_each(|it| it.end());
            }
            if ![Share::Readers, Share::Queries].into_iter().any(|share| self.is_short(share)) {
                continue;
            }
            let mut open: Vec<_> = self.open.lock().values().cloned().collect();
            open.sort_by_cached_key(|reading| reading.idle.last_read());
            for reading in open {
                let costly = |mut fill: MutexGuard<'_, Option<_>>| {
                    fill.take_if(|(_, holds)| self.is_costly(&reading, holds))
                };
                if let Some(fill) = reading.fill.try_lock().and_then(costly) {
                    // Its memory must be back before the next is judged.
                    let _ = tokio::task::spawn_blocking(move || drop(fill)).await;
                }
            }
        }
    }

    /// Queries never exceed their share, so they are short of memory when a new one would get next to none.
    fn is_short(&self, share: Share) -> bool {
        match share {
            Share::Queries => self.budget.free(share) < self.budget.limit(share) / 8,
            _ => self.budget.is_short(share),
        }
    }

    fn is_costly(&self, reading: &Reading, holds: &Holds) -> bool {
        match holds {
            Holds::Snapshot(snapshot) => {
                self.is_short(Share::Readers)
                    && reading.began.elapsed() >= SCAN_GRACE
                    && snapshot.as_ref().is_none_or(|snapshot| snapshot.cost().0 > 0)
            }
            Holds::Result(share) => {
                self.is_short(*share) && reading.idle.last_read().elapsed() >= RESULT_GRACE
            }
            Holds::Query => {
                let either = [Holds::Snapshot(None), Holds::Result(Share::Queries)];
                either.iter().any(|holds| self.is_costly(reading, holds))
            }
            Holds::Transaction(session) => {
                let keeps_old_rows = self.is_short(Share::Readers)
                    && session.transaction_age() >= Some(SCAN_GRACE)
                    && session.snapshots().any(|snapshot| snapshot.cost().0 > 0);
                keeps_old_rows
                    || (session.pending_bytes() > 0
                        && self.is_costly(reading, &Holds::Result(Share::Queries)))
            }
        }
    }
}

impl Reading {
    fn end(&self) {
        // If it is locked, a thread is making a part.
        if let Some(fill) = self.fill.try_lock().and_then(|mut fill| fill.take()) {
            self.workers.discard(fill);
        }
    }
}

impl Cursor {
    /// The snapshot that it holds, unless that has been taken back.
    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        match &*self.reading.fill.lock() {
            Some((_, Holds::Snapshot(snapshot))) => snapshot.clone(),
            _ => None,
        }
    }

    /// The transaction that it holds, unless that has been taken back.
    pub(crate) fn take_transaction(self) -> Option<Box<LocalSession>> {
        match self.reading.fill.lock().take() {
            Some((_, Holds::Transaction(session))) => Some(session),
            _ => None,
        }
    }

    /// The next part, and whether more may follow. Dropping the future cancels the work.
    pub(crate) fn next_part(&self) -> Running<(Bytes, Result<bool>)> {
        let (reading, budget) = (Arc::clone(&self.reading), self.all.budget.clone());
        self.reading.workers.run(Cost::Partial, CancelToken::new(), move || {
            let (mut fill, mut part) = (reading.fill.lock(), Part::patient(&budget));
            let more = fill.as_mut().ok_or_else(taken_back)?.0(&mut part);
            fill.take_if(|_| !matches!(more, Ok(true)));
            reading.idle.touch();
            Ok((part.finish(), more))
        })
    }
}

fn taken_back() -> Error {
    let message = "the server ran out of its memory budget and ended this read, which was among the slowest: read \
                   faster, or a part at a time with a limit";
    Error::new(ErrorKind::Limit, message)
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.all.open.lock().remove(&Arc::as_ptr(&self.reading).addr());
        // A thread that is making a part has the last handle.
        self.reading.end();
    }
}
