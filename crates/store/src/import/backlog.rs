//! The records that a standby has read, and has not yet seen the leader write.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::time::Instant;

use foldhash::quality::RandomState;
use keyfold_log::Batch;
use keyfold_table::{ErrorKind, Result, Row, Subscription, Update, WatchOptions};

use super::Takeover;
use super::standby::{LAG_MS, TICK, exists, now};
use crate::Table;

/// The leader may write a record up to this long before the same record arrives here.
const LEAD_MS: i64 = TICK.as_millis() as i64;
/// How many earlier values of a key are remembered. A leader that writes one of them is only lagging. One that
/// writes any other value has newer data.
const MOST_VALUES: usize = 32;

/// The last record of each key that came during the wait, and that the table may lack.
///
/// It watches the table, because a missing row does not show whether it was written and then deleted. It also looks
/// rows up, because a watch does not report a write of the same bytes.
pub(super) struct StandbyBacklog<'a> {
    table: &'a Table,
    changes: Result<Subscription, ErrorKind>,
    records: HashMap<Vec<u8>, HeldRecord>,
    /// The time and hash of recent writes whose record has not come, the oldest first.
    ahead: HashMap<Vec<u8>, VecDeque<(i64, u64)>>,
    hasher: RandomState,
    takeover: Takeover,
}

struct HeldRecord {
    value: Vec<u8>,
    came: i64,
    /// Hashes of the values that it replaced, from the one that the leader was last seen to write.
    earlier: VecDeque<u64>,
    /// After it came, its row was deleted, or given a value that is neither `value` nor in `earlier`.
    is_overtaken: bool,
}

impl<'a> StandbyBacklog<'a> {
    pub(super) fn new(table: &'a Table) -> Self {
        let (records, ahead, hasher, takeover) = Default::default();
        Self { table, changes: watch(table), records, ahead, hasher, takeover }
    }

    pub(super) fn add(&mut self, batch: &Batch, came: i64) {
        // After any other failure a retry may block for seconds, so it is left to the next tick.
        if matches!(self.changes, Err(ErrorKind::NotFound)) {
            self.watch_anew();
        }
        self.read_changes();
        for write in batch.iter() {
            self.takeover.records += 1;
            let value = write.value.unwrap_or_default();
            let (hash, replaced) = (self.hasher.hash_one(value), self.records.remove(write.key));
            if let Some(writes) = self.ahead.get_mut(write.key)
                && let Some(at) =
                    writes.iter().position(|&(seen, other)| other == hash && came <= seen + LEAD_MS)
            {
                writes.drain(..=at);
                continue;
            }
            let mut earlier = VecDeque::new();
            if let Some(replaced) = replaced {
                earlier = replaced.earlier;
                if replaced.value != value {
                    remember(&mut earlier, self.hasher.hash_one(&replaced.value[..]));
                }
            }
            self.records.insert(
                write.key.to_vec(),
                HeldRecord { value: value.to_vec(), came, earlier, is_overtaken: false },
            );
        }
    }

    /// Drops the records that the leader has had time to write, and has written or overtaken.
    pub(super) fn prune(&mut self) -> Result<()> {
        self.prune_until(self.table, now() - LEAD_MS)
    }

    /// What is left to write to the `fenced` table, now that no other leader can.
    pub(super) fn finish(mut self, fenced: &Table) -> Result<(Batch, Takeover)> {
        self.prune_until(fenced, i64::MAX)?;
        let mut batch = Batch::new();
        self.records.iter().for_each(|(key, held)| _ = batch.put(key, &held.value));
        Ok((batch, Takeover { kept: self.records.len() as u64, ..self.takeover }))
    }

    fn prune_until(&mut self, table: &Table, until: i64) -> Result<()> {
        if !exists(table)? {
            return Ok(());
        }
        self.read_changes();
        if self.changes.is_err() {
            self.watch_anew();
        }
        self.ahead.retain(|_, writes| writes.back().is_some_and(|&(seen, _)| seen > until));
        let due = self.records.iter().filter(|(_, held)| held.came <= until);
        let keys: Vec<_> = due.map(|(key, _)| key.clone()).collect();
        for key in keys {
            let Some(held) = self.records.get_mut(&key) else { continue };
            let mut is_written = false;
            if let Some(Row { value, timestamp, .. }) = table.get_row(&key)? {
                // Writing the same bytes again renews a row that would expire, so an old copy does not count.
                is_written = value == held.value && timestamp >= held.came - LEAD_MS;
                held.is_overtaken = value != held.value
                    && timestamp >= held.came
                    && !held.earlier.contains(&self.hasher.hash_one(&value[..]));
            }
            if is_written || (held.is_overtaken && held.came + LAG_MS <= until) {
                self.takeover.overtaken += u64::from(held.is_overtaken);
                self.records.remove(&key);
            }
        }
        Ok(())
    }

    /// Starts a watch, and searches the log for rows that were deleted while no watch ran.
    fn watch_anew(&mut self) {
        self.changes = watch(self.table);
        let start = Instant::now();
        // Each history is a search of the log, and the pipe fills meanwhile.
        for (key, held) in
            self.records.iter_mut().take_while(|_| self.changes.is_ok() && start.elapsed() < TICK)
        {
            if matches!(self.table.get_row(key), Ok(None))
                && let Ok(history) = self.table.history(key)
            {
                held.is_overtaken |=
                    history.iter().any(|write| write.value.is_none() && write.timestamp >= held.came);
            }
        }
    }

    fn read_changes(&mut self) {
        let start = Instant::now();
        while start.elapsed() < TICK
            && let Ok(changes) = &mut self.changes
        {
            match changes.try_recv_update() {
                Ok(None) => return,
                Ok(Some(Update::Changes(changes))) => {
                    // An expiry is not a newer write, so it does not overtake a record.
                    let (writes, seen) = (changes.iter().filter(|change| change.cause.is_none()), now());
                    writes.for_each(|change| self.see(change.key, change.new, seen));
                }
                Ok(Some(Update::Ready(_) | Update::Commit(_))) => {}
                Ok(Some(Update::Reset)) | Err(_) => self.changes = Err(ErrorKind::Unavailable),
            }
        }
    }

    fn see(&mut self, key: &[u8], value: Option<&[u8]>, seen: i64) {
        let hash = value.map(|value| self.hasher.hash_one(value));
        if let Some(held) = self.records.get_mut(key) {
            let at = held.earlier.iter().position(|&earlier| Some(earlier) == hash);
            held.is_overtaken = at.is_none();
            if let Some(at) = at {
                return drop(held.earlier.drain(..at));
            } else if value == Some(&held.value) {
                return drop(self.records.remove(key));
            }
        }
        if let Some(hash) = hash {
            remember(self.ahead.entry(key.to_vec()).or_default(), (seen, hash));
        }
    }
}

fn watch(table: &Table) -> Result<Subscription, ErrorKind> {
    table.watch(WatchOptions::default().changes_only()).map_err(|error| error.kind())
}

fn remember<T>(values: &mut VecDeque<T>, value: T) {
    if values.len() == MOST_VALUES {
        values.pop_front();
    }
    values.push_back(value);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    /// Plays steps on one key: `<v` is a record that comes, `>v` a write to the table, and `-` a delete. Gives what
    /// the standby then writes.
    fn takeover(has_table: bool, steps: &str) -> Option<String> {
        let table = Store::in_memory().table("t").unwrap();
        if has_table {
            table.write(&Batch::new()).unwrap();
        }
        // All records come at the start, so that no step depends on how long the others take.
        let (mut backlog, came) = (StandbyBacklog::new(&table), now());
        for step in steps.split(' ') {
            match step.split_at(1) {
                ("<", value) => backlog.add(Batch::new().put("k", value), came),
                (">", value) => drop(table.put("k", value).unwrap()),
                _ => drop(table.delete("k").unwrap()),
            }
        }
        let (batch, _) = backlog.finish(&table).unwrap();
        batch.iter().next().map(|write| String::from_utf8_lossy(write.value.unwrap()).into())
    }

    #[test]
    fn a_row_that_was_written_and_deleted_stays_deleted() {
        for steps in ["<a >a -", ">a <a -", ">a - <a", "<a >a <a >a -", "<a >a >claimed -"] {
            assert_eq!(takeover(true, steps), None, "{steps}");
        }
        assert_eq!(takeover(false, "<a >a -"), None);
    }

    #[test]
    fn a_later_write_stands_though_the_feed_once_had_its_value() {
        assert_eq!(takeover(true, "<on <off <on >on >off >on >off"), None);
    }

    #[test]
    fn what_the_leader_did_not_get_to_is_written() {
        for steps in ["<on <off <on >on >off", "<on >on - <on", "<off >off - <on", "<on"] {
            assert_eq!(takeover(true, steps).as_deref(), Some("on"), "{steps}");
        }
    }

    #[test]
    fn nothing_is_held_of_a_queue_that_is_being_drained() {
        let table = Store::in_memory().table("t").unwrap();
        table.write(&Batch::new()).unwrap();
        let mut backlog = StandbyBacklog::new(&table);
        backlog.add(Batch::new().put("job", "1"), now());
        table.put("job", "1").unwrap();
        table.delete("job").unwrap();
        backlog.prune().unwrap();
        assert!(backlog.records.is_empty() && backlog.ahead.is_empty());
    }
}
