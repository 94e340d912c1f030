//! Passes a run's keys in order, and rebuilds an entry only when it is asked for.

use std::ops::Range;
use std::sync::Arc;

use keyfold_index::{Direction, KeyRange, Result};
use keyfold_rows::Filter;

use crate::keys::KeyGroup;
use crate::row_block::OwnedBlock;
use crate::run::Stored;
use crate::{BLOCK_ROWS, ColumnRun, Form, Selector};

/// A filter is first tried on this many rows, and then on twice as many each time, so a short scan does little more
/// than it needs.
const FIRST_WINDOW: usize = 32;

/// What a cursor knows of an entry before it is rebuilt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is a removal marker, or does not match the filter.
    Fails,
    /// It matches the filter.
    Passes,
    /// The caller must test it.
    Unknown,
}

/// A place among the entries of a [`ColumnRun`].
#[derive(Debug)]
pub struct ColumnCursor {
    run: ColumnRun,
    range: KeyRange,
    direction: Direction,
    /// The blocks, the rows of the block and the rows of the window that are still to come.
    blocks: Range<usize>,
    rows: Range<usize>,
    window: Range<usize>,
    block: Option<Arc<OwnedBlock>>,
    row: usize,
    keys: KeyGroup,
    rebuilt: Vec<u8>,
    judge: Option<Box<Judge>>,
    reads_once: bool,
}

/// Tries a filter on the columns of a window of rows.
#[derive(Debug)]
struct Judge {
    selector: Selector,
    /// Whether rows that fail may go unmentioned.
    skips: bool,
    window_len: usize,
    first_row: usize,
    verdicts: Vec<Verdict>,
    selected: Vec<usize>,
}

fn next_of(range: &mut Range<usize>, direction: Direction) -> Option<usize> {
    if direction == Direction::Forward { range.next() } else { range.next_back() }
}

impl ColumnCursor {
    /// Stands before the first key of `range`.
    pub fn new(run: ColumnRun, range: &KeyRange, direction: Direction) -> Self {
        let (blocks, range) = (run.blocks_in(range), range.clone());
        let (rows, window, block, row, keys, rebuilt, judge, reads_once) = Default::default();
        Self { run, range, direction, blocks, rows, window, block, row, keys, rebuilt, judge, reads_once }
    }

    /// Has [`verdict`](Self::verdict) tell what the columns say of `filter`. If `skips`, the cursor passes over most
    /// entries that fail, which is right only where they hide no older entry.
    pub fn judge_by(&mut self, filter: &Filter, skips: bool) {
        let (selector, (first_row, verdicts, selected)) = (Selector::new(filter), Default::default());
        self.judge = Some(Box::new(Judge {
            selector,
            skips,
            window_len: FIRST_WINDOW,
            first_row,
            verdicts,
            selected,
        }));
    }

    /// Has it unmap each block once it has passed it, which suits a long walk that nobody is about to repeat.
    pub fn read_once(&mut self) {
        self.reads_once = true;
    }

    /// Moves to the next entry, which may be a removal marker, and says whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.window.is_empty() && !self.next_window()? {
            return Ok(false);
        }
        let (Some(block), judge) = (&self.block, self.judge.as_deref()) else { return Ok(false) };
        while let Some(row) = next_of(&mut self.window, self.direction) {
            self.row = row;
            // A window's last row is always shown, so that the caller can pause or be cancelled.
            if judge
                .is_none_or(|judge| !judge.skips || judge.verdicts[row - judge.first_row] != Verdict::Fails)
            {
                break;
            }
        }
        self.keys.load(&block.borrow_dependent().keys, self.row);
        Ok(true)
    }

    #[cold]
    fn next_window(&mut self) -> Result<bool> {
        while self.rows.is_empty() {
            let Some(number) = next_of(&mut self.blocks.clone(), self.direction) else { return Ok(false) };
            if let Some(judge) = self.judge.as_ref().filter(|judge| judge.skips && self.blocks.len() > 1)
                && judge.selector.rules_out(&self.run.block(number)?)?
            {
                next_of(&mut self.blocks, self.direction);
                continue;
            }
            // Only a scan's first block is likely to be wanted again soon.
            let block = self.run.row_block(number, self.block.is_none() && !self.reads_once)?.into_owned();
            next_of(&mut self.blocks, self.direction);
            self.rows = block.borrow_dependent().keys.rows_in(&self.range);
            self.keys.clear();
            if let Some(passed) = self.block.replace(block).filter(|_| self.reads_once) {
                passed.borrow_dependent().block.unmap();
            }
        }
        let len = self.judge.as_ref().map_or(BLOCK_ROWS, |judge| judge.window_len).min(self.rows.len());
        let Range { start, end } = self.rows;
        let (window, rows) = match self.direction {
            Direction::Forward => (start..start + len, start + len..end),
            Direction::Reverse => (end - len..end, start..end - len),
        };
        if let (Some(judge), Some(block)) = (&mut self.judge, &self.block) {
            judge.try_window(&self.run, block, window.clone())?;
        }
        (self.window, self.rows) = (window, rows);
        Ok(true)
    }

    /// The key that [`advance`](Self::advance) moved to.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.keys.key(self.row)
    }

    /// What is known of its entry.
    #[inline]
    pub fn verdict(&self) -> Verdict {
        self.judge.as_ref().map_or(Verdict::Unknown, |judge| judge.verdicts[self.row - judge.first_row])
    }

    /// Its key, and its entry or `None` for a removal marker.
    #[inline]
    pub fn entry(&mut self) -> Result<keyfold_index::Entry<'_>> {
        let Some(block) = &self.block else { return Ok((&[], None)) };
        let entry = match self.run.read(block.borrow_dependent(), self.row, &mut self.rebuilt)? {
            Stored::Removed => None,
            Stored::Verbatim(entry) => Some(entry),
            Stored::Rebuilt => Some(&self.rebuilt[..]),
        };
        Ok((self.keys.key(self.row), entry))
    }

    /// What [`entry`](Self::entry) has just given, without rebuilding it.
    #[inline]
    pub fn entry_again(&self) -> Option<&[u8]> {
        let block = self.block.as_ref()?.borrow_dependent();
        match block.heads.form(self.row) {
            Form::Removed => None,
            Form::Verbatim => self.run.verbatim(block, self.row).ok(),
            Form::Shredded | Form::Opaque => Some(&self.rebuilt),
        }
    }
}

impl Judge {
    fn try_window(&mut self, run: &ColumnRun, block: &OwnedBlock, window: Range<usize>) -> Result<()> {
        let block = block.borrow_dependent();
        (self.first_row, self.window_len) = (window.start, (2 * self.window_len).min(BLOCK_ROWS));
        self.verdicts.clear();
        self.verdicts.extend(window.clone().map(|row| match block.heads.form(row) {
            Form::Shredded | Form::Removed => Verdict::Fails,
            Form::Opaque | Form::Verbatim => Verdict::Unknown,
        }));
        self.selected.clear();
        self.selected.extend(window.filter(|&row| block.heads.form(row) == Form::Shredded));
        self.selector.select_by_fields(run, &block.block, &mut self.selected, |_| Ok(()))?;
        let verdict = if self.selector.reads_only_fields() { Verdict::Passes } else { Verdict::Unknown };
        self.selected.iter().for_each(|row| self.verdicts[row - self.first_row] = verdict);
        Ok(())
    }
}
