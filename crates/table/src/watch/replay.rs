//! Resuming from a token: the log says which keys were touched since, and a snapshot what became of them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use keyfold_index::{Cursor, Sorter};
use keyfold_log::{Position, Record, Step};
use keyfold_rows::Filter;
use parking_lot::Mutex;

use super::backfill::{Backfill, Steps};
use super::member::{Member, Phase};
use super::{Change, ChangeKind};
use crate::snapshot::NO_HORIZON;
use crate::{ErrorKind, Result, Snapshot, catch_panic, table_log};

/// A crowd that reconnects at once takes turns, so that it neither swamps the log nor fills memory.
const MOST_THREADS: usize = 4;
/// ReplayedKeys keys past the subscriber's queue limit, kept within these bounds, are sorted on disk.
const SORT_MEMORY: (usize, usize) = (256 << 10, 16 << 20);
/// How long to wait for a log, or a fold, that has nothing new yet.
const PAUSE: Duration = Duration::from_millis(2);
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);

/// Gives the table as it is now, and calls its argument before anything more is published.
type Latest = Box<dyn Fn(&dyn Fn()) -> Result<Arc<Snapshot>> + Send>;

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

impl Replay {
    fn run(mut self) {
        if self.member.strong_count() > 0 {
            let phase =
                catch_panic("the replay of the log", || self.read_log()).unwrap_or_else(Phase::Failed);
            self.member.upgrade().inspect(|member| member.begin(phase));
        }
    }

    /// Reads to a commit at or past the snapshot. A key that is touched only after the snapshot is mentioned
    /// too, since its record may have replaced, in compaction, one that came before.
    fn read_log(&mut self) -> Result<Phase> {
        let mut follower = self.snapshot.source().follow(Some(&self.from))?;
        let mut keys = Sorter::new(self.memory.clamp(SORT_MEMORY.0, SORT_MEMORY.1), std::env::temp_dir());
        let mut is_at_commit = false;
        while let Some(member) = self.member.upgrade() {
            if is_at_commit && !self.snapshot.position().covers(&self.from) {
                // The log knows the token, and the fold has yet to get there.
                thread::sleep(PAUSE);
                self.snapshot = (self.latest)(&|| member.queue.reopen())?;
                continue;
            }
            if is_at_commit && follower.position().covers(self.snapshot.position()) {
                self.note_expired(&mut keys)?;
                let touched =
                    ReplayedKeys { keys: keys.finish()?, last_key: None, snapshot: self.snapshot.clone() };
                return Ok(Phase::until_ready(Backfill::new(self.snapshot.clone(), touched)));
            }
            match table_log::poll(&mut *follower, |record| self.note(&record, &mut keys)) {
                Ok(Step::More) => is_at_commit = false,
                Ok(Step::Commit | Step::CaughtUp) => is_at_commit = true,
                Ok(Step::Idle) => self.pause(PAUSE)?,
                Ok(Step::Reset(_)) => break,
                Err(error) if error.kind() == ErrorKind::Unavailable => self.pause(OUTAGE_PAUSE)?,
                Err(error) => return Err(error),
            }
        }
        Ok(Phase::Lost)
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
        let horizon = self.snapshot.source().highest_horizon();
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

    /// Fails if the table has ended meanwhile.
    fn pause(&self, length: Duration) -> Result<()> {
        thread::sleep(length);
        (self.latest)(&|| ()).map(drop)
    }
}

/// For each touched key, its value now or its removal. What the subscriber held is not known.
struct ReplayedKeys {
    keys: Cursor,
    last_key: Option<Vec<u8>>,
    snapshot: Arc<Snapshot>,
}

impl Steps for ReplayedKeys {
    fn step(&mut self, filter: &Filter, emit: &mut dyn FnMut(Change<'_>)) -> Result<bool> {
        let Some((key, _)) = self.keys.next_row()? else { return Ok(false) };
        if self.last_key.as_deref() != Some(key) {
            key.clone_into(self.last_key.get_or_insert_default());
            let new = self.snapshot.get(key)?.map(|row| row.value).filter(|value| filter.matches(key, value));
            let kind = if new.is_some() { ChangeKind::Update } else { ChangeKind::Remove };
            emit(Change { kind, key, old: None, new, cause: None });
        }
        Ok(true)
    }
}

/// Threads that exist while there are replays to run. Logs may block, and a subscriber's poll must not.
#[derive(Default)]
pub(super) struct Replayers(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    replays: VecDeque<Replay>,
    threads: usize,
}

impl Replayers {
    pub(super) fn start(&self, replay: Replay) -> Result<()> {
        let mut waiting = self.0.lock();
        if waiting.threads < MOST_THREADS {
            let shared = self.0.clone();
            let next = move || {
                let mut waiting = shared.lock();
                let replay = waiting.replays.pop_front();
                waiting.threads -= usize::from(replay.is_none());
                replay
            };
            let work = move || std::iter::from_fn(next).for_each(Replay::run);
            thread::Builder::new().name("keyfold-resume".into()).spawn(work)?;
            waiting.threads += 1;
        }
        waiting.replays.push_back(replay);
        Ok(())
    }
}
