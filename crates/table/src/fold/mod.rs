//! Applies a log's records to the layers, and shows each whole batch to readers and subscribers.

mod deadlines;
mod horizon;

use std::sync::Arc;

use arc_swap::ArcSwap;
use keyfold_log::{Follower, MAX_KEY_LEN, Position, Record, Step, partition_of};

use self::deadlines::Deadlines;
use crate::checkpoint::Merge;
use crate::entry::{self, Candidate};
use crate::event_count::EventCount;
use crate::eviction::EVICTED;
use crate::expiry::EXPIRED;
use crate::lsm::{Lsm, Report};
use crate::snapshot::NO_HORIZON;
use crate::table_log::{self, TableLog};
use crate::touched_keys::{MAX_BATCH_BYTES, TouchedKeys};
use crate::watch::{Cause, Change, Changes, ChangesBuilder, Hub};
use crate::{Error, ErrorKind, Result, Snapshot, TableOptions, catch_panic};

/// A batch waits to be shown only for so many offsets, and with so many other batches.
const MOST_AWAITED: u64 = 1 << 13;
const MOST_UNSHOWN: u32 = 256;

pub(crate) const FOLD: &str = "the table's fold";

/// What readers see: the last whole batch, or why the table has stopped.
pub(crate) type Shown = ArcSwap<Result<Snapshot>>;

pub(crate) struct Fold {
    follower: Box<dyn Follower>,
    applier: Applier,
    bell: Arc<EventCount>,
    pub(crate) hub: Hub,
    pub(crate) shown: Arc<Shown>,
    /// The timestamp up to which subscribers have been told that rows expired.
    horizon: i64,
    /// From the start or a reset until the catch-up, the layers are no state worth showing.
    is_rebuilding: bool,
    is_inside_batch: bool,
    is_watching: bool,
    /// The whole batches that this step has folded and not shown.
    unshown: u32,
    /// How many catch-ups have been proven.
    pub(crate) catch_ups: u64,
}

/// The part of a fold that records change.
struct Applier {
    source: Arc<TableLog>,
    lsm: Lsm,
    touched: TouchedKeys,
    deadlines: Deadlines,
    keyless_records: u64,
    /// The count of partitions by which Java would have placed every record so far. Without one, a key may be
    /// in two partitions.
    placement: Option<u32>,
    /// That of the last record.
    timestamp: i64,
    scratch: Vec<u8>,
}

impl Fold {
    pub(crate) fn new(source: Arc<TableLog>, bell: Arc<EventCount>, options: &TableOptions) -> Result<Self> {
        // One that cannot be read is as good as none.
        let base = source.checkpoints.as_ref().and_then(|folder| folder.load(&[]).ok().flatten());
        let position = base.as_ref().map(|base| &base.position);
        let not_ready = Error::new(ErrorKind::Unavailable, "the table has not caught up yet");
        Ok(Self {
            follower: source.follow(position)?,
            hub: Hub::new(source.identity),
            applier: Applier {
                touched: TouchedKeys::default(),
                deadlines: Deadlines::default(),
                keyless_records: base.as_ref().map_or(0, |base| base.keyless_records),
                placement: match position {
                    Some(position) => (position.offsets.len() <= 1).then_some(1),
                    None => Some(source.log.settings().partitions.unwrap_or(1)),
                },
                timestamp: i64::MIN,
                scratch: Vec::new(),
                lsm: Lsm::new(Arc::clone(&source), Arc::clone(&bell), options.memory, base),
                source,
            },
            bell,
            shown: Arc::new(ArcSwap::from_pointee(Err(not_ready))),
            horizon: NO_HORIZON,
            is_rebuilding: true,
            is_inside_batch: false,
            is_watching: false,
            unshown: 0,
            catch_ups: 0,
        })
    }

    /// Folds the next batch, if there is one. Any error but an outage stops the table for good.
    pub(crate) fn step(&mut self) -> Result<Step> {
        if let Err(error) = &**self.shown.load()
            && error.kind() != ErrorKind::Unavailable
        {
            return Err(error.clone());
        }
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
                Ok(Step::More) => {}
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    self.stop(error.clone());
                    return Err(error);
                }
                outcome => {
                    // The batches that they waited for may not have come. A commit or a catch-up has shown them.
                    let is_shown = matches!(outcome, Ok(Step::Commit | Step::CaughtUp));
                    let is_whole = !self.is_rebuilding && !self.is_inside_batch;
                    if std::mem::take(&mut self.unshown) > 0 && is_whole && !is_shown {
                        self.show();
                    }
                    return outcome;
                }
            }
        }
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
        let is_heard = !self.is_rebuilding && self.hub.is_listening();
        let step = table_log::poll(&mut *self.follower, |record| {
            self.is_inside_batch = true;
            self.applier.apply(&record, is_heard)
        })?;
        match step {
            Step::Reset(_) => self.start_again(),
            Step::Commit => self.is_inside_batch = false,
            Step::CaughtUp => self.catch_ups += 1,
            Step::More | Step::Idle => {}
        }
        let position = self.follower.position();
        let relayered = self
            .applier
            .lsm
            .maintain((!self.is_inside_batch).then_some(position), self.applier.keyless_records);
        match step {
            Step::CaughtUp if self.is_rebuilding => {
                self.is_rebuilding = false;
                self.applier.touched.clear();
                self.applier.deadlines.forget();
                self.publish(None, self.snapshot());
            }
            _ if self.is_rebuilding || self.is_inside_batch => {}
            Step::Commit if self.is_last_batch_unneeded() => {
                self.applier.touched.clear();
                self.unshown += 1;
                return Ok(Step::More);
            }
            Step::Commit => self.commit()?,
            // The old layers are freed only when no snapshot holds them.
            _ if relayered || step == Step::CaughtUp => self.show(),
            _ => {}
        }
        Ok(step)
    }

    /// Whether nobody hears of the last batch, and a few more are ready to follow it. After each snapshot, the map
    /// copies every page that it writes to.
    fn is_last_batch_unneeded(&self) -> bool {
        self.applier.source.abilities.atomic_batches
            && !self.hub.is_listening()
            && self.unshown < MOST_UNSHOWN
            && (1..=MOST_AWAITED).contains(&self.follower.lag())
    }

    fn start_again(&mut self) {
        self.applier.lsm.clear();
        self.applier.source.start_next_build();
        self.applier.keyless_records = 0;
        self.applier.placement = Some(self.applier.source.log.settings().partitions.unwrap_or(1));
        (self.is_rebuilding, self.is_inside_batch) = (true, false);
    }

    fn snapshot(&self) -> Snapshot {
        let Applier { source, lsm, keyless_records, .. } = &self.applier;
        let position = self.follower.position().clone();
        Snapshot::new(Arc::clone(source), lsm.layers(), position, *keyless_records, self.horizon)
    }

    fn show(&self) {
        self.shown.store(Arc::new(Ok(self.snapshot())));
    }

    fn commit(&mut self) -> Result<()> {
        if self.hub.is_listening() {
            // A row that comes back after expiring is a remove and an insert.
            self.expire_known_rows(self.horizon_of_last_record())?;
            let (before, after) = ((**self.shown.load()).clone()?, self.snapshot());
            // This may meet damage. The hub takes what is shown for what it has published, so that comes after.
            let changes = net_changes(&self.applier.touched, &before, &after)?;
            self.publish(changes, after);
        } else {
            self.show();
        }
        self.applier.touched.clear();
        Ok(())
    }

    /// Shows `after`, and tells subscribers. Without `changes`, they work out the difference.
    fn publish(&mut self, changes: Option<Changes>, after: Snapshot) {
        self.horizon = after.horizon();
        self.shown.store(Arc::new(Ok(after.clone())));
        match changes {
            Some(changes) => self.hub.publish(&changes, &after),
            None => self.hub.reset(&after),
        }
    }

    /// Ends the table's reads and subscriptions with `error`.
    pub(crate) fn stop(&mut self, error: Error) {
        self.shown.store(Arc::new(Err(error.clone())));
        self.bell.ring();
        self.hub.end(error);
    }

    /// The last whole batch, unless the table is being rebuilt.
    pub(crate) fn current(&self) -> Option<Snapshot> {
        (**self.shown.load()).clone().ok().filter(|_| !self.is_rebuilding)
    }

    pub(crate) fn ask_to_catch_up(&mut self) -> Result<()> {
        let asked = self.follower.catch_up().map_err(Error::from);
        // Whoever learns of a drop here lets go of the table, so its other holders must not go on reading it.
        if let Some(error) = asked.as_ref().err().filter(|error| error.kind() == ErrorKind::Dropped) {
            self.stop(error.clone());
        }
        asked
    }

    /// Has the bell rung when the log grows. Returns false if it did not before, so that a ring may be lost.
    pub(crate) fn watch_log(&mut self) -> Result<bool> {
        if !self.is_watching {
            self.follower.set_waker(Arc::clone(&self.bell).into())?;
        }
        Ok(std::mem::replace(&mut self.is_watching, true))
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

    pub(crate) fn compact(&mut self) -> Option<Report> {
        let position = self.boundary()?;
        self.applier.lsm.compact(&position, self.applier.keyless_records)
    }

    pub(crate) fn close(&mut self) {
        let position = self.boundary();
        self.applier.lsm.close(position.as_ref(), self.applier.keyless_records);
    }
}

impl Applier {
    #[inline]
    fn apply(&mut self, record: &Record<'_>, is_heard: bool) -> Result<()> {
        let Some((key, value)) = self.source.effect(record)? else {
            self.keyless_records += u64::from(record.key.is_none());
            return Ok(());
        };
        if key.len() > MAX_KEY_LEN {
            let cause = format!("its key is {} bytes long, and the limit is {MAX_KEY_LEN}", key.len());
            return Err(self.source.unreadable(record, cause));
        }
        let is_tombstone_with = |header| value.is_none() && record.headers.get(header).is_some();
        if is_heard {
            self.touched.add(&key, is_tombstone_with(EXPIRED));
        } else {
            self.touched.give_up();
        }
        let Record { partition, offset, timestamp, .. } = *record;
        self.timestamp = timestamp;
        if value.is_some() {
            self.deadlines.add(timestamp, &key);
        }
        let is_kept = value.is_some() || (self.source.keeps_tombstones && !is_tombstone_with(EVICTED));
        let candidate =
            is_kept.then_some(Candidate { partition, offset, timestamp, value: value.as_deref() });
        let home = |count| if count == 1 { 0 } else { partition_of(&key, count) };
        self.placement = self.placement.filter(|&count| home(count) == partition);
        let stored = if self.placement.is_none() { self.lsm.get(&key)? } else { None };
        self.scratch.clear();
        let mut tail = &[][..];
        match (
            stored.filter(|stored| entry::candidates(stored).any(|other| other.partition != partition)),
            candidate,
        ) {
            (Some(contested), _) => entry::put_merged(&mut self.scratch, contested, partition, candidate),
            (None, Some(candidate)) => {
                candidate.put_head(&mut self.scratch, false);
                tail = candidate.value.unwrap_or_default();
            }
            (None, None) => return self.lsm.remove(&key),
        }
        self.lsm.put(&key, &self.scratch, tail)
    }
}

/// `None` if they are not all known, or are too large to hold.
fn net_changes(touched: &TouchedKeys, before: &Snapshot, after: &Snapshot) -> Result<Option<Changes>> {
    let Some(keys) = touched.complete() else { return Ok(None) };
    let mut changes = ChangesBuilder::default();
    for (key, expired) in keys {
        let [old, new] = [before.get(key)?, after.get(key)?].map(|row| row.map(|row| row.value));
        if let Some(change) = Change::between(key, old, new) {
            changes.push(Change { cause: expired.then_some(Cause::Expired), ..change });
        }
        if changes.byte_len() > MAX_BATCH_BYTES {
            return Ok(None);
        }
    }
    Ok(Some(changes.finish()))
}
