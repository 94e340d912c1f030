//! Walks a range of a state.

use keyfold_index::{Cursor, Direction, KeyRange, MapCursor, Row, SpillingMap};
use keyfold_table::Result;

use super::{HEAD, split_tail};

pub(crate) struct StateCursor {
    stored: StoredEntries,
    direction: Direction,
    /// The range that was asked for, if a bound of it is too long to have been given to `stored`.
    long_range: Option<KeyRange>,
    entry: Row,
    /// Entries whose long keys share a head, with the next one last.
    gathered: Vec<Row>,
    /// The stored entry that came after those.
    peeked: Option<Row>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "most are short-lived, and a box would cost each an allocation"
)]
enum StoredEntries {
    Memtable(MapCursor),
    Layers(Cursor),
}

impl StateCursor {
    #[inline]
    pub(super) fn new(map: &SpillingMap, range: &KeyRange, direction: Direction) -> Self {
        let is_long = range.start().len().max(range.end().map_or(0, <[u8]>::len)) > HEAD;
        let by_heads = is_long.then(|| {
            let last = range.end().map(|end| match end.len() > HEAD {
                true => KeyRange::prefix(&end[..HEAD]),
                false => KeyRange::new([], Some(end)),
            });
            KeyRange::new(
                &range.start()[..range.start().len().min(HEAD)],
                last.as_ref().and_then(KeyRange::end),
            )
        });
        let stored_range = by_heads.as_ref().unwrap_or(range);
        let stored = match map.in_memory() {
            Some(memtable) => StoredEntries::Memtable(memtable.cursor(stored_range, direction)),
            None => StoredEntries::Layers(map.cursor(stored_range, direction)),
        };
        let (entry, gathered, peeked) = Default::default();
        Self { stored, direction, long_range: is_long.then(|| range.clone()), entry, gathered, peeked }
    }

    /// Moves to the next entry, and says whether there is one.
    #[inline]
    pub(crate) fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(entry) = self.gathered.pop() {
                self.entry = entry;
            } else if !self.read_stored()? {
                return Ok(false);
            } else if self.key().len() > HEAD {
                self.gather()?;
                continue;
            }
            if self.long_range.as_ref().is_none_or(|range| range.contains(self.key())) {
                return Ok(true);
            }
        }
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        &self.entry.0
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        &self.entry.1
    }

    pub(super) fn into_entry(self) -> Row {
        self.entry
    }

    #[inline]
    fn read_stored(&mut self) -> Result<bool> {
        if let Some(entry) = self.peeked.take() {
            self.entry = entry;
            return Ok(true);
        }
        let next = match &mut self.stored {
            StoredEntries::Memtable(cursor) => cursor.next_row(),
            StoredEntries::Layers(cursor) => cursor.next_row()?,
        };
        let Some((key, value)) = next else { return Ok(false) };
        key.clone_into(&mut self.entry.0);
        value.clone_into(&mut self.entry.1);
        Ok(true)
    }

    /// Reads all the long keys that have the head of this one, which are stored in the order of their hashes.
    #[cold]
    fn gather(&mut self) -> Result<()> {
        let head = self.key()[..HEAD].to_vec();
        loop {
            let (tail, value) = split_tail(&self.entry.1)?;
            self.gathered.push(([&head, tail].concat(), value.into()));
            if !self.read_stored()? {
                break;
            } else if self.key().len() <= HEAD || !self.key().starts_with(&head) {
                self.peeked = Some(std::mem::take(&mut self.entry));
                break;
            }
        }
        self.gathered.sort_unstable();
        if self.direction == Direction::Forward {
            self.gathered.reverse();
        }
        Ok(())
    }
}
