//! Loads the rows of several keys together. A get waits for memory three times, and this overlaps those waits.

use super::ColumnRun;

impl ColumnRun {
    /// Starts to load what [`entry`](Self::entry) will read for each of `keys`. It suits a dozen or so at a time.
    pub fn prefetch<const N: usize>(&self, keys: [Option<&[u8]>; N]) {
        let blocks = keys.map(|key| {
            let block = self.0.remembered[self.block_of(key?)?].get()?.borrow_dependent();
            Some((block, key?, block.keys.prefetch_slot(key?)))
        });
        let blocks = blocks.iter().flatten();
        blocks.clone().for_each(|(block, _, slot)| block.keys.prefetch_group(*slot));
        for (block, key, _) in blocks {
            block.keys.find(key).inspect(|&row| block.prefetch(row));
        }
    }
}
