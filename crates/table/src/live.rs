//! The table: a fold, its thread, and a writer.

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use keyfold_log::{Batch, Fence, Log, LogStore, Position, Transaction, Writer};
use keyfold_runtime::Queue;
use parking_lot::{Mutex, MutexGuard};

use crate::driver::{Driver, Status};
use crate::expiry::Sweeper;
use crate::fold::Fold;
use crate::fold_duty::FoldDuty;
use crate::table_log::TableLog;
use crate::{
    Condition, Error, ErrorKind, Result, Revision, Row, Snapshot, Subscription, TableOptions, WatchOptions,
    eviction,
};

/// How long a writer waits to read its own write, should the log go out of reach just after taking it.
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(120);

/// So few bytes are folded sooner than another thread is woken for them.
const FOLDED_AT_ONCE: usize = 1 << 10;

/// A log folded into an ordered table. Clones share the fold, which lasts as long as any clone or subscription.
#[derive(Clone)]
pub struct LiveTable {
    shared: Arc<OpenTable>,
    /// Made at the first write, so that a reader needs no right to write.
    writer: Arc<OnceLock<Arc<dyn Writer>>>,
}

struct OpenTable {
    driver: Arc<Driver>,
    thread: Mutex<Option<JoinHandle<()>>>,
    sweeper: Mutex<Option<Sweeper>>,
}

impl LiveTable {
    /// Folds `log`, a log of `store`, from its checkpoint, and returns once it has caught up.
    pub fn open(store: &dyn LogStore, log: Arc<dyn Log>, options: &TableOptions) -> Result<Self> {
        let driver = Arc::new(Driver::open(TableLog::new(store, log, options), options)?);
        let shared = Arc::new(OpenTable { driver, thread: Mutex::default(), sweeper: Mutex::default() });
        let table = Self { shared, writer: Arc::default() };
        if options.follow {
            table.follow()?;
        }
        Ok(table)
    }

    /// Starts following other writers, if it does not already.
    pub fn follow(&self) -> Result<()> {
        let mut thread = self.shared.thread.lock();
        if thread.is_none() {
            let driver = Arc::clone(&self.shared.driver);
            *thread =
                Some(thread::Builder::new().name("keyfold-fold".into()).spawn(move || driver.follow())?);
        }
        Ok(())
    }

    /// The same table, caught up, and written through `fence`.
    pub fn fenced(&self, fence: &dyn Fence) -> Result<Self> {
        let writer = Arc::new(OnceLock::from(fence.writer(self.log())?));
        self.catch_up()?;
        Ok(Self { shared: Arc::clone(&self.shared), writer })
    }

    pub(crate) fn source(&self) -> &TableLog {
        &self.shared.driver.source
    }

    /// What its log can do.
    pub fn abilities(&self) -> keyfold_log::Abilities {
        self.source().abilities
    }

    /// The queue for the [`Task`](keyfold_runtime::Task) of each live query over it. However many they are, they get
    /// one table's turns.
    pub fn steps(&self) -> &Queue {
        &self.source().steps
    }

    /// The log that it folds.
    pub fn log(&self) -> &dyn Log {
        &*self.source().log
    }

    /// The table as of its last whole batch. This takes no lock, and fails only if the table has stopped.
    #[inline]
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.read(|snapshot| Ok(snapshot.clone()))
    }

    /// Runs `reader` on a snapshot, and once more on a rebuilt one if it meets a damaged checkpoint.
    #[inline]
    pub fn read<T>(&self, mut reader: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
        let driver = &self.shared.driver;
        let mut attempt = || match &**driver.shown.load() {
            Ok(shown) if driver.source.ttl_ms.is_none() => reader(shown),
            Ok(shown) => reader(&shown.with_horizon(driver.source.horizon())),
            Err(error) => Err(error.clone()),
        };
        if !driver.source.is_damaged() {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::Damaged => {}
                outcome => return outcome,
            }
        }
        driver.catch_up()?;
        attempt()
    }

    /// Whether it has stopped for good: its log was dropped, or holds something that cannot be read.
    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.shared.driver.shown.load().is_err()
    }

    /// Its lag and staleness.
    pub fn status(&self) -> Status {
        self.shared.driver.status()
    }

    /// Returns once snapshots hold all that was committed before this call.
    pub fn catch_up(&self) -> Result<()> {
        self.shared.driver.catch_up()
    }

    /// Returns once snapshots hold `position`, or fails with [`ErrorKind::TimedOut`].
    pub fn wait_for(&self, position: &Position, timeout: Duration) -> Result<()> {
        self.shared.driver.wait_for(position, Some(timeout))
    }

    /// The matching rows, `Ready`, then every change.
    pub fn watch(&self, options: &WatchOptions) -> Result<Subscription> {
        self.follow()?;
        let driver = &self.shared.driver;
        let fold = self.lock_at_present()?;
        let snapshot = (**driver.shown.load()).clone()?;
        let subscription = fold.hub.subscribe(options.clone(), &snapshot)?;
        if fold.hub.subscription_count() == 1 && driver.source.ttl_ms.is_some() {
            // The table's thread now has expiries to wait for.
            driver.bell.ring();
        }
        Ok(subscription.holding(self.clone()))
    }

    /// Returns once every subscription has been given the removal of each row that has expired by now.
    /// That also happens unasked, within milliseconds.
    pub fn publish_expiries(&self) -> Result<()> {
        self.source().ttl_ms.map_or(Ok(()), |_| self.lock_at_present().map(drop))
    }

    fn lock_at_present(&self) -> Result<MutexGuard<'_, Fold>> {
        let driver = &self.shared.driver;
        match driver.expire_and_lock() {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                driver.catch_up().and_then(|()| driver.expire_and_lock())
            }
            locked => locked,
        }
    }

    /// Appends `batch` if all `conditions` hold, and returns once it is durable and can be read back.
    pub fn write(&self, batch: &Batch, conditions: &[Condition]) -> Result<Position> {
        self.evicting(&[batch], || {
            if conditions.is_empty() {
                return self.read_back(|| Ok(self.writer()?.append(batch)?.end));
            }
            self.transact(|transaction| {
                self.read(|snapshot| {
                    let version = |key| Ok::<_, Error>(snapshot.get(key)?.map(|row| row.version));
                    conditions.iter().try_for_each(|condition| condition.check(version(&condition.key)?))
                })?;
                Ok(transaction.write(batch)?)
            })
        })
    }

    /// Like [`write`](Self::write), for a program that will not read the table next. On a partitioned log,
    /// reading a batch back costs more than writing it, so snapshots may lack it until the next catch-up.
    pub fn write_unread(&self, batch: &Batch) -> Result<Position> {
        if !self.source().abilities.partitions {
            return self.write(batch, &[]);
        }
        let (before, end) = (self.snapshot()?, self.writer()?.append(batch)?.end);
        if eviction::has_strays(batch, &before, self.log().settings().partitions.unwrap_or(1))? {
            self.read_back(|| Ok(end.clone()))?;
            self.evict(batch, &before)?;
        }
        Ok(end)
    }

    /// Appends each of `batches` as a batch of its own, with one sync where the log can. Snapshots may
    /// lack them until [`wait_for`](Self::wait_for), so that a server can answer while they are folded.
    pub fn write_each(&self, batches: &[&Batch]) -> Result<Position> {
        let bytes: usize = batches.iter().map(|batch| batch.as_bytes().len()).sum();
        if !self.source().abilities.partitions && bytes > FOLDED_AT_ONCE {
            return Ok(self.writer()?.append_each(batches)?.end);
        }
        self.evicting(batches, || self.read_back(|| Ok(self.writer()?.append_each(batches)?.end)))
    }

    /// Runs `write`, and then clears the keys of `batches` out of other partitions.
    fn evicting(&self, batches: &[&Batch], write: impl FnOnce() -> Result<Position>) -> Result<Position> {
        let before = self.source().abilities.partitions.then(|| self.snapshot()).transpose()?;
        let end = write()?;
        before.map_or(Ok(()), |before| batches.iter().try_for_each(|batch| self.evict(batch, &before)))?;
        Ok(end)
    }

    /// Shuts out other writers, catches up, and commits what `fill` writes unless it fails.
    pub(crate) fn transact(&self, fill: impl FnOnce(&mut dyn Transaction) -> Result<()>) -> Result<Position> {
        let mut transaction = self.writer()?.begin()?;
        self.catch_up()?;
        fill(&mut *transaction)?;
        self.read_back(|| Ok(transaction.commit()?.end))
    }

    fn writer(&self) -> Result<&dyn Writer> {
        self.source().mapper.as_deref().map_or(Ok(()), |mapper| Err(mapper.refusal(self.log().name())))?;
        if let Some(writer) = self.writer.get() {
            return Ok(&**writer);
        }
        let made = self.log().writer()?;
        Ok(&**self.writer.get_or_init(|| made))
    }

    fn read_back(&self, write: impl FnOnce() -> Result<Position>) -> Result<Position> {
        let duty = FoldDuty::new(&self.shared.driver);
        let end = write()?;
        match duty.fold(&end, READ_BACK_TIMEOUT) {
            Ok(()) => Ok(end),
            Err(cause) => {
                let message = format!("the write was stored, but cannot be read back: {cause}");
                Err(Error::new(ErrorKind::UnknownOutcome, message))
            }
        }
    }

    pub(crate) fn evict(&self, written: &Batch, before: &Snapshot) -> Result<()> {
        if before.position().offsets.len() <= 1 {
            return Ok(());
        }
        let evictions =
            self.read(|after| eviction::evictions(written, before, after)).map_err(eviction::unfinished)?;
        if !evictions.is_empty() {
            self.read_back(|| Ok(self.writer()?.append(&evictions)?.end)).map_err(eviction::unfinished)?;
        }
        Ok(())
    }

    /// The writes of `key` that the log still has, oldest first.
    pub fn history(&self, key: &[u8]) -> Result<Vec<Revision>> {
        let mut revisions = Vec::new();
        self.source().read_whole(|record| {
            let Some(record) = record else {
                revisions.clear();
                return Ok(());
            };
            if let Some((_, value)) = self.source().effect(&record)?.filter(|(found, _)| **found == *key)
                && record.headers.get(eviction::EVICTED).is_none()
            {
                let value = value.as_deref().map(Bytes::copy_from_slice);
                revisions.push((
                    record.partition,
                    Row { value, version: record.offset, timestamp: record.timestamp },
                ));
            }
            Ok(())
        })?;
        if revisions.windows(2).any(|pair| pair[0].0 != pair[1].0) {
            revisions.sort_by_key(|(partition, revision)| (revision.timestamp, *partition));
        }
        Ok(revisions.into_iter().map(|(_, revision)| revision).collect())
    }

    /// Deletes the expired rows from the log, which frees their space, and says how many there were.
    /// Several processes may: each delete is conditional on the row not having been written since.
    pub fn expire(&self) -> Result<u64> {
        let mut slot = self.shared.sweeper.lock();
        // After a failure a new one starts from the bookmark.
        let mut sweeper = slot.take().map_or_else(|| Sweeper::new(self.source()), Ok)?;
        // Refuses a mapped table, whose rows the log's keys would not find.
        self.writer()?;
        let expired = sweeper.sweep(self)?;
        *slot = Some(sweeper);
        Ok(expired)
    }

    /// Compacts the log, and merges the checkpoint into one run.
    pub fn compact(&self) -> Result<()> {
        self.catch_up()?;
        self.log().compact()?;
        self.catch_up()?;
        self.read(|_| {
            // Writers and subscribers need the fold while the runs are merged.
            let report = self.shared.driver.fold.lock().compact();
            report.and_then(|report| report.recv().ok()).unwrap_or(Ok(()))
        })?;
        self.catch_up()
    }

    /// Reads all of `log` and of its checkpoint, with no need to open it as a table, and changes nothing
    /// but to set a damaged checkpoint aside.
    pub fn verify(store: &dyn LogStore, log: Arc<dyn Log>, options: &TableOptions) -> Result<()> {
        log.verify()?;
        let source = TableLog::new(store, log, options);
        source.checkpoints.iter().try_for_each(|folder| folder.verify().map_err(|cause| source.damage(cause)))
    }
}

impl Drop for OpenTable {
    fn drop(&mut self) {
        self.driver.close();
        match self.thread.get_mut().take() {
            // A subscriber that the fold woke has let go of the last handle, and the fold is locked.
            Some(own) if own.thread().id() == thread::current().id() => return,
            Some(other) => drop(other.join()),
            None => {}
        }
        self.driver.fold.lock().close();
    }
}

impl std::fmt::Debug for LiveTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LiveTable").field(&self.log().name()).finish()
    }
}
