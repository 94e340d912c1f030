//! The traits that a log implements. They are shaped for Kafka; a directory is the easy case.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;

use crate::{AppendError, Batch, Clock, Files, Position, Record, Result, Settings};

/// The log that holds a store's registrations and leases. It is not a table.
pub const COORDINATION_LOG: &str = "__coordination_state";
/// How many partitions it is made with, in stores that have them.
pub const COORDINATION_PARTITIONS: u32 = 16;

/// The log that holds what has been declared of a store's tables. It is not a table either.
pub const CATALOGUE_LOG: &str = "__catalogue";

/// What a store's logs can do. Callers refuse by name what is missing, and tests select by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    /// No follower sees a [`Step::Commit`] inside a batch, and a crash keeps all of it or none.
    pub atomic_batches: bool,
    /// Any writer may [`begin`](Writer::begin). Without this, only a fenced one may.
    pub conditional_appends: bool,
    /// [`Log::compact`] works.
    pub compaction_on_demand: bool,
    /// A log may have, or come to have, more than one partition.
    pub partitions: bool,
    /// Programs other than keyfold may write and read its logs.
    pub shared_logs: bool,
    /// [`LogSet::begin`] works, for the writers that may [`begin`](Writer::begin) on one log.
    pub transactions: bool,
    /// [`LogSet::ends`] and [`Follower::transaction`] work, so that a reader can keep transactions whole.
    pub consistent_ends: bool,
}

/// A set of named logs, and the roles that fence their writers.
pub trait LogStore: Send + Sync {
    /// What its logs can do.
    fn abilities(&self) -> Abilities;

    /// The clock that stamps its records.
    fn clock(&self) -> Clock;

    /// For how long of an outage a write keeps trying.
    fn write_patience(&self) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    /// A folder on this machine, perhaps not made yet, for views that are derived from its logs and can be rebuilt.
    fn views_dir(&self) -> Option<PathBuf> {
        None
    }

    /// The file system through which to write in [`views_dir`](Self::views_dir).
    fn files(&self) -> Files {
        Files::default()
    }

    /// The names of its logs, in order. Like every read, it creates nothing.
    fn list(&self) -> Result<Vec<String>>;

    /// Makes an empty log, or fails with [`Error::AlreadyExists`](crate::Error::AlreadyExists).
    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>>;

    /// Opens a log, or fails with [`Error::NotFound`](crate::Error::NotFound).
    fn open(&self, name: &str) -> Result<Arc<dyn Log>>;

    /// Opens a log, making it first if need be.
    fn open_or_create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        match self.open(name) {
            Err(crate::Error::NotFound { .. }) => match self.create(name, settings) {
                Err(crate::Error::AlreadyExists { .. }) => self.open(name),
                created => created,
            },
            opened => opened,
        }
    }

    /// Opens [`COORDINATION_LOG`], making it first if need be.
    fn coordination_log(&self) -> Result<Arc<dyn Log>> {
        let partitions = self.abilities().partitions.then_some(COORDINATION_PARTITIONS);
        self.open_or_create(COORDINATION_LOG, &Settings { partitions, ..Settings::default() })
    }

    /// Deletes a log. Its open handles fail with [`Error::Dropped`](crate::Error::Dropped).
    fn remove(&self, name: &str) -> Result<()>;

    /// Some of its logs as a set, written by a writer that no role fences. It needs no right to write.
    fn log_set(&self, _logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        Err(no_sets())
    }

    /// Takes `role`, unconditionally. Once this returns, nothing more that an earlier holder appends lands in
    /// any log of the store, and a new catch-up covers all that did.
    ///
    /// `patience` bounds how long a dead holder's unfinished append may hide later records.
    fn acquire(&self, role: &str, patience: std::time::Duration) -> Result<Arc<dyn Fence>>;
}

/// One log. A handle stays with the log that it opened, even if another is later made under that name.
pub trait Log: Send + Sync {
    /// Its name in the store.
    fn name(&self) -> &str;

    /// The [`log_id`](Position::log_id) of its positions.
    fn id(&self) -> Result<u128> {
        Ok(self.follow(None, None)?.position().log_id)
    }

    /// What it was created with. `partitions` and `keep_history` are what it has now.
    fn settings(&self) -> Settings;

    /// Changes [`Settings::keep_history`], durably, for every compaction that begins from now on in any process.
    fn set_history(&self, _history: Option<std::time::Duration>) -> Result<()> {
        Err(crate::Error::Unsupported("this store cannot change a table's history".into()))
    }

    /// The bytes that it takes, where the store can tell.
    fn size(&self) -> Result<Option<u64>>;

    /// The most bytes that a record's key and value may have together, where that is a limit of this log's own.
    fn record_limit(&self) -> Option<usize> {
        None
    }

    /// False while an older keyfold may still use it: its store has an earlier format, and no write has upgraded that.
    /// Readers then save only what the older keyfold can read in [`cache_dir`](Self::cache_dir).
    ///
    /// Shutting out other writers upgrades it, so until then a writer first checks that it has something to store.
    fn is_upgraded(&self) -> bool {
        true
    }

    /// True only if a catch-up from `position` would find no record. It never waits, and false is always right.
    /// It need not notice that the log has been dropped.
    fn surely_ends_at(&self, _position: &Position) -> bool {
        false
    }

    /// A writer that no role fences.
    fn writer(&self) -> Result<Arc<dyn Writer>>;

    /// Reads from `from`, or else from the start; and `partitions` only, or else all, later ones included.
    /// A position that cannot be resumed makes the first step a [`Step::Reset`].
    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>>;

    /// Reads from the start, as [`follow`](Self::follow) does, but never waits for an open transaction. Where
    /// one would hide later records, it also gives the records of open and aborted transactions.
    fn follow_uncommitted(&self, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        self.follow(None, partitions)
    }

    /// Keeps only the last record of each key, as far as the settings allow. Logs also do this unasked.
    fn compact(&self) -> Result<()>;

    /// Reads all that is stored and reports the first damage.
    fn verify(&self) -> Result<()>;

    /// A folder, perhaps not made yet, for what readers derive from this log and can rebuild.
    /// Several processes may share it.
    fn cache_dir(&self) -> Option<PathBuf>;

    /// The file system through which to write in [`cache_dir`](Self::cache_dir).
    fn files(&self) -> Files {
        Files::default()
    }

    /// Tells the store's user that a call has long waited for another process, which is busy with `activity`
    /// in [`cache_dir`](Self::cache_dir).
    fn report_wait(&self, _process: Option<u32>, _activity: String) {}
}

/// One holding of a role.
pub trait Fence: Send + Sync {
    /// Identifies this holding.
    fn token(&self) -> FenceToken;

    /// A writer to `log`, a log of the same store. Once the role has been acquired again, its appends are
    /// refused with [`Error::Fenced`](crate::Error::Fenced). One that was under way may be of unknown outcome.
    fn writer(&self, log: &dyn Log) -> Result<Arc<dyn Writer>>;

    /// As [`LogStore::log_set`], but its transactions are fenced as the appends of a [`writer`](Self::writer) are.
    fn log_set(&self, _logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        Err(no_sets())
    }

    /// As [`LogStore::create`], but once the role has been acquired again it makes nothing, and fails with
    /// [`Error::Fenced`](crate::Error::Fenced). On Kafka, a takeover during the call may go unnoticed.
    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>>;
}

/// Identifies a holding of a role, as Kafka does. It need not rise from one holding to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FenceToken {
    /// Never negative.
    pub producer_id: i64,
    /// Never negative.
    pub epoch: i16,
}

/// Appends to one log.
pub trait Writer: Send + Sync {
    /// Returns once `batch` is durable. Each call may cost a sync: for group commit, gather batches and call
    /// [`append_each`](Self::append_each).
    ///
    /// It waits for other writers under the thread's [`CancelToken`](keyfold_runtime::CancelToken). If that ends the
    /// wait, the append is refused with [`Error::Interrupted`](crate::Error::Interrupted). Where any writer may
    /// [`begin`](Self::begin), an empty batch waits in the same way, and writes and syncs nothing.
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError>;

    /// Appends each of `batches` as a batch of its own, in order, with one sync where the store can.
    /// The receipt covers them all.
    fn append_each(&self, batches: &[&Batch]) -> Result<Receipt, AppendError> {
        batches.iter().try_for_each(|batch| batch.check_limits())?;
        let Some((first, rest)) = batches.split_first() else { return self.append(&Batch::new()) };
        let mut receipt = self.append(first)?;
        for batch in rest {
            let (end, earlier) = match self.append(batch) {
                Ok(Receipt { end }) => (end, receipt.end),
                Err(AppendError::Refused(error) | AppendError::Unknown(error)) => {
                    return Err(AppendError::Unknown(error));
                }
            };
            receipt = Receipt { end };
            for (partition, &offset) in (0..).zip(&earlier.offsets) {
                receipt.end.set_offset(partition, offset.max(receipt.end.offset(partition)));
            }
        }
        Ok(receipt)
    }

    /// As [`append_each`](Self::append_each), but gives `None` and writes nothing unless `admit` returns true.
    /// Where any writer may [`begin`](Self::begin), other appends are shut out from before `admit` is called.
    fn append_if(
        &self,
        batches: &[&Batch],
        admit: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Receipt>, AppendError> {
        admit().then(|| self.append_each(batches)).transpose()
    }

    /// Does the long work that the next write would start with, such as a compaction that is overdue. A caller who
    /// gives that write little time calls this first, so that the work is not cancelled and repeated.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Shuts out other appends until the transaction ends. A catch-up asked for now, before the first
    /// [`write`](Transaction::write), therefore covers all that precedes the transaction: that is how a
    /// condition is checked atomically with its append.
    fn begin(&self) -> Result<Box<dyn Transaction + '_>>;
}

/// One atomic batch, written in parts, so that it may be larger than memory. Dropping it writes nothing.
pub trait Transaction {
    /// Adds a part.
    fn write(&mut self, part: &Batch) -> Result<()>;

    /// Makes all parts durable and visible together.
    fn commit(self: Box<Self>) -> Result<Receipt, AppendError>;
}

/// Some logs of one store, numbered in the order in which they were given.
///
/// It holds no lock or descriptor between calls, so it may be kept. Once one of its logs is dropped, its calls fail
/// with [`Error::Dropped`](crate::Error::Dropped).
pub trait LogSet: Send + Sync {
    /// Shuts out other appends to all the logs until the transaction ends, as [`Writer::begin`]
    /// does for one. A catch-up asked for before the first write therefore covers all that precedes the transaction.
    ///
    /// Sets that overlap never deadlock, in whatever order they list their logs.
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>>;

    /// Where each log ended at one instant during this call. Each position is the end of a batch, and is one to wait
    /// for, not one to follow from.
    ///
    /// - They cover all of a transaction's batches in these logs, or none.
    /// - They cover all that had been acknowledged, or given to any follower, before the call.
    /// - If they cover a write, they cover every write to these logs that was acknowledged before it began.
    /// - A follower that is asked to catch up afterwards reaches them.
    ///
    /// It needs no right to write, and never waits for an open transaction. It ends even if writers never rest, for
    /// which it may hold them up briefly.
    fn ends(&self) -> Result<Vec<Position>>;
}

/// One batch for each log of a [`LogSet`], all committed together. Dropping it writes nothing.
///
/// A commit costs about as much however much it holds, so a caller gathers many users' transactions into one.
pub trait SetTransaction {
    /// Adds a part to the batch of the log numbered `log`. After a failure, the transaction can only be dropped.
    fn write(&mut self, log: usize, part: &Batch) -> Result<()>;

    /// Makes all the batches durable. A crash keeps all of them or none. Once any follower has been given one, a
    /// catch-up on each of the other logs covers its batch too.
    ///
    /// There is a receipt for each log of the set. A log that was given no record is not written.
    fn commit(self: Box<Self>) -> Result<Vec<Receipt>, AppendError>;
}

/// The records that a transaction wrote to one partition of one log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The log's [id](Position::log_id).
    pub log_id: u128,
    /// The partition.
    pub partition: u32,
    /// The offsets of the records. It is never empty.
    pub offsets: Range<u64>,
}

fn no_sets() -> crate::Error {
    crate::Error::Unsupported("this store has no transactions over several tables".into())
}

/// Where an append landed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// Just past the batch. It may hold 0 for partitions that the batch did not touch, so it is a position
    /// to wait for, not one to follow from.
    pub end: Position,
}

/// Reads a log in order, and keeps reading as it grows.
pub trait Follower: Send {
    /// Gives `sink` the next records, a few MiB at most, and says what they amount to. It never waits for
    /// writers. After an error the follower may be polled again, unless the log was dropped.
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step>;

    /// Where the last [`Step::Commit`], [`Step::CaughtUp`] or [`Step::Reset`] left it.
    fn position(&self) -> &Position;

    /// If the last [`Step::Commit`] ended a batch of a transaction that wrote several logs: all that the transaction
    /// wrote, this batch included, in any order. It is empty for other batches, and for those that compaction merged.
    fn transaction(&self) -> &[Span] {
        &[]
    }

    /// Asks for a [`Step::CaughtUp`] once all that was committed before this call has been given.
    /// A new follower has asked already, and so has one that was reset.
    fn catch_up(&mut self) -> Result<()>;

    /// Has `waker` woken whenever a poll may no longer be [`Step::Idle`]. Until this is called, a follower
    /// spends nothing on watching. A wake-up is a hint: callers also poll, from once a second
    /// while they wait to once a minute while they are idle.
    fn set_waker(&mut self, waker: Waker) -> Result<()>;

    /// How many offsets it is known to be behind, without asking the store.
    fn lag(&self) -> u64;

    /// What keeps a catch-up from being proven, if the follower knows. It completes "waiting for …".
    fn waiting_for(&self) -> Option<String> {
        None
    }
}

/// What one [`Follower::poll`] amounts to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The records are part of a batch that goes on. Nothing may be shown or saved yet.
    More,
    /// The records, if any, end a batch, and the position has moved.
    Commit,
    /// No records. The catch-up that was asked for is proven. It never comes inside a batch.
    CaughtUp,
    /// No records for now, which proves nothing.
    Idle,
    /// No records. Forget all: the log follows again from its start.
    Reset(Reset),
}

/// Why a follower starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reset {
    /// The position is from another log, from a history that was since rewritten, or past the end.
    #[error("the position is not part of this log's history")]
    OtherHistory,
    /// Records that it had not read, tombstones among them, may be gone.
    #[error("records after the position may have been removed")]
    MissedRecords,
}
