//! Finding where every log of a store ended at one instant.
//!
//! If two readings of all the marks agree, they all held at the instant between. In a store too busy for that,
//! the tables that are seen to move are paused. One that is inside a long transaction does not move, so it is
//! never waited for.

use std::thread;
use std::time::{Duration, Instant};

use keyfold_log::Result;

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

/// The mark of each of `folders`, or `None` if the store has another table by now or writers could not be paused.
/// They are in the order of their names, and the caller keeps them from being dropped or compacted.
pub(crate) fn try_to_find(root: &Root, folders: &[&Folder]) -> Result<Option<Vec<Mark>>> {
    let read = |folder: &&Folder| recovery::committed(folder, None);
    let mut known: Vec<_> = folders.iter().map(read).collect::<Result<_>>()?;
    let mut pauses: Vec<Option<Held>> = folders.iter().map(|_| None).collect();
    let (mut readings, mut paused_at) = (0, None);
    while paused_at.is_none_or(|since: Instant| since.elapsed() < MAX_PAUSE) {
        if !root.table_names()?.iter().eq(folders.iter().map(|folder| &folder.identity.name)) {
            return Ok(None);
        }
        readings += 1;
        let mut is_still = true;
        for ((folder, known), paused) in folders.iter().zip(&mut known).zip(&mut pauses) {
            let before = std::mem::replace(known, recovery::committed(folder, Some(*known))?);
            if before.mark != known.mark {
                is_still = false;
                if readings > UNPAUSED_READINGS && paused.is_none() {
                    paused_at.get_or_insert_with(Instant::now);
                    *paused = try_to_pause(folder)?;
                }
            }
        }
        if is_still {
            return Ok(Some(known.iter().map(|known| known.mark).collect()));
        }
    }
    drop(pauses);
    thread::sleep(MAX_PAUSE);
    Ok(None)
}

/// Takes the place of the next writer in line. The write under way ends, and no other starts.
fn try_to_pause(folder: &Folder) -> Result<Option<Held>> {
    let dir = Held(header::open(&folder.dir)?);
    if !locks::try_lock(&dir.0, &folder.dir, Mode::Exclusive)? {
        return Ok(None);
    }
    folder::note_process(&folder.dir, NEXT_WRITER_NOTE);
    Ok(Some(dir))
}
