//! Applies a log's records to the layers, and shows each whole batch to readers and subscribers.

mod applier;
mod captures;
mod deadlines;
mod horizon;
mod indexes;
mod net_changes;
mod staged;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use keyfold_log::{Follower, Position, Step};

use self::applier::{Applier, Listeners};
pub(crate) use self::captures::Capture;
use self::captures::Captures;
use self::net_changes::NetChanges;
use crate::checkpoint::{Lock, Merge, PendingCheckpoint};
use crate::journal::Journals;
use crate::table_log::{self, NO_HORIZON, TableLog};
use crate::watch::Hub;
use crate::{Error, ErrorKind, Result, Snapshot, TableOptions, catch_panic};

/// Small batches that nobody subscribes to share one snapshot, if the log is at most this many offsets ahead.
const MOST_AWAITED: u64 = 1 << 13;
/// The most batches that share one.
const MOST_UNSHOWN: u32 = 256;

/// After this long the fold lets others have its lock and its thread, even inside a batch.
pub(crate) const SLICE: Duration = Duration::from_millis(2);

pub(crate) const FOLD: &str = "the table's fold";

/// What readers see: the last whole batch, or why the table has stopped.
pub(crate) type Shown = ArcSwap<Result<Snapshot>>;

pub(crate) struct Fold {
    follower: Box<dyn Follower>,
    applier: Applier,
    pub(crate) hub: Hub,
    pub(crate) journals: Journals,
    pub(crate) shown: Arc<Shown>,
    /// From the start or a reset until the catch-up, the layers are incomplete, and are not shown.
    is_rebuilding: bool,
    is_inside_batch: bool,
    is_watching: bool,
    /// The whole batches that have been folded and not shown.
    unshown: u32,
    captures: Captures,
    /// How many catch-ups have been proven.
    pub(crate) catch_ups: u64,
}

impl Fold {
    pub(crate) fn new(source: Arc<TableLog>, options: &TableOptions) -> Result<Self> {
        // A checkpoint that cannot be read is as good as none.
        let base = source.checkpoints.as_ref().and_then(|folder| folder.load(&[]).ok().flatten());
        let not_ready = Error::new(ErrorKind::Unavailable, "the table has not caught up yet");
        let follower = source.follow(base.as_ref().map(|base| &base.position))?;
        let mut applier = Applier::new(source, options.memory, base);
        applier.lsm.set_indexes(&options.indexes);
        Ok(Self {
            follower,
            hub: Hub::new(applier.source.identity),
            journals: Journals::default(),
            applier,
            shown: Arc::new(ArcSwap::from_pointee(Err(not_ready))),
            is_rebuilding: true,
            is_inside_batch: false,
            is_watching: false,
            unshown: 0,
            captures: Captures::default(),
            catch_ups: 0,
        })
    }

    /// Folds the next batch, or a [`SLICE`] of it. Any error but an outage or an interruption stops the table
    /// for good.
    pub(crate) fn step(&mut self) -> Result<Step> {
        self.check_running()?;
        let mut start = None;
        loop {
            // A panic may leave half a batch in the layers.
            let step = catch_panic(FOLD, || {
                self.start_again_if_damaged()?;
                match self.poll() {
                    Err(_) if self.applier.source.is_damaged() => Ok(Step::More),
                    step => step,
                }
            });
            match step {
                Ok(Step::More) if start.get_or_insert_with(Instant::now).elapsed() < SLICE => {}
                Err(error) if error.kind() != ErrorKind::Unavailable && !error.is_interruption() => {
                    self.stop(error.clone());
                    return Err(error);
                }
                outcome => {
                    // Batches that were held back to share a snapshot are shown before the lock is given up.
                    if self.unshown > 0 && self.is_whole() && !self.applier.source.is_damaged() {
                        self.show();
                    }
                    return outcome;
                }
            }
        }
    }

    fn check_running(&self) -> Result<()> {
        match &**self.shown.load() {
            Err(error) if error.kind() != ErrorKind::Unavailable => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// True unless it has stopped, or has met damage that it has yet to start again for.
    pub(crate) fn is_sound(&self) -> bool {
        self.check_running().is_ok() && !self.applier.source.is_damaged()
    }

    /// True if the table has subscribers or journals.
    #[inline]
    fn is_listening(&self) -> bool {
        self.hub.is_listening() || self.journals.are_open()
    }

    /// True if the layers hold whole batches, up to a position that may be shown.
    fn is_whole(&self) -> bool {
        !self.is_rebuilding && !self.is_inside_batch
    }

    fn start_again_if_damaged(&mut self) -> Result<()> {
        if self.applier.source.is_damaged() {
            self.follower = self.applier.source.follow(None)?;
            self.is_watching = false;
            self.start_again();
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Step> {
        let step = self.apply_records()?;
        match step {
            Step::Reset(_) => self.start_again(),
            Step::Commit => self.is_inside_batch = false,
            Step::CaughtUp => self.catch_ups += 1,
            Step::More | Step::Idle => {}
        }
        let relayered = self.maintain_layers();
        match step {
            Step::CaughtUp if self.is_rebuilding => {
                (self.is_rebuilding, self.unshown) = (false, 0);
                self.applier.recorder.clear();
                self.applier.deadlines.forget();
                self.publish(NetChanges::default(), self.snapshot());
            }
            _ if self.is_rebuilding || self.is_inside_batch => {}
            Step::Commit if self.is_last_batch_unneeded() => {
                self.unshown += 1;
                return Ok(Step::More);
            }
            Step::Commit => self.commit()?,
            // The old layers are freed only when no snapshot holds them.
            _ if relayered => self.show(),
            // Every read comes here, and must not fill the journals.
            Step::CaughtUp if !self.is_shown() => self.show_to_readers(self.snapshot()),
            _ => {}
        }
        self.fill_captures();
        Ok(step)
    }

    fn apply_records(&mut self) -> Result<Step> {
        let shown = (!self.is_rebuilding && self.is_listening()).then(|| self.shown.load());
        let listeners = shown.as_ref().map_or(Listeners::None, |shown| {
            Listeners::Some(Result::as_ref(shown).ok().filter(|_| !self.journals.want_stamps()))
        });
        let step = table_log::poll(&mut *self.follower, |record| {
            self.is_inside_batch = true;
            self.applier.apply(&record, listeners)
        });
        // The log does not give a record again, even if this poll has failed.
        self.applier.flush(listeners).and(step)
    }

    /// Asks for the snapshot at `position`, which the follower has not passed.
    pub(crate) fn capture(&mut self, position: Position) -> Capture {
        let capture = self.captures.add(position);
        self.fill_captures();
        capture
    }

    fn fill_captures(&mut self) {
        if !self.captures.is_empty()
            && let Some(snapshot) = self.current()
        {
            self.captures.offer(&snapshot);
        }
    }

    fn maintain_layers(&mut self) -> bool {
        let position = (!self.is_inside_batch).then_some(self.follower.position());
        self.applier.lsm.maintain(position, self.applier.keyless_records)
    }

    /// Takes up a finished checkpoint, and flushes the memtable if memory is short, without reading the log.
    pub(crate) fn maintain(&mut self) {
        if self.is_sound() && self.maintain_layers() && self.is_whole() {
            self.show();
        }
    }

    /// True if the table has no subscribers and a few more batches are ready, so that the last needs no snapshot of
    /// its own. After each snapshot, the memtable copies every page that it writes to.
    fn is_last_batch_unneeded(&self) -> bool {
        self.applier.source.abilities.atomic_batches
            && !self.is_listening()
            && self.captures.is_empty()
            && self.unshown < MOST_UNSHOWN
            && (1..=MOST_AWAITED).contains(&self.follower.lag())
    }

    fn start_again(&mut self) {
        self.applier.clear();
        (self.is_rebuilding, self.is_inside_batch) = (true, false);
    }

    /// The timestamp up to which subscribers have been told that rows expired.
    fn horizon(&self) -> i64 {
        (**self.shown.load()).as_ref().map_or(NO_HORIZON, Snapshot::horizon)
    }

    fn snapshot(&self) -> Snapshot {
        let Applier { source, lsm, keyless_records, .. } = &self.applier;
        let horizon = if source.horizon.is_in_use() { self.horizon() } else { NO_HORIZON };
        Snapshot::new(Arc::clone(source), lsm, self.follower.position().clone(), *keyless_records, horizon)
    }

    /// True if a new snapshot would be the same as the last.
    fn is_shown(&self) -> bool {
        (**self.shown.load()).as_ref().is_ok_and(|shown| {
            shown.position() == self.follower.position() && shown.sequence() == self.applier.lsm.churn()
        })
    }

    /// Shows the layers, when subscribers have nothing to be told.
    fn show(&mut self) {
        let snapshot = self.snapshot();
        self.journals.refresh(&snapshot);
        self.show_to_readers(snapshot);
    }

    fn show_to_readers(&mut self, snapshot: Snapshot) {
        self.applier.recorder.clear();
        self.unshown = 0;
        if self.hub.is_listening() {
            self.hub.refresh(&snapshot);
        }
        self.shown.store(Arc::new(Ok(snapshot)));
    }

    fn commit(&mut self) -> Result<()> {
        if self.is_listening() {
            // A row that comes back after expiring is a remove and an insert.
            self.expire_known_rows(self.horizon_of_last_record())?;
            let (before, after) = ((**self.shown.load()).clone()?, self.snapshot());
            // This may meet damage, so it comes first: what is shown must be what the hub has published.
            let changes = self.applier.recorder.finish([&before, &after], self.journals.want_stamps())?;
            self.publish(changes, after);
            self.applier.recorder.clear();
            self.unshown = 0;
        } else {
            self.show();
        }
        Ok(())
    }

    /// Shows `after`, and tells subscribers. Without `changes`, they work out the difference.
    fn publish(&mut self, changes: NetChanges, after: Snapshot) {
        // Whoever has a snapshot must find its batch in a journal.
        self.journals.record(changes.plain.as_ref(), changes.stamped.as_ref(), &after);
        self.shown.store(Arc::new(Ok(after.clone())));
        self.journals.wake();
        match changes.plain {
            Some(changes) => self.hub.publish(&changes, &after),
            None => self.hub.reset(&after),
        }
    }

    /// Ends the table's reads and subscriptions with `error`.
    pub(crate) fn stop(&mut self, error: Error) {
        self.shown.store(Arc::new(Err(error.clone())));
        self.applier.source.events.notify();
        self.journals.end(&error);
        self.hub.end(error);
    }

    /// The last whole batch, unless the table is being rebuilt.
    pub(crate) fn current(&self) -> Option<Snapshot> {
        (**self.shown.load()).clone().ok().filter(|_| !self.is_rebuilding)
    }

    pub(crate) fn ask_to_catch_up(&mut self) -> Result<()> {
        let asked = self.follower.catch_up().map_err(Error::from);
        // The table must stop for all its handles, and not only fail for this caller.
        if let Some(error) = asked.as_ref().err().filter(|error| error.kind() == ErrorKind::Dropped) {
            self.stop(error.clone());
        }
        asked
    }

    /// Has the log notify the event count when it grows. Returns false the first time, when the caller must poll
    /// again before it waits.
    pub(crate) fn watch_log(&mut self) -> Result<bool> {
        if !self.is_watching {
            self.follower.set_waker(Arc::clone(&self.applier.source.events).into())?;
        }
        Ok(std::mem::replace(&mut self.is_watching, true))
    }

    pub(crate) fn waiting_for(&self) -> Option<String> {
        self.follower.waiting_for()
    }

    /// A number that changes whenever a batch has been folded.
    pub(crate) fn progress(&self) -> u64 {
        self.follower.position().offsets.iter().fold(0, |sum, &offset| sum.wrapping_add(offset))
    }

    pub(crate) fn lag(&self) -> u64 {
        self.follower.lag()
    }

    /// The position, if a checkpoint may fall here.
    fn boundary(&self) -> Option<Position> {
        let is_sound = self.current().is_some() && !self.applier.source.is_damaged();
        (is_sound && !self.is_inside_batch).then(|| self.follower.position().clone())
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        self.applier.lsm.has_unsaved()
    }

    pub(crate) fn save_if_worthwhile(&mut self, merge: Merge) {
        if let Some(position) = self.boundary() {
            self.applier.lsm.save_if_worthwhile(&position, self.applier.keyless_records, merge);
        }
    }

    /// Like [`save_if_worthwhile`](Self::save_if_worthwhile), even if the last attempt has just failed.
    pub(crate) fn save_at_once(&mut self, merge: Merge) {
        self.maintain();
        self.applier.lsm.end_delay();
        self.save_if_worthwhile(merge);
    }

    pub(crate) fn pending_checkpoint(&self) -> Option<Arc<PendingCheckpoint>> {
        self.applier.lsm.pending_checkpoint()
    }

    /// Takes the folder's `lock` and starts a checkpoint of one run, unless none can start yet.
    pub(crate) fn compact(&mut self, lock: &mut Option<Lock>) -> Option<Arc<PendingCheckpoint>> {
        let position = self.boundary().filter(|_| self.pending_checkpoint().is_none())?;
        self.applier.lsm.begin(&position, self.applier.keyless_records, Merge::All, lock.take())
    }

    /// Frees what a quiet table does not need.
    pub(crate) fn free_buffers(&mut self) {
        if self.is_whole() {
            self.applier.free_buffers();
        }
    }
}
