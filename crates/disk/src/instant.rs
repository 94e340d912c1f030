//! Finding where every log of a store ended at one instant.
//!
//! If two readings of all the marks agree, they all held at the instant between. In a store too busy for that,
//! the tables that are seen to move are paused. One that is inside a long transaction does not move, so it is
//! never waited for.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use keyfold_runtime::{Wait, check_cancelled};

use crate::folder::{self, Folder, NEXT_WRITER_NOTE};
use crate::header;
use crate::locks::{self, Held, Mode};
use crate::mark::Mark;
use crate::recovery;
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
    let read = |folder, known| {
        check_cancelled()?;
        recovery::committed(folder, known)
    };
    let mut known: Vec<_> = folders.iter().map(|folder| read(folder, None)).collect::<Result<_>>()?;
    let mut pauses = BTreeMap::new();
    let (mut readings, mut paused_at) = (0, None);
    while readings < UNPAUSED_READINGS + PAUSED_READINGS
        || paused_at.is_some_and(|since: Instant| since.elapsed() < MAX_PAUSE)
    {
        if !root.table_names()?.iter().eq(folders.iter().map(|folder| &folder.identity.name)) {
            return Ok(None);
        }
        readings += 1;
        let mut moved = Vec::new();
        for (index, (folder, known)) in folders.iter().zip(&mut known).enumerate() {
            let before = std::mem::replace(known, read(folder, Some(*known))?);
            if before.mark != known.mark {
                moved.push(index);
            }
        }
        if moved.is_empty() {
            return Ok(Some(known.iter().map(|known| known.mark).collect()));
        }
        if readings <= UNPAUSED_READINGS {
            continue;
        }
        if paused_at.is_none() && folders.len() > max_paused {
            // A writer that goes from table to table may not come back for long, so it is also stopped on its way.
            moved.splice(..0, (0..folders.len()).step_by(2 * folders.len() / max_paused.max(1) + 1));
        }
        paused_at.get_or_insert_with(Instant::now);
        for index in moved {
            if pauses.len() < max_paused && !pauses.contains_key(&index) {
                pauses.extend(try_to_pause(folders[index])?.map(|pause| (index, pause)));
            }
        }
    }
    drop(pauses);
    let (resumed_at, mut wait) = (Instant::now(), Wait::new(|| "a lull in the store's writes".into()));
    while resumed_at.elapsed() < MAX_PAUSE {
        thread::sleep(wait.slice()?);
    }
    Ok(None)
}

/// Takes the place of the next writer in line. The write under way ends, and no other starts.
fn try_to_pause(folder: &Folder) -> Result<Option<Held>> {
    let dir = Held(header::open(&folder.dir).map_err(|error| folder.explain(error))?);
    if !locks::try_lock(&dir.0, &folder.dir, Mode::Exclusive)? {
        return Ok(None);
    }
    folder::note_process(&folder.dir, NEXT_WRITER_NOTE);
    Ok(Some(dir))
}
