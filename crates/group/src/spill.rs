//! Groups in sorted runs.
//!
//! ```text
//! key's values, 0                                  →  the state of each aggregator
//! key's values, 1, aggregator (u32 BE), a value    →  nothing; one for each distinct value
//! ```
//!
//! Distinct values have entries of their own, so the merge counts them without holding them.

use keyfold_index::{Cursor, Run, RunBuilder, TempFile};
use keyfold_runtime::check_cancelled;
use keyfold_wire::{DecodeError, Reader};

use crate::block::Block;
use crate::cancellable_sort::sort;
use crate::cpu::prefetch_ends;
use crate::groups::{GroupSource, Visit, visit_encoded};
use crate::state::AggregateState;
use crate::{Aggregator, Cell, KeySerde, Result};

const STATES: u8 = 0;
const DISTINCT_VALUE: u8 = 1;
/// How many groups ahead of the one being written to start loading.
const READ_AHEAD: usize = 8;

/// Writes the groups of `blocks`.
pub(crate) fn write<S: KeySerde>(serde: &S, blocks: &[Block], run: &mut RunBuilder<TempFile>) -> Result<()> {
    let mut places = Vec::with_capacity(blocks.iter().map(Block::len).sum());
    for (index, block) in (0_u32..).zip(blocks) {
        places.extend((0..block.len() as u32).map(|group| (index, group)));
    }
    let bytes_at = |&(block, group): &(u32, u32)| blocks[block as usize].bytes_of(group as usize);
    let compare = serde.comparator();
    sort(&mut places, &|left, right| compare(bytes_at(left), bytes_at(right)))?;

    let (mut key, mut states, mut written) = (Vec::new(), Vec::new(), 0);
    let key_at = |place: &(u32, u32)| &bytes_at(place)[..serde.key_size()];
    for same_key in places.chunk_by(|left, right| key_at(left) == key_at(right)) {
        if let Some(ahead) = places.get(written + READ_AHEAD).map(bytes_at) {
            prefetch_ends(ahead);
        }
        written += same_key.len();
        check_cancelled()?;
        let members = same_key.iter().map(|&(block, group)| (&blocks[block as usize], group as usize));
        key.clear();
        (0..serde.columns()).for_each(|column| serde.value(bytes_at(&same_key[0]), column).encode(&mut key));
        write_group(&blocks[0].layout.aggregators, members, &mut key, &mut states, run)?;
    }
    Ok(())
}

fn write_group<'a>(
    aggregators: &[Aggregator],
    members: impl Iterator<Item = (&'a Block, usize)> + Clone,
    key: &mut Vec<u8>,
    states: &mut Vec<u8>,
    run: &mut RunBuilder<TempFile>,
) -> Result<()> {
    states.clear();
    let mut sets = Vec::new();
    for (index, aggregator) in aggregators.iter().enumerate() {
        let mut state = aggregator.start();
        for (block, group) in members.clone() {
            match block.states.get(index, group) {
                Some(AggregateState::Distinct(set)) => sets.push((index as u32, set)),
                _ => block.merge_into(group, index, &mut state)?,
            }
        }
        state.encode(states);
    }
    let key_len = key.len();
    key.push(STATES);
    run.push(key, Some(states))?;

    let (mut bytes, mut spans) = (Vec::new(), Vec::new());
    for (aggregator, set) in sets {
        for value in set.values() {
            check_cancelled()?;
            let start = bytes.len();
            bytes.extend(aggregator.to_be_bytes());
            value.encode(&mut bytes);
            spans.push([start, bytes.len()]);
        }
    }
    let bytes_in = |&[start, end]: &[usize; 2]| &bytes[start..end];
    sort(&mut spans, &|left, right| bytes_in(left).cmp(bytes_in(right)))?;
    for span in &spans {
        check_cancelled()?;
        key.truncate(key_len);
        key.push(DISTINCT_VALUE);
        key.extend_from_slice(bytes_in(span));
        run.push(key, Some(&[]))?;
    }
    Ok(())
}

/// The groups of some runs, in the order of their keys.
pub(crate) struct Merge {
    cursor: Cursor,
    /// Whether the cursor is at an entry that has not been used.
    has_entry: bool,
    aggregators: Vec<Aggregator>,
    key_columns: usize,
    key: Vec<u8>,
    last_distinct: Vec<u8>,
    states: Vec<AggregateState>,
    cells: Vec<Cell<'static>>,
}

impl Merge {
    pub(crate) fn new(runs: Vec<Run>, aggregators: Vec<Aggregator>, key_columns: usize) -> Result<Self> {
        let mut cursor = Cursor::merge_all(runs);
        let has_entry = cursor.advance()?;
        let (key, last_distinct, states, cells) = Default::default();
        Ok(Self { cursor, has_entry, aggregators, key_columns, key, last_distinct, states, cells })
    }

    /// Takes in every entry of the group that the cursor has reached.
    fn gather(&mut self) -> Result<()> {
        let malformed = DecodeError::Invalid("a spilled group is malformed");
        self.key.clear();
        self.key.extend_from_slice(self.cursor.key().strip_suffix(&[STATES]).ok_or(malformed)?);
        self.last_distinct.clear();
        self.states.clear();
        self.states.extend(self.aggregators.iter().map(Aggregator::start));
        while self.has_entry
            && let Some(rest) = self.cursor.key().strip_prefix(&self.key[..])
        {
            match rest {
                [STATES] => {
                    let mut reader = Reader::new(self.cursor.value().unwrap_or_default());
                    self.states.iter_mut().try_for_each(|state| state.merge_encoded(&mut reader))?;
                    reader.finish()?;
                }
                _ if rest == self.last_distinct => {}
                &[DISTINCT_VALUE, a, b, c, d, ..] => {
                    // The set stays empty, and gives way to a plain count.
                    match self.states.get_mut(u32::from_be_bytes([a, b, c, d]) as usize).ok_or(malformed)? {
                        AggregateState::Count(count) => *count += 1,
                        set => *set = AggregateState::Count(1),
                    }
                    rest.clone_into(&mut self.last_distinct);
                }
                _ => return Err(malformed.into()),
            }
            check_cancelled()?;
            self.has_entry = self.cursor.advance()?;
        }
        Ok(())
    }
}

impl GroupSource for Merge {
    fn next(&mut self, visit: Visit<'_>) -> Result<bool> {
        if !self.has_entry {
            return Ok(false);
        }
        self.gather()?;
        self.cells.clear();
        self.cells.extend(self.states.iter().map(AggregateState::result));
        visit_encoded(&self.key, self.key_columns, &self.cells, visit)?;
        Ok(true)
    }
}
