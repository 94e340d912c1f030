//! The table: a fold, its task, and a writer.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use keyfold_log::{Batch, Fence, Log, LogStore, Position, Transaction, Writer};
use keyfold_rows::DeclaredFields;
use keyfold_runtime::{Queue, lock};
use parking_lot::Mutex;

use crate::driver::{self, Driver, FoldGuard, Status};
use crate::expiry::{self, DueWrite, Sweeper};
use crate::fold_duty::FoldDuty;
use crate::indexes::check_definitions;
use crate::table_log::TableLog;
use crate::{
    Condition, Error, ErrorKind, Expiry, IndexDefinition, IndexStatus, Journal, JournalOptions, Result,
    Revision, Rules, Snapshot, Subscription, TableControl, TableOptions, WatchOptions, eviction, history,
};

/// A writer folds up to this many bytes itself, since that is quicker than waking the task.
const FOLDED_AT_ONCE: usize = 1 << 10;

/// A log folded into an ordered table. Clones share the fold, which lasts as long as any clone or subscription.
///
/// Every call that waits or reads much can be cancelled with a [`CancelToken`](keyfold_runtime::CancelToken).
/// Dropping the last clone waits for a checkpoint, if one is worthwhile.
#[derive(Clone)]
pub struct LiveTable {
    shared: Arc<OpenTable>,
    /// Made at the first write, so that a reader needs no right to write.
    writer: Arc<OnceLock<Arc<dyn Writer>>>,
}

struct OpenTable {
    driver: Arc<Driver>,
    /// Shared with the subscriptions. It is `None` only while this is dropped.
    keep_open: Option<Arc<KeepOpen>>,
    sweeper: Mutex<Option<Sweeper>>,
}

/// Closes the table in the background when it is dropped, which may be on an async worker or inside a fold.
struct KeepOpen(Option<Arc<Driver>>);

impl LiveTable {
    /// Folds `log`, a log of `store`, from its checkpoint, and returns once it has caught up.
    pub fn open(store: &dyn LogStore, log: Arc<dyn Log>, options: &TableOptions) -> Result<Self> {
        check_definitions(&options.indexes)?;
        let driver = Driver::open(TableLog::new(store, log, options), options)?;
        if options.follow {
            driver.follow();
        }
        let keep_open = Some(Arc::new(KeepOpen(Some(Arc::clone(&driver)))));
        let shared = Arc::new(OpenTable { driver, keep_open, sweeper: Mutex::default() });
        Ok(Self { shared, writer: Arc::default() })
    }

    /// Starts following other writers, if it does not already.
    pub fn follow(&self) -> Result<()> {
        self.shared.driver.follow();
        self.rules().inspect(|rules| rules.follow());
        Ok(())
    }

    /// Has it go by `rules` from now on, unless it has some already. They change the table through the result.
    pub fn obey(&self, rules: Arc<dyn Rules>) -> TableControl {
        let rules = self.source().rules.get_or_init(|| rules);
        if self.shared.driver.is_following() {
            rules.follow();
        }
        TableControl(Arc::downgrade(&self.shared.driver))
    }

    /// A number that changes whenever its declaration does.
    pub fn generation(&self) -> u64 {
        self.rules().map_or(0, Rules::generation)
    }

    fn rules(&self) -> Option<&dyn Rules> {
        self.source().rules.get().map(|rules| &**rules)
    }

    /// Brings its rules up to date, and refuses `batches` if one breaks them. A writer calls this while it has shut
    /// out others, so that no change to the rules falls between the check and the write.
    pub fn admit(&self, batches: &[&Batch]) -> Result<()> {
        self.refresh_rules_to_write(Instant::now())?;
        batches.iter().try_for_each(|batch| self.check(batch))
    }

    pub(crate) fn refresh_rules_to_write(&self, asked: Instant) -> Result<()> {
        self.rules().map_or(Ok(()), |rules| rules.refresh_to_write(asked))
    }

    /// Refuses `batch` if it breaks the rules as the last [`admit`](Self::admit) found them.
    pub fn check(&self, batch: &Batch) -> Result<()> {
        self.rules().map_or(Ok(()), |rules| rules.check(batch))
    }

    /// When its rows expire.
    pub fn expiry(&self) -> Expiry {
        self.source().horizon.expiry()
    }

    /// The same table, caught up, and written through `fence`.
    pub fn fenced(&self, fence: &dyn Fence) -> Result<Self> {
        let writer = Arc::new(OnceLock::from(fence.writer(self.log())?));
        self.catch_up()?;
        Ok(Self { shared: Arc::clone(&self.shared), writer })
    }

    pub(crate) fn driver(&self) -> &Driver {
        &self.shared.driver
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
    ///
    /// If its checkpoint has been found damaged, a table that follows its log gives the old snapshot while it is
    /// rebuilt in the background. Use [`read`](Self::read) to wait for the new one.
    #[inline]
    pub fn snapshot(&self) -> Result<Snapshot> {
        let clone = |snapshot: &Snapshot| Ok(snapshot.clone());
        if self.shared.driver.is_following() { self.read_shown(clone) } else { self.read(clone) }
    }

    /// Runs `reader` on a snapshot, and once more on a rebuilt one if it meets a damaged checkpoint.
    #[inline]
    pub fn read<T>(&self, mut reader: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
        let driver = &self.shared.driver;
        if !driver.source.is_damaged() {
            match self.read_shown(&mut reader) {
                Err(error) if error.kind() == ErrorKind::Damaged => {}
                outcome => return outcome,
            }
        }
        driver.catch_up()?;
        self.read_shown(reader)
    }

    #[inline]
    fn read_shown<T>(&self, reader: impl FnOnce(&Snapshot) -> Result<T>) -> Result<T> {
        let driver = &self.shared.driver;
        match &**driver.shown.load() {
            Ok(shown) if !driver.source.horizon.is_in_use() => reader(shown),
            Ok(shown) => reader(&shown.with_horizon(driver.source.horizon())),
            Err(error) => Err(error.clone()),
        }
    }

    /// Whether `snapshot` is of this very fold.
    pub fn has_taken(&self, snapshot: &Snapshot) -> bool {
        std::ptr::eq(self.source(), snapshot.source())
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
        self.refresh_rules(Instant::now())?;
        self.shared.driver.catch_up()
    }

    pub(crate) fn refresh_rules(&self, asked: Instant) -> Result<()> {
        self.rules().map_or(Ok(()), |rules| rules.refresh_to_read(asked))
    }

    /// Returns once snapshots hold `position`, or fails with [`ErrorKind::TimedOut`].
    pub fn wait_for(&self, position: &Position, timeout: Duration) -> Result<()> {
        self.shared.driver.wait_for(position, timeout)
    }

    /// The matching rows, `Ready`, then every change.
    pub fn watch(&self, options: &WatchOptions) -> Result<Subscription> {
        self.watch_bound(|declared| {
            let resumes = options.resume.is_some();
            let filter = match options.filter.has_sql() {
                true => self
                    .read(|rows| rows.bind_live_sql(&options.filter, declared, resumes))?
                    .bind(declared)?,
                false => options.filter.bind(declared)?,
            };
            Ok((filter.fields().into(), self.subscribe(WatchOptions { filter, ..options.clone() })?))
        })
    }

    /// Starts a subscription that is bound to the table's declaration. `start` also gives the fields that it reads. It
    /// ends when one of those gets another cast, since its rows would then differ from those of a new one.
    pub fn watch_bound(
        &self,
        start: impl FnOnce(&DeclaredFields) -> Result<(Vec<String>, Subscription)>,
    ) -> Result<Subscription> {
        self.follow()?;
        self.refresh_rules(Instant::now())?;
        self.source().declaration.watch(start)
    }

    fn subscribe(&self, options: WatchOptions) -> Result<Subscription> {
        let driver = &self.shared.driver;
        let mut fold = self.lock_at_present()?;
        let snapshot = (**driver.shown.load()).clone()?;
        let subscription = fold.hub.subscribe(options, &snapshot)?;
        fold.quicken_ticks();
        Ok(subscription.holding(self.shared.keep_open.clone()))
    }

    /// The table as its subscribers have it, and a journal of every later batch. `waker` is woken when that has news.
    pub fn journal(&self, options: JournalOptions, waker: Waker) -> Result<(Snapshot, Journal)> {
        self.follow()?;
        let mut fold = self.lock_at_present()?;
        let snapshot = (**self.shared.driver.shown.load()).clone()?;
        let journal = fold.journals.open(&snapshot, options, waker, self.shared.keep_open.clone());
        Ok((snapshot, journal))
    }

    /// Returns once every subscription has been given the removal of each row that has expired by now.
    /// That also happens unasked, within milliseconds.
    pub fn publish_expiries(&self) -> Result<()> {
        if self.source().horizon.is_in_use() { self.lock_at_present().map(drop) } else { Ok(()) }
    }

    fn lock_at_present(&self) -> Result<FoldGuard<'_>> {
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
        let judge = || {
            self.check(batch)?;
            self.read(|snapshot| conditions.iter().try_for_each(|condition| snapshot.require(condition)))
        };
        if self.prepare_to_judge_unlocked()? {
            judge()?;
            if batch.is_empty() {
                return Ok(self.snapshot()?.position().clone());
            }
        }
        self.evicting(&[batch], || {
            if conditions.is_empty() {
                return self.read_back(|| self.append(&[batch]));
            }
            self.transact(|transaction| {
                judge()?;
                Ok(transaction.write(batch)?)
            })
        })
    }

    /// Catches up and returns true if its store has an earlier format. Taking the writers' lock would upgrade that, which
    /// locks out an older keyfold. So the caller first judges its write without the lock, and stops if it stores nothing.
    pub fn prepare_to_judge_unlocked(&self) -> Result<bool> {
        if self.log().is_upgraded() {
            return Ok(false);
        }
        self.writer()?;
        self.admit(&[])?;
        self.shared.driver.catch_up().map(|()| true)
    }

    /// Like [`write`](Self::write), for a program that will not read the table next. On a partitioned log,
    /// reading a batch back costs more than writing it, so snapshots may lack it until the next catch-up.
    pub fn write_unread(&self, batch: &Batch) -> Result<Position> {
        if !self.source().abilities.partitions {
            return self.write(batch, &[]);
        }
        let (before, end) = (self.snapshot()?, self.append(&[batch])?);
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
            return self.append(batches);
        }
        self.evicting(batches, || self.read_back(|| self.append(batches)))
    }

    fn append(&self, batches: &[&Batch]) -> Result<Position> {
        let mut verdict = Ok(());
        let receipt = self.writer()?.append_if(batches, &mut || {
            verdict = self.admit(batches);
            verdict.is_ok()
        })?;
        match verdict {
            Ok(()) => Ok(receipt.expect("it was admitted").end),
            // The rules of a dropped table say nothing of the one that has its name now.
            Err(refusal) if refusal.kind() == ErrorKind::Invalid => self.catch_up().and(Err(refusal)),
            Err(error) => Err(error),
        }
    }

    /// Runs `write`, and then clears the keys of `batches` out of other partitions.
    fn evicting(&self, batches: &[&Batch], write: impl FnOnce() -> Result<Position>) -> Result<Position> {
        let before = self.source().abilities.partitions.then(|| self.snapshot()).transpose()?;
        let end = write()?;
        before.map_or(Ok(()), |before| batches.iter().try_for_each(|batch| self.evict(batch, &before)))?;
        Ok(end)
    }

    /// See [`Writer::prepare`].
    pub fn prepare_to_write(&self) -> Result<()> {
        Ok(self.writer()?.prepare()?)
    }

    /// Returns once it has had a turn among the table's writers.
    pub fn wait_for_writers(&self) -> Result<()> {
        Ok(self.writer()?.begin().map(drop)?)
    }

    /// Shuts out other writers, catches up, and runs `work`, which must not write this table.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _lock = self.writer()?.begin()?;
        self.catch_up()?;
        work()
    }

    /// Shuts out other writers, catches up, and commits what `fill` writes unless it fails.
    pub(crate) fn transact(&self, fill: impl FnOnce(&mut dyn Transaction) -> Result<()>) -> Result<Position> {
        let mut transaction = self.writer()?.begin()?;
        self.admit(&[])?;
        let admitted = self.rules().map(Rules::generation);
        self.shared.driver.catch_up_as_writer()?;
        fill(&mut *transaction)?;
        // A fence does not shut out a change to the rules, and filling may have taken minutes.
        if !self.abilities().conditional_appends {
            self.admit(&[])?;
            if self.rules().map(Rules::generation) != admitted {
                let name = self.log().name();
                return Err(Error::invalid(format!(
                    "the columns of {name:?} were changed during this write, so nothing was written: try again"
                )));
            }
        }
        self.read_back(|| Ok(transaction.commit()?.end))
    }

    pub(crate) fn writer(&self) -> Result<&dyn Writer> {
        self.source().mapper.as_deref().map_or(Ok(()), |mapper| Err(mapper.refusal(self.log().name())))?;
        if let Some(writer) = self.writer.get() {
            return Ok(&**writer);
        }
        let made = self.log().writer()?;
        Ok(&**self.writer.get_or_init(|| made))
    }

    fn read_back(&self, write: impl FnOnce() -> Result<Position>) -> Result<Position> {
        let duty = FoldDuty::new(&self.shared.driver);
        duty.read_back(write()?)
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
        history::history(self.source(), key)
    }

    /// Deletes the expired rows from the log, which frees their space, and says how many there were.
    /// Several processes may: each delete is conditional on the row not having been written since.
    pub fn expire(&self) -> Result<u64> {
        let describe = || format!("another sweep of the table {:?}", self.log().name());
        let mut slot = lock(&self.shared.sweeper, describe)?;
        let mut expired = 0;
        loop {
            self.refresh_rules(Instant::now())?;
            // After a failure a new one starts from the bookmark.
            let mut sweeper = slot.take().map_or_else(|| Sweeper::new(self.source()), Ok)?;
            // Refuses a mapped table, whose rows the log's keys would not find.
            self.writer()?;
            let expiry = self.expiry();
            let delete = |due: &[_]| self.delete_unless_rewritten(due, expiry).map(|count| expired += count);
            match sweeper.sweep(self.source(), expiry, delete) {
                Err(error) if error.kind() == ErrorKind::ConditionFailed => {}
                swept => return swept.map(|()| *slot = Some(sweeper)).map(|()| expired),
            }
        }
    }

    /// Fails as a condition does if `expiry`, under which the writes are due, is no longer the table's.
    fn delete_unless_rewritten(&self, due: &[DueWrite], expiry: Expiry) -> Result<u64> {
        // Most writes have been overwritten by now, and finding that out needs no lock.
        self.catch_up()?;
        if self.read(|snapshot| expiry::tombstones(snapshot, due))?.is_empty() {
            return Ok(0);
        }
        let mut count = 0;
        self.transact(|transaction| {
            if self.expiry() != expiry {
                return Err(Error::new(ErrorKind::ConditionFailed, "the ttl was changed"));
            }
            let batch = self.read(|snapshot| expiry::tombstones(snapshot, due))?;
            count = batch.len() as u64;
            Ok(transaction.write(&batch)?)
        })?;
        Ok(count)
    }

    /// Makes these its indexes. New ones are built in the background, while writes go on and reads scan.
    ///
    /// This tells no other process. A store's catalogue does that.
    pub fn set_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        check_definitions(indexes)?;
        self.shared.driver.set_indexes(indexes)
    }

    /// Its indexes, and how far each has been built.
    pub fn indexes(&self) -> Result<Vec<IndexStatus>> {
        self.shared.driver.indexes()
    }

    /// Returns once its indexes are ready, and its checkpoint holds those and no others. It fails if their files
    /// cannot be written.
    pub fn wait_for_indexes(&self) -> Result<()> {
        self.shared.driver.wait_for_indexes()
    }

    /// Compacts the log, and merges the checkpoint into one run.
    pub fn compact(&self) -> Result<()> {
        self.catch_up()?;
        self.log().compact()?;
        self.catch_up()?;
        match self.shared.driver.compact() {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.catch_up().and_then(|()| self.shared.driver.compact())?
            }
            outcome => outcome?,
        }
        self.catch_up()
    }

    /// Reads all of `log` and of its checkpoint, with no need to open it as a table, and changes nothing
    /// but to set a damaged checkpoint aside.
    pub fn verify(store: &dyn LogStore, log: Arc<dyn Log>, options: &TableOptions) -> Result<()> {
        log.verify()?;
        let source = TableLog::new(store, log, options);
        match source.checkpoints.as_ref().map_or(Ok(()), |folder| folder.verify()) {
            Err(keyfold_log::Error::Interrupted(cause)) => Err(cause.into()),
            outcome => outcome.map_err(|cause| source.damage(cause)),
        }
    }
}

impl Drop for OpenTable {
    /// Saves on this thread, even if subscriptions keep the table open, since the process may be about to exit.
    fn drop(&mut self) {
        // A subscriber that a fold woke has let go of the last handle, and waiting here could deadlock.
        if driver::is_inside_fold() {
            return;
        }
        match self.keep_open.take().and_then(Arc::into_inner) {
            Some(mut last) => last.0.take().into_iter().for_each(|driver| driver.close()),
            None => self.driver.save(),
        }
    }
}

impl Drop for KeepOpen {
    fn drop(&mut self) {
        if let Some(driver) = self.0.take() {
            driver.source.background.clone().push(move || driver.close());
        }
    }
}

impl std::fmt::Debug for LiveTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LiveTable").field(&self.log().name()).finish()
    }
}
