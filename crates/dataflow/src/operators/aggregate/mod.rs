//! A row for each group. When a step has changed a group's cells, it retracts the old row and gives the new one.
//!
//! The groups that a step touches are decoded once, and stored again at its end.

mod accumulator;
mod percentile;
mod values;

use foldhash::HashMap;
use keyfold_group::Aggregator;
use keyfold_rows::Value;
use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::Result;
use keyfold_wire::{Reader, varint};
use smallvec::SmallVec;

use self::accumulator::{Accumulator, Call};
use self::values::GroupValues;
use crate::operator::{Emit, Input, Operator, Step, inconsistent};
use crate::row::take_cells;
use crate::state::State;

/// The touched groups take this much more of the budget at a time. They are stored early when it is short.
const TOUCHED_STEP: usize = 64 << 10;

pub(crate) struct Aggregate {
    input: Input,
    groups: Groups,
    has_group_for_each_member: bool,
}

struct Groups {
    keys: Vec<usize>,
    calls: Vec<Call>,
    /// For each group, its count of rows and its accumulators.
    stored: State,
    /// See [`GroupValues`].
    values: State,
    touched: HashMap<SmallVec<[u8; 24]>, TouchedGroup>,
    touched_bytes: usize,
    memory: Reservation,
}

type Cells = SmallVec<[Value<'static>; 1]>;

struct TouchedGroup {
    rows: i64,
    accumulators: Vec<Accumulator>,
    /// The cells that it was last given with, if it was.
    given: Option<Cells>,
}

impl Aggregate {
    /// Its rows have the `key_columns`, the member if its input has one at that place, and then the cells.
    pub(crate) fn new(
        input: Input,
        member: Option<usize>,
        key_columns: usize,
        aggregators: &[Aggregator],
        budget: &Budget,
    ) -> Result<Self> {
        let calls = aggregators.iter().map(Call::new).collect::<Result<_>>()?;
        let (keys, stored, values) =
            ((0..key_columns).chain(member).collect(), State::new(budget), State::new(budget));
        let mut groups = Groups {
            keys,
            calls,
            stored,
            values,
            touched: HashMap::default(),
            touched_bytes: 0,
            memory: budget.live_reservation(),
        };
        if groups.keys.is_empty() {
            groups.hold_open(&[], 1)?;
        }
        Ok(Self { input, groups, has_group_for_each_member: key_columns == 0 && member.is_some() })
    }

    fn hold_member_open(&mut self, step: &Step<'_>, weight: i64) -> Result<()> {
        let changed = step.member.filter(|member| self.has_group_for_each_member && member.weight == weight);
        let Some(member) = changed else { return Ok(()) };
        let mut key = Vec::new();
        Value::from(member.id).encode(&mut key);
        self.groups.hold_open(&key, weight)
    }
}

impl Operator for Aggregate {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        self.hold_member_open(step, 1)?;
        let (groups, mut key, mut scratch) = (&mut self.groups, Vec::new(), Vec::new());
        self.input.step(step, &mut |row, weight| {
            key.clear();
            groups.keys.iter().for_each(|&place| row[place].encode(&mut key));
            if !groups.make_room() {
                groups.flush(emit)?;
            }
            if groups.add(&key, row, weight, &mut scratch)? {
                return Ok(());
            }
            groups.touch(&key)?;
            groups.add(&key, row, weight, &mut scratch).map(drop)
        })?;
        self.hold_member_open(step, -1)?;
        self.groups.flush(emit)
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        (vec![&mut self.input], vec![&mut self.groups.stored, &mut self.groups.values])
    }

    /// The group that a new one holds open is among those that were stored.
    fn restore(&mut self, _: &mut Reader<'_>) -> Result<()> {
        self.groups.touched.clear();
        Ok(())
    }
}

impl Groups {
    /// With no GROUP BY there is a row even for no input, so that group counts one row more than it has.
    fn hold_open(&mut self, key: &[u8], weight: i64) -> Result<()> {
        if !self.touched.contains_key(key) {
            self.touch(key)?;
        }
        self.touched.get_mut(key).ok_or_else(inconsistent)?.rows += weight;
        Ok(())
    }

    /// Returns false if no more groups should be touched before a flush.
    #[inline]
    fn make_room(&mut self) -> bool {
        if self.touched_bytes < self.memory.bytes() + TOUCHED_STEP {
            return true;
        }
        self.memory.resize(self.touched_bytes);
        let budget = self.memory.budget();
        let limit = budget.limit(Share::Queries);
        self.touched_bytes < limit / 8
            && (budget.used(Share::Queries) < limit / 2 || self.touched_bytes < limit / 128)
    }

    /// Adds `row` to its group, and returns false if that must first be touched.
    #[inline]
    fn add(&mut self, key: &[u8], row: &[Value<'_>], weight: i64, scratch: &mut Vec<u8>) -> Result<bool> {
        let Some(group) = self.touched.get_mut(key) else { return Ok(false) };
        group.rows += weight;
        for (at, (call, accumulator)) in self.calls.iter().zip(&mut group.accumulators).enumerate() {
            let values = &mut GroupValues::new(&mut self.values, key, at, scratch);
            let before = accumulator.heap_bytes();
            accumulator.update(call, row, weight, values)?;
            self.touched_bytes += accumulator.heap_bytes().saturating_sub(before);
        }
        Ok(true)
    }

    fn touch(&mut self, key: &[u8]) -> Result<()> {
        let mut group =
            TouchedGroup { rows: 0, accumulators: Vec::with_capacity(self.calls.len()), given: None };
        if let Some(stored) = self.stored.get(key)? {
            let mut reader = Reader::new(stored);
            group.rows = reader.signed_varint()?;
            for call in &self.calls {
                group.accumulators.push(Accumulator::decode(call, &mut reader)?);
            }
            self.touched_bytes += 2 * stored.len();
            group.given = Some(self.cells(key, &mut group.accumulators)?);
        } else {
            group.accumulators.extend(self.calls.iter().map(Accumulator::new));
        }
        self.touched_bytes +=
            key.len() + 3 * size_of::<TouchedGroup>() + self.calls.len() * size_of::<Accumulator>();
        self.touched.insert(SmallVec::from_slice(key), group);
        Ok(())
    }

    fn cells(&mut self, key: &[u8], accumulators: &mut [Accumulator]) -> Result<Cells> {
        let mut scratch = Vec::new();
        let cells = self.calls.iter().zip(accumulators).enumerate().map(|(at, (call, accumulator))| {
            accumulator.result(call, &mut GroupValues::new(&mut self.values, key, at, &mut scratch))
        });
        cells.collect()
    }

    fn flush(&mut self, emit: Emit<'_>) -> Result<()> {
        // In key order, neighbours are written to the same pages.
        let (mut touched, mut stored) = (Vec::from_iter(self.touched.drain()), Vec::new());
        self.touched.shrink_to(64);
        touched.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        for (key, TouchedGroup { rows, mut accumulators, given }) in touched {
            let cells = match rows {
                ..0 => return Err(inconsistent()),
                0 => self.stored.remove(&key).map(|()| None)?,
                _ => {
                    let cells = self.cells(&key, &mut accumulators)?;
                    stored.clear();
                    varint::put_signed(&mut stored, rows);
                    accumulators.iter().for_each(|accumulator| accumulator.encode(&mut stored));
                    self.stored.put(&key, &stored).map(|()| Some(cells))?
                }
            };
            if cells != given {
                let mut row = take_cells(&key)?;
                for (cells, weight) in [(given, -1), (cells, 1)] {
                    let Some(cells) = cells else { continue };
                    row.truncate(self.keys.len());
                    cells.into_iter().for_each(|cell| row.push(cell));
                    emit(&row, weight)?;
                }
            }
        }
        self.touched_bytes = 0;
        self.memory.resize(0);
        Ok(())
    }
}
