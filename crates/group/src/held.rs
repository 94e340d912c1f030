//! Reading the groups that stayed in memory.

use std::ops::Range;
use std::sync::Arc;

use keyfold_scalar::ColumnBuffer;
use keyfold_wire::Value;
use rayon::prelude::*;

use crate::block::Block;
use crate::cpu::prefetch_ends;
use crate::groups::{GroupSource, Visit, with_key};
use crate::matching::{Matches, Place};
use crate::{Cell, Datum, Grouper, Grouping, KeySerde, Result, top};

/// So many groups of a block make one part of the result.
const PART_GROUPS: usize = 1 << 12;
/// How many groups ahead of the one being read to start loading.
const READ_AHEAD: usize = 12;
/// So many groups are read by column at once, unless one has a longer text than this.
const COLUMN_GROUPS: usize = 2048;
const LONGEST_TEXT: usize = 256;

/// Every thread's groups.
struct Held<S> {
    serdes: Vec<S>,
    /// Each with the number of its serde.
    blocks: Vec<(usize, Block)>,
    matches: Matches,
}

/// Which groups a part reads.
enum Selection {
    /// Those in a range of a block that are alone with their keys.
    Alone(usize, Range<u32>),
    /// Some of a block, each alone with its key.
    Chosen(usize, Vec<u32>),
    /// The matches of a partition, from the given one.
    Matched(usize, usize),
}

struct Part<S> {
    held: Arc<Held<S>>,
    selection: Selection,
    cells: Vec<Cell<'static>>,
    /// False once some groups could not be read by column.
    is_plain: bool,
}

/// The groups of `groupers`, in parts and in no order. Under a limit, most that cannot be among the
/// first are left out.
pub(crate) fn parts<S: KeySerde>(
    grouping: &Grouping,
    groupers: Vec<Grouper<S>>,
) -> Vec<Box<dyn GroupSource>> {
    let min_len = grouping.min_job_len();
    let may_repeat = groupers.iter().any(Grouper::may_repeat);
    let mut held = Held { serdes: Vec::new(), blocks: Vec::new(), matches: Matches::default() };
    let emptied: Vec<_> = groupers.into_par_iter().with_min_len(min_len).map(Grouper::into_blocks).collect();
    for (index, (serde, blocks)) in emptied.into_iter().enumerate() {
        held.serdes.push(serde);
        held.blocks.extend(blocks.into_iter().filter(|block| block.len() > 0).map(|block| (index, block)));
    }
    if may_repeat || held.blocks.len() > 1 {
        held.matches = Matches::find(
            &Vec::from_iter((0..held.blocks.len()).map(|index| held.keyed(index))),
            may_repeat,
            min_len,
        );
    }
    let mut selections = Vec::new();
    for (index, (_, block)) in held.blocks.iter().enumerate() {
        let starts = (0..block.len()).step_by(PART_GROUPS);
        let ranges = starts.map(|start| start as u32..block.len().min(start + PART_GROUPS) as u32);
        selections.extend(ranges.map(|range| Selection::Alone(index, range)));
    }
    if let Some(limit) = grouping.limit {
        selections.par_iter_mut().with_min_len(min_len).for_each(|selection| {
            if let Selection::Alone(index, range) = selection {
                let (serde, block) = held.keyed(*index);
                let alone = range.filter(|&group| held.matches.is_alone(*index, group as usize));
                *selection =
                    Selection::Chosen(*index, top::select(serde, block, alone, grouping.terms(), limit));
            }
        });
    }
    selections.extend((0..held.matches.partitions.len()).map(|partition| Selection::Matched(partition, 0)));
    let held = Arc::new(held);
    let part = |selection| {
        Box::new(Part {
            held: Arc::clone(&held),
            selection,
            cells: vec![Ok(Datum::NULL); grouping.aggregators.len()],
            is_plain: true,
        }) as _
    };
    selections.into_iter().map(part).collect()
}

impl<S: KeySerde> Held<S> {
    #[inline]
    fn keyed(&self, block: usize) -> (&S, &Block) {
        let (serde, block) = &self.blocks[block];
        (&self.serdes[*serde], block)
    }

    /// Fills `cells` from all the groups of one key.
    fn merge(&self, pairs: &[(Place, Place)], cells: &mut [Cell<'static>]) -> Result<()> {
        let groups = (0..pairs.len() + 1).map(|at| {
            let (block, group) = pairs.get(at).map_or(pairs[0].0, |pair| pair.1);
            (&self.blocks[block as usize].1, group as usize)
        });
        for (aggregator, cell) in cells.iter_mut().enumerate() {
            self.blocks[0].1.read_cell(groups.clone(), aggregator, cell)?;
        }
        Ok(())
    }

    /// Fills `columns` from `keys`, each of which is its first group and any others. `None` if a value is not plain.
    fn fill(&self, keys: &[(Place, &[(Place, Place)])], columns: &mut [ColumnBuffer]) -> Option<()> {
        let group_at = |(block, group): Place| (&self.blocks[block as usize].1, group as usize);
        let (key_columns, cell_columns) = columns.split_at_mut(self.serdes[0].columns());
        for (column, out) in key_columns.iter_mut().enumerate() {
            for &((block, group), _) in keys {
                let (serde, block) = self.keyed(block as usize);
                push_plain(&serde.value(block.bytes_of(group as usize), column), out)?;
            }
        }
        for (aggregator, out) in cell_columns.iter_mut().enumerate() {
            let mut cell = Ok(Datum::NULL);
            for &(first, others) in keys {
                let groups =
                    (0..others.len() + 1).map(|at| group_at(others.get(at).map_or(first, |pair| pair.1)));
                let block = group_at(first).0;
                if let Some((mantissa, scale)) = block.scaled_cell(groups.clone(), aggregator) {
                    out.push_scaled(mantissa, scale.into());
                } else {
                    block.read_cell(groups, aggregator, &mut cell).ok()?;
                    cell.as_ref().ok()?.with_value(|value| push_plain(value, out))?;
                }
            }
        }
        Some(())
    }
}

/// Adds `value`, unless a batch of such values might be large.
#[inline(always)]
fn push_plain(value: &Value<'_>, out: &mut ColumnBuffer) -> Option<()> {
    match value {
        Value::Number(number) if let Some((mantissa, scale)) = number.as_scaled() => {
            out.push_scaled(mantissa, scale.into());
        }
        Value::Text(text) if text.len() <= LONGEST_TEXT => out.push_text(text.as_bytes()),
        Value::Null | Value::Bool(_) => out.push(value.clone()),
        _ => return None,
    }
    Some(())
}

impl<S: KeySerde> GroupSource for Part<S> {
    fn next_columns(&mut self, columns: &mut [ColumnBuffer]) -> usize {
        let Self { held, selection, is_plain, .. } = self;
        if !*is_plain {
            return 0;
        }
        let mut keys = Vec::new();
        let rest = match *selection {
            Selection::Alone(index, Range { start, end }) => {
                let mut range = start..end;
                let alone = range.by_ref().filter(|&group| held.matches.is_alone(index, group as usize));
                keys.extend(alone.take(COLUMN_GROUPS).map(|group| ((index as u32, group), &[][..])));
                Selection::Alone(index, range)
            }
            Selection::Matched(partition, mut next) => {
                let matches =
                    held.matches.partitions[partition][next..].chunk_by(|left, right| left.0 == right.0);
                for pairs in matches.take(COLUMN_GROUPS) {
                    for (block, group) in [pairs[0].0, pairs[0].1] {
                        prefetch_ends(held.blocks[block as usize].1.words_of(group as usize));
                    }
                    keys.push((pairs[0].0, pairs));
                    next += pairs.len();
                }
                Selection::Matched(partition, next)
            }
            Selection::Chosen(..) => return 0,
        };
        *is_plain = held.fill(&keys, columns).is_some();
        if !*is_plain {
            columns.iter_mut().for_each(ColumnBuffer::clear);
            return 0;
        }
        *selection = rest;
        keys.len()
    }

    fn next(&mut self, visit: Visit<'_>) -> Result<bool> {
        let Self { held, selection, cells, .. } = self;
        let (index, group) = match selection {
            Selection::Alone(index, range) => {
                let (serde, block) = held.keyed(*index);
                if range.len() > READ_AHEAD {
                    serde.prefetch(block.bytes_of(range.start as usize + READ_AHEAD));
                }
                (*index, range.find(|&group| held.matches.is_alone(*index, group as usize)))
            }
            Selection::Chosen(index, groups) => (*index, groups.pop()),
            Selection::Matched(partition, next) => {
                let rest = &held.matches.partitions[*partition][*next..];
                let Some(pairs) = rest.chunk_by(|left, right| left.0 == right.0).next() else {
                    return Ok(false);
                };
                for (block, group) in
                    rest.get(READ_AHEAD).into_iter().flat_map(|&(first, other)| [first, other])
                {
                    prefetch_ends(held.blocks[block as usize].1.words_of(group as usize));
                }
                if let Some(&((block, group), _)) = rest.get(READ_AHEAD / 2) {
                    let (serde, block) = held.keyed(block as usize);
                    serde.prefetch(block.bytes_of(group as usize));
                }
                *next += pairs.len();
                held.merge(pairs, cells)?;
                (pairs[0].0.0 as usize, Some(pairs[0].0.1))
            }
        };
        let ((serde, block), Some(group)) = (held.keyed(index), group) else { return Ok(false) };
        if !matches!(selection, Selection::Matched(..)) {
            for (aggregator, cell) in cells.iter_mut().enumerate() {
                block.read_cell(std::iter::once((block, group as usize)), aggregator, cell)?;
            }
        }
        with_key(serde.columns(), |key| {
            serde.values(block.bytes_of(group as usize), key);
            visit(key, cells);
        });
        Ok(true)
    }
}
