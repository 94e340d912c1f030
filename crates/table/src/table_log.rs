//! A log, and the way that a table reads it.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use keyfold_log::{Abilities, Clock, Follower, Log, LogStore, Position, Record, Step};
use keyfold_runtime::{Budget, Pool, Queue};
use keyfold_wire::{frame, varint};
use parking_lot::Mutex;

use crate::checkpoint::Folder;
use crate::declaration::Declaration;
use crate::event_count::EventCount;
use crate::memory::MemoryAccount;
pub(crate) use crate::ttl::NO_HORIZON;
use crate::ttl::{Expiry, Horizon};
use crate::{Error, ErrorKind, IndexDefinition, Mapped, Mapper, Result, Rules, TableOptions};

/// What a record does to the table: its key there, and its value or `None` for a delete.
pub(crate) type Effect<'a> = (Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

/// Numbers the rebuilds of a table. A snapshot may still hold the layers of an earlier one.
#[derive(Clone, Copy)]
pub(crate) struct Build(u64);

pub(crate) struct TableLog {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) abilities: Abilities,
    pub(crate) clock: Clock,
    pub(crate) budget: Budget,
    /// Where the fold and the live queries over it take their turns.
    pub(crate) steps: Queue,
    /// Where its checkpoints and spills take their turns.
    pub(crate) background: Queue,
    /// Notified when the log grows, a background job ends or damage is found.
    pub(crate) events: Arc<EventCount>,
    pub(crate) memory: Arc<MemoryAccount>,
    pub(crate) horizon: Horizon,
    pub(crate) rules: OnceLock<Arc<dyn Rules>>,
    pub(crate) declaration: Arc<Declaration>,
    /// The indexes that its rules have asked for, until the fold takes them up.
    pub(crate) next_indexes: Mutex<Option<Vec<IndexDefinition>>>,
    pub(crate) mapper: Option<Arc<dyn Mapper>>,
    pub(crate) partitions: Option<Vec<u32>>,
    /// A hash of the mapper and the partitions, which checkpoints and tokens must match.
    pub(crate) identity: u64,
    pub(crate) checkpoints: Option<Folder>,
    /// True if deletes are stored as tombstones, to hide older records of the key in other partitions.
    pub(crate) keeps_tombstones: bool,
    /// Twice the number of rebuilds so far, plus one if damage calls for another.
    rebuilds: AtomicU64,
}

impl TableLog {
    pub(crate) fn new(store: &dyn LogStore, log: Arc<dyn Log>, options: &TableOptions) -> Self {
        let partitions = options.partitions.clone().map(|mut partitions| {
            partitions.sort_unstable();
            partitions.dedup();
            partitions
        });
        let mut description = Vec::new();
        let mapper = options.mapper.as_ref().map(|mapper| mapper.identity().as_bytes());
        varint::put_optional_bytes(&mut description, mapper);
        partitions.iter().flatten().for_each(|&partition| varint::put(&mut description, partition.into()));
        let identity = frame::checksum(&[&description]);
        let folder =
            |cache: PathBuf| Folder::new(cache.join(format!("{identity:08x}")), log.files(), description);
        let checkpoints = log.cache_dir().map(folder);
        let events = Arc::new(EventCount::default());
        Self {
            // Only a checkpoint clears old tombstones, so a table without one keeps none that it can spare.
            keeps_tombstones: store.abilities().partitions
                && (checkpoints.is_some() || log.settings().partitions > Some(1)),
            checkpoints,
            horizon: Horizon::new(store.clock(), Expiry::after(log.settings().ttl)),
            rules: OnceLock::new(),
            declaration: Arc::default(),
            next_indexes: Mutex::new(None),
            log,
            abilities: store.abilities(),
            clock: store.clock(),
            budget: options.budget.clone(),
            steps: Queue::new(Pool::steps()),
            background: Queue::new(Pool::background()),
            memory: MemoryAccount::new(&options.budget, Arc::clone(&events)),
            events,
            mapper: options.mapper.clone(),
            partitions,
            identity: identity.into(),
            rebuilds: AtomicU64::new(0),
        }
    }

    /// The timestamp up to which rows have expired by now.
    #[inline]
    pub(crate) fn horizon(&self) -> i64 {
        let has_looked = |rules: &Arc<dyn Rules>| {
            !rules.refresh_to_read(Instant::now()).is_err_and(|it| it.is_interruption())
        };
        self.horizon.now(|| self.rules.get().is_some_and(has_looked))
    }

    pub(crate) fn follow(&self, from: Option<&Position>) -> Result<Box<dyn Follower>> {
        Ok(self.log.follow(from, self.partitions.as_deref())?)
    }

    /// Whether the log says that `position` is part of its history, and that it has all that follows.
    pub(crate) fn resumes_from(&self, position: &Position) -> bool {
        let first = self.follow(Some(position)).and_then(|mut follower| poll(&mut *follower, |_| Ok(())));
        first.is_ok_and(|step| !matches!(step, Step::Reset(_)))
    }

    /// What `record` does to the table, if anything.
    #[inline]
    pub(crate) fn effect<'a>(&self, record: &Record<'a>) -> Result<Option<Effect<'a>>> {
        let Some(mapper) = &self.mapper else {
            return Ok(record.key.map(|key| (key.into(), record.value.map(Cow::from))));
        };
        // Unwinding through the follower would lose the rest of its records, and leave the fold running.
        let mapped =
            catch_unwind(AssertUnwindSafe(|| mapper.map(record.key.unwrap_or_default(), record.value)));
        match mapped.unwrap_or_else(|_| Err("the mapper panicked".into())) {
            Ok(Mapped::Row { key, value }) => Ok(Some((key.into(), Some(value.into())))),
            Ok(Mapped::Delete { key }) => Ok(Some((key.into(), None))),
            Ok(Mapped::Skip) => Ok(None),
            Err(cause) => Err(self.unreadable(record, cause)),
        }
    }

    #[cold]
    pub(crate) fn unreadable(&self, record: &Record<'_>, cause: impl std::fmt::Display) -> Error {
        let (name, partition, offset) = (self.log.name(), record.partition, record.offset);
        Error::invalid(format!("cannot read {name:?} at partition {partition}, offset {offset}: {cause}"))
    }

    /// Sets a damaged checkpoint aside, so that this process and the next rebuild it from the log.
    #[cold]
    pub(crate) fn damage(&self, cause: impl std::fmt::Display) -> Error {
        self.damage_in(self.build(), cause)
    }

    /// The same for damage to the layers of `build`. If they have been replaced, nothing is set aside.
    #[cold]
    pub(crate) fn damage_in(&self, build: Build, cause: impl std::fmt::Display) -> Error {
        if self.rebuilds.compare_exchange(build.0, build.0 | 1, Ordering::AcqRel, Ordering::Acquire).is_ok() {
            self.checkpoints.iter().for_each(Folder::discard);
            self.events.notify();
        }
        let message =
            format!("{cause}. That file is only a checkpoint, and the next read rebuilds it from the log");
        Error::new(ErrorKind::Damaged, message)
    }

    #[inline]
    pub(crate) fn is_damaged(&self) -> bool {
        self.rebuilds.load(Ordering::Acquire) & 1 == 1
    }

    #[inline]
    pub(crate) fn build(&self) -> Build {
        Build(self.rebuilds.load(Ordering::Acquire) & !1)
    }

    /// Whether the layers of `build` are still the fold's, with no damage known.
    pub(crate) fn is_sound(&self, build: Build) -> bool {
        self.rebuilds.load(Ordering::Acquire) == build.0
    }

    /// Only the fold calls this, once it has forgotten its layers.
    pub(crate) fn start_next_build(&self) {
        self.rebuilds.store(self.build().0 + 2, Ordering::Release);
    }
}

/// Polls with a sink that can fail. The records after its first failure are dropped.
#[inline]
pub(crate) fn poll(
    follower: &mut dyn Follower,
    mut sink: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<Step> {
    let mut outcome = Ok(());
    let step = follower.poll(&mut |record| {
        if outcome.is_ok() {
            outcome = sink(record);
        }
    });
    outcome?;
    Ok(step?)
}
