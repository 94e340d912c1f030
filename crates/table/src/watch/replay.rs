//! Resuming from a token: the log says which keys were touched since, and a snapshot what became of them.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use keyfold_index::{Cursor, Sorter};
use keyfold_log::{Follower, Position, Record, Step};
use keyfold_rows::Filter;
use keyfold_runtime::{Next, Pool, Queue, Reservation, Share, Task, blocking};
use parking_lot::Mutex;
use slab::Slab;

use super::backfill::{Backfill, Steps};
use super::member::{Member, Phase};
use super::{Change, ChangeKind};
use crate::table_log::{self, NO_HORIZON};
use crate::{ErrorKind, Result, Snapshot, catch_panic};

/// A crowd that reconnects at once takes turns, so that it neither swamps the log nor fills memory.
const MOST_AT_ONCE: usize = 4;
/// Touched keys past the subscriber's queue limit, kept within these bounds, are sorted on disk.
const SORT_MEMORY: (usize, usize) = (256 << 10, 16 << 20);
/// How long a replay reads before others have their turn.
const SLICE: Duration = Duration::from_millis(5);
/// How long to wait for a log, or a fold, that has nothing new yet. It doubles from the first to the second.
const PAUSE: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(200));

/// Gives the table as it is now, and calls its last argument before anything more is published.
type Latest = Box<dyn Fn(&mut Context<'_>, &dyn Fn()) -> Poll<Result<Arc<Snapshot>>> + Send>;

/// The work of resuming one subscriber.
pub(super) struct Replay {
    pub(super) from: Position,
    pub(super) filter: Filter,
    pub(super) memory: usize,
    /// The member's queue holds the changes after this.
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) latest: Latest,
    pub(super) member: Weak<Member>,
}

/// What a replay has once its turn has come.
struct Reading {
    follower: Box<dyn Follower>,
    keys: Sorter,
    reservation: Reservation,
    is_at_commit: bool,
    pause: Duration,
}

/// How far a slice of a replay got.
enum Progress {
    Finished(Phase),
    Unfinished(Next),
}

impl Replay {
    fn start_reading(&self) -> Result<Reading> {
        let source = self.snapshot.source();
        let memory = self.memory.min(source.budget.free(Share::Readers) / (2 * MOST_AT_ONCE));
        Ok(Reading {
            // A remote log asks its brokers here.
            follower: blocking(|| source.follow(Some(&self.from)))?,
            keys: Sorter::new(memory.clamp(SORT_MEMORY.0, SORT_MEMORY.1), std::env::temp_dir()),
            reservation: source.budget.reservation(Share::Readers),
            is_at_commit: false,
            pause: PAUSE.0,
        })
    }

    /// Reads to a commit at or past the snapshot. A key that is touched only after the snapshot is mentioned
    /// too, since its record may have replaced, in compaction, one that came before.
    fn read_log(&mut self, slot: &mut Option<Reading>, context: &mut Context<'_>) -> Result<Progress> {
        let Some(member) = self.member.upgrade() else { return Ok(Progress::Finished(Phase::Lost)) };
        let mut reading = slot.take().map_or_else(|| self.start_reading(), Ok)?;
        let start = Instant::now();
        let next = loop {
            if reading.is_at_commit && !self.snapshot.position().covers(&self.from) {
                // The log knows the token, and the fold has yet to get there.
                if let Poll::Ready(latest) = (self.latest)(context, &|| member.queue.reopen())? {
                    self.snapshot = latest;
                }
                if !self.snapshot.position().covers(&self.from) {
                    break reading.pause();
                }
            }
            if reading.is_at_commit && reading.follower.position().covers(self.snapshot.position()) {
                return self.finish(reading).map(Progress::Finished);
            }
            match table_log::poll(&mut *reading.follower, |record| self.note(&record, &mut reading.keys)) {
                Ok(Step::More) => reading.is_at_commit = false,
                Ok(Step::Commit | Step::CaughtUp) => reading.is_at_commit = true,
                Ok(Step::Reset(_)) => return Ok(Progress::Finished(Phase::Lost)),
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                Ok(Step::Idle) | Err(_) => {
                    // This fails if the table has ended meanwhile.
                    let _ = (self.latest)(context, &|| ())?;
                    break reading.pause();
                }
            }
            reading.pause = PAUSE.0;
            if start.elapsed() >= SLICE {
                break Next::Again;
            }
        };
        reading.reservation.resize(reading.keys.heap_bytes());
        *slot = Some(reading);
        Ok(Progress::Unfinished(next))
    }

    fn finish(&self, Reading { mut keys, mut reservation, .. }: Reading) -> Result<Phase> {
        self.note_expired(&mut keys)?;
        reservation.resize(keys.heap_bytes());
        let snapshot = self.snapshot.clone();
        let keys = ReplayedKeys { keys: keys.finish()?, reservation, last_key: None, snapshot };
        Ok(Phase::until_ready(Backfill::new(self.snapshot.clone(), keys)))
    }

    fn note(&self, record: &Record<'_>, keys: &mut Sorter) -> Result<()> {
        if let Some(key) = self.snapshot.row_key(record)?.filter(|key| self.filter.matches_key(key)) {
            keys.push(&key, &[])?;
        }
        Ok(())
    }

    /// A token does not say which rows had expired, so the subscriber may hold any that the log has not deleted,
    /// or lack one that a clock set back has revived.
    fn note_expired(&self, keys: &mut Sorter) -> Result<()> {
        let horizon = self.snapshot.source().horizon.highest();
        if horizon == NO_HORIZON {
            return Ok(());
        }
        self.snapshot.with_horizon(NO_HORIZON).for_each_timestamp(&self.filter, |key, timestamp| {
            if timestamp <= horizon {
                keys.push(key, &[])?;
            }
            Ok(())
        })
    }
}

impl Reading {
    fn pause(&mut self) -> Next {
        let until = Instant::now() + self.pause;
        self.pause = PAUSE.1.min(2 * self.pause);
        Next::At(until)
    }
}

/// For each touched key, its value now or its removal. What the subscriber held is not known.
struct ReplayedKeys {
    keys: Cursor,
    reservation: Reservation,
    last_key: Option<Vec<u8>>,
    snapshot: Arc<Snapshot>,
}

impl Steps for ReplayedKeys {
    fn step(&mut self, filter: &Filter, emit: &mut dyn FnMut(Change<'_>)) -> Result<Poll<bool>> {
        let Some((key, _)) = self.keys.next_row()? else { return Ok(Poll::Ready(false)) };
        if self.last_key.as_deref() != Some(key) {
            key.clone_into(self.last_key.get_or_insert_default());
            let new = self.snapshot.get(key)?.map(|row| row.value).filter(|value| filter.matches(key, value));
            let kind = if new.is_some() { ChangeKind::Update } else { ChangeKind::Remove };
            emit(Change { kind, key, old: None, new: new.as_deref(), cause: None });
        }
        Ok(Poll::Ready(true))
    }

    fn cost(&self) -> (usize, u64) {
        (self.reservation.bytes(), 0)
    }
}

/// Runs a table's replays as background tasks, since logs may block and a subscriber's poll must not. They run
/// among the scans, so that they neither delay checkpoints nor wait for them.
pub(super) struct Replayers {
    queue: LazyLock<Queue>,
    backlog: Arc<Mutex<ReplayBacklog>>,
}

#[derive(Default)]
struct ReplayBacklog {
    waiting: VecDeque<Replay>,
    /// Each is kept alive here until no replay is left for it.
    running: Slab<Arc<Replayer>>,
}

/// Runs one replay after another.
struct Replayer {
    id: usize,
    task: Task,
    backlog: Arc<Mutex<ReplayBacklog>>,
    current: Mutex<Option<(Replay, Option<Reading>)>>,
}

impl Replayers {
    pub(super) fn new() -> Self {
        Self {
            queue: LazyLock::new(|| Queue::narrow(Pool::scans(), keyfold_runtime::cores())),
            backlog: Arc::default(),
        }
    }

    pub(super) fn start(&self, replay: Replay) {
        let mut backlog = self.backlog.lock();
        backlog.waiting.push_back(replay);
        if backlog.running.len() < MOST_AT_ONCE {
            let replayer = Arc::new_cyclic(|own: &Weak<Replayer>| Replayer {
                id: backlog.running.vacant_key(),
                task: Task::new(&self.queue, own.clone()),
                backlog: Arc::clone(&self.backlog),
                current: Mutex::default(),
            });
            replayer.task.wake();
            backlog.running.insert(replayer);
        }
    }
}

impl keyfold_runtime::Step for Replayer {
    fn step(&self) -> Next {
        let mut current = self.current.lock();
        let (replay, reading) = match &mut *current {
            Some(current) => current,
            None => {
                let mut backlog = self.backlog.lock();
                let Some(replay) = backlog.waiting.pop_front() else {
                    backlog.waiting = VecDeque::new();
                    backlog.running.remove(self.id);
                    return Next::Done;
                };
                current.insert((replay, None))
            }
        };
        let waker = self.task.waker();
        let read = || replay.read_log(reading, &mut Context::from_waker(&waker));
        let phase = match catch_panic("the replay of the log", read) {
            Ok(Progress::Unfinished(next)) => return next,
            Ok(Progress::Finished(phase)) => phase,
            Err(error) => Phase::Failed(error),
        };
        current.take().and_then(|(replay, _)| replay.member.upgrade()).inspect(|member| member.begin(phase));
        Next::Again
    }
}
