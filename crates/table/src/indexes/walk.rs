//! Walks one layer's part of an index, and gives the entries that are not stale.

use std::borrow::Cow;
use std::ops::Range;

use keyfold_index::{Cursor, Direction, KeyRange};
use keyfold_runtime::check_cancelled;
use keyfold_wire::{Reader, varint};

use super::key::{self, WHOLE_LEN};
use super::layers::has_key_above;
use super::sort::{Sort, Sorted};
use super::stale::{MOST_RANGES, StaleRange};
use super::stream::{Advance, ITEMS_BETWEEN_PAUSES};
use super::{IndexPart, ReadyIndex};
use crate::{Error, Result, Snapshot, entry};

/// After so many stale entries in a row, a walk asks whether they are known to go on.
const STALE_BEFORE_ASKING: u64 = 4;
/// It asks again after each so many, and fewer are not worth remembering.
const STALE_WORTH_A_NOTE: u64 = 32;

/// What the walks of one read share.
pub(super) struct Selection {
    /// Which of the snapshot's indexes.
    pub(super) index: usize,
    /// Rising ranges of entries.
    pub(super) ranges: Vec<KeyRange>,
    /// The keys of the rows that are wanted, unless `ranges` hold no others.
    pub(super) keys: Option<KeyRange>,
    pub(super) direction: Direction,
    pub(super) snapshot: Snapshot,
}

impl Selection {
    fn index(&self) -> &ReadyIndex {
        &self.snapshot.indexes()[self.index]
    }

    fn damage(&self) -> impl Fn(keyfold_index::Error) -> Error {
        |cause| self.snapshot.damage(cause)
    }

    fn wants(&self, row_key: &[u8]) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.contains(row_key))
    }
}

pub(super) struct PartWalk {
    /// How many layers are newer.
    depth: usize,
    /// Those of the selection's ranges that are still to walk, and the one that `cursor` is in.
    ahead: Range<usize>,
    range: usize,
    cursor: Option<Cursor>,
    /// Whether `cursor` stands on an entry that has not been looked at.
    is_cursor_ahead: bool,
    /// The whole forms of some cut entries, each after the length of its row's key. They come before `cursor`.
    uncut: Option<Box<Sorted>>,
    /// Where the entry that was found starts in the payload of `uncut`.
    uncut_start: usize,
    key_len: usize,
    streak: Option<Box<Streak>>,
    passed: u32,
}

/// The stale entries since the last that was not.
struct Streak {
    first: Vec<u8>,
    last: Vec<u8>,
    walked: u64,
    jumps: usize,
    jumped_entries: u64,
}

impl PartWalk {
    pub(super) fn new(depth: usize, ranges: Range<usize>) -> Self {
        Self {
            depth,
            ahead: ranges,
            range: 0,
            cursor: None,
            is_cursor_ahead: false,
            uncut: None,
            uncut_start: 0,
            key_len: 0,
            streak: None,
            passed: 0,
        }
    }

    /// The entry that was last found, whole.
    #[inline]
    pub(super) fn entry(&self) -> &[u8] {
        match (&self.uncut, &self.cursor) {
            (Some(uncut), _) => &uncut.payload()[self.uncut_start..],
            (None, cursor) => cursor.as_ref().map_or(&[], Cursor::key),
        }
    }

    #[inline]
    pub(super) fn row_key(&self) -> &[u8] {
        let entry = self.entry();
        &entry[entry.len() - self.key_len..]
    }

    #[inline]
    pub(super) fn advance(&mut self, selection: &Selection) -> Result<Advance> {
        loop {
            if self.uncut.is_some() && self.advance_uncut()? {
                return Ok(Advance::Found);
            }
            if !self.advance_cursor(selection)? {
                return Ok(Advance::Ended);
            }
            let (entry, value) =
                self.cursor.as_ref().map_or((&[][..], None), |cursor| (cursor.key(), cursor.value()));
            let row_key =
                value.and_then(|value| key::row_key(entry, value)).ok_or_else(|| malformed(selection))?;
            let range = &selection.ranges[self.range];
            if self.is_stale(row_key, selection)? {
                self.pass_stale(selection);
            } else if entry.len() > WHOLE_LEN {
                self.end_streak(selection);
                self.uncut = Some(self.sort_cut_entries(selection)?.into());
            } else {
                let is_wanted = selection.wants(row_key) && (!is_long(range) || range.contains(entry));
                self.key_len = row_key.len();
                self.end_streak(selection);
                if is_wanted {
                    return Ok(Advance::Found);
                }
            }
            self.passed = self.passed.wrapping_add(1);
            if self.passed.is_multiple_of(ITEMS_BETWEEN_PAUSES) {
                return Ok(Advance::Paused);
            }
        }
    }

    fn part<'a>(&self, selection: &'a Selection) -> &'a IndexPart {
        &selection.index().parts[self.depth]
    }

    #[inline]
    fn is_stale(&self, row_key: &[u8], selection: &Selection) -> Result<bool> {
        Ok(self.depth > 0
            && has_key_above(selection.snapshot.layers(), self.depth, row_key).map_err(selection.damage())?)
    }

    /// Moves to the next stored entry of any range, and says whether there is one.
    #[inline(always)]
    fn advance_cursor(&mut self, selection: &Selection) -> Result<bool> {
        loop {
            if let Some(cursor) = &mut self.cursor
                && (std::mem::take(&mut self.is_cursor_ahead)
                    || cursor.advance().map_err(selection.damage())?)
            {
                return Ok(true);
            }
            if !self.open_next_range(selection) {
                return Ok(false);
            }
        }
    }

    #[inline(never)]
    fn open_next_range(&mut self, selection: &Selection) -> bool {
        self.end_streak(selection);
        let next = if selection.direction == Direction::Forward {
            self.ahead.next()
        } else {
            self.ahead.next_back()
        };
        let Some(next) = next else { return false };
        let (entries, range) = (&self.part(selection).entries, stored_range(&selection.ranges[next]));
        self.range = next;
        self.cursor = entries.may_have(&range).then(|| entries.cursor(&range, selection.direction));
        true
    }

    /// Notes the cursor's entry as stale, and jumps over those after it if they are known to be.
    #[inline(never)]
    fn pass_stale(&mut self, selection: &Selection) {
        let (part, entry) = (self.part(selection), self.cursor.as_ref().map_or(&[][..], Cursor::key));
        let streak = self.streak.get_or_insert_with(|| {
            Box::new(Streak { first: entry.into(), last: Vec::new(), walked: 0, jumps: 0, jumped_entries: 0 })
        });
        entry.clone_into(&mut streak.last);
        streak.walked += 1;
        // The count of jumps ends a walk of a run that is out of order.
        if streak.walked % STALE_WORTH_A_NOTE == STALE_BEFORE_ASKING
            && streak.jumps < MOST_RANGES
            && let Some(known) = part.stale.around(entry, selection.snapshot.sequence(), selection.direction)
        {
            let (last, rest) = match selection.direction {
                Direction::Forward => (&known.high, KeyRange::new([&known.high[..], &[0]].concat(), None)),
                Direction::Reverse => (&known.low, KeyRange::new([], Some(&known.low))),
            };
            streak.last.clone_from(last);
            streak.jumps += 1;
            streak.jumped_entries += known.entries;
            let rest = rest.intersect(&stored_range(&selection.ranges[self.range]));
            self.cursor = Some(part.entries.cursor(&rest, selection.direction));
        }
    }

    #[inline(always)]
    fn end_streak(&mut self, selection: &Selection) {
        if self.streak.is_some() {
            self.note_streak(selection);
        }
    }

    fn note_streak(&mut self, selection: &Selection) {
        if let Some(streak) = self.streak.take().filter(|streak| streak.walked >= STALE_WORTH_A_NOTE) {
            let Streak { first, last, walked, jumped_entries, .. } = *streak;
            let (low, high) = if first <= last { (first, last) } else { (last, first) };
            let (entries, since) = (walked.saturating_add(jumped_entries), selection.snapshot.sequence());
            self.part(selection).stale.add(StaleRange { low, high, entries, since });
        }
    }

    /// Passes the cursor's entry and the cut ones that start as it does, and sorts their whole forms.
    #[cold]
    fn sort_cut_entries(&mut self, selection: &Selection) -> Result<Sorted> {
        let mut sort = Sort::new(selection.snapshot.budget(), selection.direction, None);
        let Some(mut cursor) = self.cursor.take() else { return sort.finish() };
        let (start, mut payload) = (cursor.key()[..WHOLE_LEN].to_vec(), Vec::new());
        loop {
            check_cancelled()?;
            let row_key = cursor.value().unwrap_or_default();
            if selection.wants(row_key)
                && !self.is_stale(row_key, selection)?
                && let Some(row) = selection.snapshot.entry(row_key)?.as_deref().and_then(entry::row)
            {
                payload.clear();
                varint::put(&mut payload, row_key.len() as u64);
                let entry_start = payload.len();
                key::put_values(&mut payload, selection.index().definition.extractor(), row.value);
                payload.extend_from_slice(row_key);
                if selection.ranges[self.range].contains(&payload[entry_start..]) {
                    sort.push(&payload[entry_start..], &payload)?;
                }
            }
            self.is_cursor_ahead = cursor.advance().map_err(selection.damage())?;
            if !self.is_cursor_ahead || cursor.key().len() <= WHOLE_LEN || !cursor.key().starts_with(&start) {
                self.cursor = Some(cursor);
                return sort.finish();
            }
        }
    }

    #[cold]
    fn advance_uncut(&mut self) -> Result<bool> {
        if let Some(uncut) = &mut self.uncut
            && uncut.advance()?
        {
            let mut reader = Reader::new(uncut.payload());
            self.key_len = reader.varint_as()?;
            self.uncut_start = uncut.payload().len() - reader.rest().len();
            return Ok(true);
        }
        self.uncut = None;
        Ok(false)
    }
}

#[cold]
fn malformed(selection: &Selection) -> Error {
    selection.snapshot.damage(format!("an entry of the index {} is malformed", selection.index().definition))
}

#[inline]
fn is_long(range: &KeyRange) -> bool {
    range.start().len().max(range.end().map_or(0, <[u8]>::len)) > WHOLE_LEN
}

/// Where the entries of `range` are stored. A long bound moves outward, past the cut entries that start as it does.
#[inline]
pub(super) fn stored_range(range: &KeyRange) -> Cow<'_, KeyRange> {
    if !is_long(range) {
        return Cow::Borrowed(range);
    }
    let start = &range.start()[..range.start().len().min(WHOLE_LEN)];
    Cow::Owned(match range.end() {
        Some(end) if end.len() > WHOLE_LEN => KeyRange::new(start, KeyRange::prefix(&end[..WHOLE_LEN]).end()),
        end => KeyRange::new(start, end),
    })
}
