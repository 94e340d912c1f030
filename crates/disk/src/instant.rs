//! Finding where several logs ended at one instant.
//!
//! If two readings of all the marks agree, they all held at the instant between. In a store too busy for that,
//! the tables that are seen to move are paused. One that is inside a long transaction does not move, so it is
//! never waited for.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use keyfold_runtime::{Wait, blocking, check_cancelled};

use crate::folder::{self, Folder, NEXT_WRITER_NOTE};
use crate::header;
use crate::locks::{self, Claim};
use crate::mark::Mark;
use crate::recovery::{self, Committed, Verdict};
use crate::root::Root;

/// How many readings are compared before any writer is paused.
const UNPAUSED_READINGS: usize = 4;
/// How long writers may be paused in one attempt, and how long they then run before the next.
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A pause may last for this many readings even if they take longer, as they do among thousands of tables.
const PAUSED_READINGS: usize = 6;

/// The mark of each of `folders`, which are in the order of their names. It is `None` if a table has been made or
/// dropped by now, or if writers could not be paused. At most `max_paused` tables are paused, since each takes
/// a descriptor.
pub(crate) fn try_to_find(root: &Root, folders: &[&Folder], max_paused: usize) -> Result<Option<Vec<Mark>>> {
    match compare_readings(root, folders, max_paused) {
        Err(Error::Dropped { .. }) => Ok(None),
        outcome => outcome,
    }
}

fn compare_readings(root: &Root, folders: &[&Folder], max_paused: usize) -> Result<Option<Vec<Mark>>> {
    let mut readings = Readings::start(folders, &[], max_paused)?;
    while readings.count < UNPAUSED_READINGS + PAUSED_READINGS
        || readings.paused_at.is_some_and(|since| since.elapsed() < MAX_PAUSE)
    {
        if !root.table_names()?.iter().eq(folders.iter().map(|folder| &folder.identity.name)) {
            return Ok(None);
        }
        if readings.agree_with_next()? {
            return Ok(Some(readings.last.iter().map(|known| known.mark).collect()));
        }
    }
    drop(readings);
    let (resumed_at, mut wait) = (Instant::now(), Wait::new(|| "a lull in the store's writes".into()));
    while resumed_at.elapsed() < MAX_PAUSE {
        thread::sleep(wait.slice()?);
    }
    Ok(None)
}

/// Readings of where some logs end. Dropping it lets the writers that it has paused go on.
pub(crate) struct Readings<'a> {
    folders: &'a [&'a Folder],
    last: Vec<Committed>,
    count: usize,
    max_paused: usize,
    pauses: BTreeMap<usize, Claim>,
    paused_at: Option<Instant>,
}

impl<'a> Readings<'a> {
    /// Takes the first reading. `known` is an earlier one, or empty.
    fn start(folders: &'a [&'a Folder], known: &[Committed], max_paused: usize) -> Result<Self> {
        let last = read(folders, known)?;
        Ok(Self { folders, last, count: 0, max_paused, pauses: BTreeMap::new(), paused_at: None })
    }

    /// Takes readings until one is of one instant. If each log still ends where it has been seen to end, in `known` or
    /// otherwise, they all did so when this call began, and the first reading is enough.
    pub(crate) fn at_one_instant(folders: &'a [&'a Folder], known: &[Committed]) -> Result<Vec<Committed>> {
        let announced = Vec::from_iter(folders.iter().map(|folder| folder.announced_end()));
        let mut readings = Self::start(folders, known, usize::MAX)?;
        let has_stayed = |(index, now): (usize, &Committed)| {
            let end = now.mark.end.offset;
            end == announced[index] || known.get(index).is_some_and(|known| known.mark.end.offset == end)
        };
        if !readings.last.iter().enumerate().all(has_stayed) || readings.splits_a_transaction() {
            while !readings.agree_with_next()? {}
        }
        Ok(readings.last)
    }

    /// Takes another reading, and returns true if it is of one instant.
    fn agree_with_next(&mut self) -> Result<bool> {
        let next = read(self.folders, &self.last)?;
        let before = std::mem::replace(&mut self.last, next);
        self.count += 1;
        let has_moved = |&index: &usize| before[index].mark.end.offset != self.last[index].mark.end.offset;
        let moved: Vec<_> = (0..before.len()).filter(has_moved).collect();
        let is_split = self.splits_a_transaction();
        if moved.is_empty() && !is_split {
            return Ok(true);
        }
        if self.count > UNPAUSED_READINGS {
            self.paused_at.get_or_insert_with(Instant::now);
            if is_split {
                // The dying writer may have been stopped, and pausing the others would not hurry it.
                self.pauses.clear();
                blocking(|| thread::sleep(Duration::from_millis(1)));
            } else {
                self.pause(moved)?;
                thread::yield_now();
            }
        }
        Ok(false)
    }

    fn splits_a_transaction(&self) -> bool {
        let verdicts: Vec<_> = self.last.iter().filter_map(|known| known.unsealed).collect();
        verdicts.iter().any(|&verdict| verdicts.contains(&Verdict { counts: !verdict.counts, ..verdict }))
    }

    /// Gets in line as the next writer of each log that has `moved`. The write under way ends, and no other starts.
    fn pause(&mut self, mut moved: Vec<usize>) -> Result<()> {
        let (count, max_paused) = (self.folders.len(), self.max_paused);
        if self.pauses.is_empty() && count > max_paused {
            // A writer that goes from table to table may not come back for long, so it is also stopped on its way.
            moved.splice(..0, (0..count).step_by(2 * count / max_paused.max(1) + 1));
        }
        for index in moved {
            if self.pauses.len() < max_paused && !self.pauses.contains_key(&index) {
                let folder = self.folders[index];
                let dir = header::open(&folder.dir).map_err(|error| folder.explain(error))?;
                self.pauses.insert(index, locks::claim(dir, &folder.dir)?);
                folder::note_process(&folder.dir, NEXT_WRITER_NOTE);
            }
        }
        Ok(())
    }
}

fn read(folders: &[&Folder], known: &[Committed]) -> Result<Vec<Committed>> {
    let read = |(index, folder): (usize, &&Folder)| {
        check_cancelled()?;
        recovery::committed(folder, known.get(index).copied())
    };
    folders.iter().enumerate().map(read).collect()
}
