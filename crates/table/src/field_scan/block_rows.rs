//! Which rows of a block of columns a scan can see.

use keyfold_columns::{Block, Form, Keys, RowSet};
use keyfold_index::{Direction, KeyRange};
use keyfold_runtime::check_cancelled;

use super::overlay::Overlay;
use super::part::is_one_key;
use crate::matches::KEYS_BETWEEN_CHECKS;
use crate::table_log::NO_HORIZON;
use crate::{Result, Snapshot, entry};

/// Some rows of a block. Both lists rise.
#[derive(Debug, Default)]
pub(super) struct BlockRows {
    /// Those that can be read from columns.
    pub(super) shredded: Vec<usize>,
    /// Those that must be parsed. They may have expired.
    pub(super) others: Vec<usize>,
}

/// A block, and where it is in a snapshot.
pub(super) struct PlacedBlock<'a> {
    pub(super) snapshot: &'a Snapshot,
    /// Its run's place among the runs of columns.
    pub(super) run: usize,
    pub(super) number: usize,
    pub(super) block: Block<'a>,
}

impl PlacedBlock<'_> {
    fn keys(&self) -> Result<Keys<'_>> {
        self.block.keys().map_err(|cause| self.snapshot.damage(cause))
    }
}

impl BlockRows {
    /// Finds the rows that are in `ranges`, or else those of `only`, and that `overlay` shows.
    pub(super) fn find(
        &mut self,
        overlay: &Overlay,
        placed: &PlacedBlock<'_>,
        ranges: &[KeyRange],
        only: Option<&[usize]>,
    ) -> Result<()> {
        let (Self { shredded, others }, PlacedBlock { snapshot, block, .. }) = (self, placed);
        shredded.clear();
        others.clear();
        let all_keys = snapshot.layers().columns()[placed.run].key_range(placed.number);
        let is_before = |range: &KeyRange| range.end().is_some_and(|end| end <= all_keys.start());
        let ranges = &ranges[ranges.partition_point(is_before)..];
        let ranges =
            &ranges[..ranges.partition_point(|range| all_keys.end().is_none_or(|end| range.start() < end))];
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return Ok(()) };
        let within = all_keys.intersect(&KeyRange::new(first.start(), last.end()));
        if let Some(only) = only {
            shredded.extend(only);
        } else if ranges.len() == 1 && within == all_keys {
            shredded.extend(0..block.rows());
        } else {
            let keys = placed.keys()?;
            for range in ranges {
                match is_one_key(range) {
                    true => shredded.extend(keys.find(range.start())),
                    false => shredded.extend(keys.rows_in(range)),
                }
            }
        }
        if shredded.is_empty() {
            return Ok(());
        }
        hidden_rows(overlay, placed, &within)?.remove_from(shredded);
        let heads = block.heads().map_err(|cause| snapshot.damage(cause))?;
        if !heads.are_all_shredded() {
            others.extend(
                shredded.iter().filter(|&&row| matches!(heads.form(row), Form::Opaque | Form::Verbatim)),
            );
            shredded.retain(|&row| heads.form(row) == Form::Shredded);
        }
        if snapshot.horizon() != NO_HORIZON {
            shredded.retain(|&row| entry::timestamp_in(&heads, row) > snapshot.horizon());
        }
        Ok(())
    }
}

/// The rows in `range` whose keys a newer layer or a pending write has, and perhaps others that one has.
fn hidden_rows(overlay: &Overlay, placed: &PlacedBlock<'_>, range: &KeyRange) -> Result<RowSet> {
    let (layers, mut hidden) = (placed.snapshot.layers(), RowSet::default());
    let damage = |cause| placed.snapshot.damage(cause);
    let (mut newer, mut written) =
        (layers.rows().cursor(range, Direction::Forward), overlay.writes_in(range).peekable());
    let mut has_newer = newer.advance().map_err(damage)?;
    if has_newer || written.peek().is_some() {
        let (keys, mut passed) = (placed.keys()?, 0_u32);
        written.filter_map(|(key, _)| keys.find(key)).for_each(|row| hidden.insert(row));
        while has_newer {
            keys.find(newer.key()).into_iter().for_each(|row| hidden.insert(row));
            (has_newer, passed) = (newer.advance().map_err(damage)?, passed.wrapping_add(1));
            if passed.is_multiple_of(KEYS_BETWEEN_CHECKS) {
                check_cancelled()?;
            }
        }
    }
    for newer in &layers.columns()[..placed.run] {
        newer.find_hidden(&layers.columns()[placed.run], &placed.block, &mut hidden).map_err(damage)?;
    }
    Ok(hidden)
}
