//! The first N rows of an input that changes.

use std::collections::BTreeMap;

use keyfold_runtime::{Budget, MemoryMeter};
use keyfold_table::Result;

use super::keys::SortKeys;
use crate::batch::WeightedBatch;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, flush};
use crate::printed::{self, PrintedRows};

/// So many rows change places, or are told of, in one step.
const STEP_ROWS: usize = 256;
/// What a row takes in a tree whose nodes are half full, with the allocator's share, beside its bytes.
const ENTRY_BYTES: usize = 112;
/// The same for a pair of rows in [`Ranking::moved`].
const MOVE_BYTES: usize = 176;
/// The first node of each tree.
const ROOT_BYTES: usize = 1400;

type Row = Box<[u8]>;

pub(super) struct TopN {
    input: Box<dyn Operator>,
    ranking: Ranking,
    /// Whether the input has committed, and this has not.
    is_committing: bool,
}

/// Every row by its sort key, in two parts. The others are kept so that one can take the place of a leader.
struct Ranking {
    keys: SortKeys,
    limit: usize,
    leaders: BTreeMap<Box<[u8]>, Row>,
    others: BTreeMap<Box<[u8]>, Row>,
    /// By the row's key, how each leader that has come or gone since the last commit was then, and is now.
    moved: BTreeMap<Box<[u8]>, [Option<Row>; 2]>,
    moved_bytes: usize,
    meter: MemoryMeter,
}

impl TopN {
    pub(super) fn new(
        input: Box<dyn Operator>,
        keys: SortKeys,
        limit: u64,
        mut meter: MemoryMeter,
    ) -> Result<Self> {
        meter.charge(ROOT_BYTES)?;
        let (limit, (leaders, others, moved)) = (limit.try_into().unwrap_or(usize::MAX), Default::default());
        let ranking = Ranking { keys, limit, leaders, others, moved, moved_bytes: 0, meter };
        Ok(Self { input, ranking, is_committing: false })
    }
}

impl Operator for TopN {
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if !self.is_committing {
            match self.input.step(arrival, &mut [&mut |batch| self.ranking.add(batch)])? {
                StepOutcome::Commit => {}
                StepOutcome::Reset => unreachable!("an aggregate turns a reset into changes"),
                progress => return Ok(progress),
            }
        }
        self.is_committing = !(self.ranking.promote()? && self.ranking.tell(sinks[0])?);
        Ok(if self.is_committing { StepOutcome::Busy } else { StepOutcome::Commit })
    }

    fn replay(&self, _: &Budget, sink: Sink<'_>) -> Result<()> {
        let (mut rows, width) = (PrintedRows::default(), self.ranking.keys.width());
        for row in self.ranking.leaders.values() {
            rows.push(row, 1);
            if rows.is_full() {
                flush(&mut rows, width, sink)?;
            }
        }
        flush(&mut rows, width, sink)
    }
}

impl Ranking {
    /// A new row is no leader until [`promote`](Self::promote) says so.
    fn add(&mut self, batch: &WeightedBatch<'_>) -> Result<()> {
        let (mut buffer, mut sort_key) = (Vec::new(), Vec::new());
        for index in 0..batch.len {
            let row = batch.printed(index, &mut buffer);
            self.keys.of_row(row, &mut sort_key);
            let bytes = ENTRY_BYTES + sort_key.len() + row.len();
            if batch.enters(index) {
                self.meter.charge(bytes)?;
                self.others.insert(sort_key[..].into(), row.into());
                continue;
            }
            self.meter.release(bytes);
            if self.others.remove(&sort_key[..]).is_none() && self.leaders.remove(&sort_key[..]).is_some() {
                self.note_move(row, false)?;
            }
        }
        Ok(())
    }

    /// Works towards making the first N the leaders, and says whether they are.
    fn promote(&mut self) -> Result<bool> {
        for _ in 0..STEP_ROWS {
            let Some(challenger) = self.others.first_entry() else { return Ok(true) };
            let deposed = match self.leaders.len() < self.limit {
                true => None,
                false => match self.leaders.last_entry() {
                    Some(last) if last.key() > challenger.key() => Some(last.remove_entry()),
                    _ => return Ok(true),
                },
            };
            let (sort_key, row) = challenger.remove_entry();
            self.note_move(&row, true)?;
            self.leaders.insert(sort_key, row);
            if let Some((sort_key, row)) = deposed {
                self.note_move(&row, false)?;
                self.others.insert(sort_key, row);
            }
        }
        Ok(false)
    }

    fn note_move(&mut self, row: &[u8], is_leader: bool) -> Result<()> {
        let bytes = MOVE_BYTES + 2 * row.len();
        self.meter.charge(bytes)?;
        self.moved_bytes += bytes;
        let key = printed::prefix(row, self.keys.key_columns).into();
        let [_, now] = self.moved.entry(key).or_insert_with(|| [(!is_leader).then(|| row.into()), None]);
        *now = is_leader.then(|| row.into());
        Ok(())
    }

    /// Gives `sink` some of the moves, and says whether those were the last.
    fn tell(&mut self, sink: Sink<'_>) -> Result<bool> {
        let mut rows = PrintedRows::default();
        while !rows.is_full()
            && let Some((_, [then, now])) = self.moved.pop_first()
        {
            then.inspect(|row| rows.push(row, -1));
            now.inspect(|row| rows.push(row, 1));
        }
        flush(&mut rows, self.keys.width(), sink)?;
        if self.moved.is_empty() {
            self.meter.release(std::mem::take(&mut self.moved_bytes));
            self.meter.trim();
        }
        Ok(self.moved.is_empty())
    }
}
