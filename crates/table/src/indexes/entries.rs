//! The entries of an index in some ranges, merged from all its parts.

use std::ops::Range;

use keyfold_index::Direction;
use smallvec::SmallVec;

use super::stream::{Advance, Keys, Positions};
use super::walk::{PartWalk, Selection, stored_range};
use crate::Result;

/// Ranges whose entries all start with the same `pinned` bytes. What follows those is the entry's position.
///
/// `zip = 10001` has two, for the number and for the text, and merging them by position gives key order.
pub(super) struct Strand {
    pub(super) pinned: usize,
    pub(super) ranges: Range<usize>,
}

/// Gives them in the order of their positions. No two are of one row, since only one layer's entry is not stale.
pub(super) struct Entries {
    /// Each with its strand's pinned length.
    walks: Vec<(PartWalk, usize)>,
    /// The walks that stand on an entry. The last is the one that was found.
    queue: SmallVec<[usize; 8]>,
    /// Those that must advance before the next entry is known.
    behind: SmallVec<[usize; 8]>,
    is_found: bool,
    /// After `walks`, so that the budget sees its layers gone.
    selection: Selection,
}

impl Entries {
    pub(super) fn new(selection: Selection, strands: &[Strand]) -> Self {
        let mut walks = Vec::new();
        for (depth, part) in selection.snapshot.indexes()[selection.index].parts.iter().enumerate() {
            for Strand { pinned, ranges } in strands {
                if selection.ranges[ranges.clone()]
                    .iter()
                    .any(|range| part.entries.may_have(&stored_range(range)))
                {
                    walks.push((PartWalk::new(depth, ranges.clone()), *pinned));
                }
            }
        }
        Self { behind: (0..walks.len()).collect(), walks, queue: SmallVec::new(), is_found: false, selection }
    }

    #[inline]
    fn position_of(&self, walk: usize) -> &[u8] {
        let (walk, pinned) = &self.walks[walk];
        walk.entry().get(*pinned..).unwrap_or_default()
    }

    fn enqueue(&mut self, walk: usize) {
        let is_forward = self.selection.direction == Direction::Forward;
        let at = self
            .queue
            .partition_point(|&other| (self.position_of(other) > self.position_of(walk)) == is_forward);
        self.queue.insert(at, walk);
    }
}

impl Keys for Entries {
    #[inline]
    fn advance(&mut self) -> Result<Advance> {
        if std::mem::take(&mut self.is_found) {
            // Most reads soon have one walk left, which needs no merging.
            if let [only] = self.queue[..] {
                let step = self.walks[only].0.advance(&self.selection)?;
                if step == Advance::Found {
                    self.is_found = true;
                    return Ok(step);
                }
                self.queue.clear();
                self.behind.extend((step == Advance::Paused).then_some(only));
                return Ok(step);
            }
            self.behind.extend(self.queue.pop());
        }
        while let Some(&walk) = self.behind.last() {
            match self.walks[walk].0.advance(&self.selection)? {
                Advance::Found => self.enqueue(walk),
                Advance::Paused => return Ok(Advance::Paused),
                Advance::Ended => {}
            }
            self.behind.pop();
        }
        self.is_found = !self.queue.is_empty();
        Ok(if self.is_found { Advance::Found } else { Advance::Ended })
    }

    #[inline]
    fn key(&self) -> &[u8] {
        self.queue.last().map_or(&[], |&walk| self.walks[walk].0.row_key())
    }
}

impl Positions for Entries {
    #[inline]
    fn position(&self) -> &[u8] {
        self.queue.last().map_or(&[], |&walk| self.position_of(walk))
    }
}
