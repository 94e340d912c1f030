//! Gets the entries of several keys together. A get waits for memory several times, and this overlaps those waits.

use std::borrow::Cow;

use keyfold_index::Result;

use super::ColumnRun;
use crate::row_block::PREFETCH_STAGES;

impl ColumnRun {
    /// Gives `found` the place and the [`entry`](Self::entry) of each of `keys` that it has. It suits a dozen or so.
    pub fn entries_of<'a, const N: usize>(
        &'a self,
        keys: [Option<&[u8]>; N],
        mut found: impl FnMut(usize, Option<Cow<'a, [u8]>>),
    ) -> Result<()> {
        let searches = keys.map(|key| {
            let block = self.0.remembered[self.block_of(key?)?].get()?.borrow_dependent();
            Some((block, key?, block.keys.prefetch_slot(key?)))
        });
        searches.iter().flatten().for_each(|(block, _, slot)| block.keys.prefetch_group(*slot));
        let rows =
            searches.map(|search| search.and_then(|(block, key, _)| Some((block, block.keys.find(key)?))));
        for stage in 0..PREFETCH_STAGES {
            rows.iter().flatten().for_each(|(block, row)| block.prefetch(*row, stage));
        }
        for (at, key) in keys.into_iter().enumerate() {
            match (rows[at], key) {
                (Some((block, row)), _) => found(at, self.rebuild(block, row)?),
                // Its block is not remembered yet.
                (None, Some(key)) if searches[at].is_none() => {
                    self.entry(key)?.into_iter().for_each(|entry| found(at, entry))
                }
                _ => {}
            }
        }
        Ok(())
    }
}
