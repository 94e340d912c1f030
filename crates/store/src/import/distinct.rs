//! Counts the records that repeat a key, in bounded memory.

use std::hash::BuildHasher;
use std::io::{Read, Seek, SeekFrom, Write};

use foldhash::quality::RandomState;
use keyfold_index::TempFile;
use keyfold_table::Result;

const SHARES: usize = 256;
/// So all partitions together hold at most 16 MiB.
const PAGE_HASHES: usize = 4096;

/// With 128 randomly seeded bits, a collision between two keys of one file is too unlikely to matter.
type KeyHash = [u8; 16];

/// The hashes are split by their first byte, so that each partition can be counted alone.
pub(super) struct DistinctKeys {
    hashers: [RandomState; 2],
    partitions: Vec<HashPartition>,
    page_len: usize,
    /// Full pages, in a file with no name.
    spill: Option<TempFile>,
}

#[derive(Clone, Default)]
struct HashPartition {
    hashes: Vec<KeyHash>,
    /// The offset and length of each page in the spill.
    pages: Vec<(u64, usize)>,
    repeats: u64,
}

impl HashPartition {
    fn drop_repeats(&mut self) {
        let before = self.hashes.len();
        self.hashes.sort_unstable_by_key(|hash| u128::from_le_bytes(*hash));
        self.hashes.dedup();
        self.repeats += (before - self.hashes.len()) as u64;
    }
}

impl DistinctKeys {
    pub(super) fn new() -> Self {
        Self::with_page_len(PAGE_HASHES)
    }

    fn with_page_len(page_len: usize) -> Self {
        Self {
            hashers: Default::default(),
            partitions: vec![HashPartition::default(); SHARES],
            page_len,
            spill: None,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, key: &[u8]) -> Result<()> {
        let [low, high] = self.hashers.each_ref().map(|hasher| u128::from(hasher.hash_one(key)));
        let hash = (high << 64 | low).to_le_bytes();
        let partition = &mut self.partitions[usize::from(hash[0])];
        partition.hashes.push(hash);
        if partition.hashes.len() < self.page_len {
            return Ok(());
        }
        // A stream that goes on updating the same keys stays in memory, however long it runs.
        if partition.pages.is_empty() {
            partition.drop_repeats();
            if partition.hashes.len() < self.page_len * 3 / 4 {
                return Ok(());
            }
        }
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(TempFile::new()?),
        };
        partition.pages.push((spill.stream_position()?, partition.hashes.len()));
        spill.write_all(partition.hashes.as_flattened())?;
        partition.hashes.clear();
        Ok(())
    }

    /// How many of the keys had been added before.
    pub(super) fn repeats(mut self) -> Result<u64> {
        let mut repeats = 0;
        for mut partition in self.partitions {
            for &(offset, len) in &partition.pages {
                let Some(spill) = &mut self.spill else { break };
                let start = partition.hashes.len();
                partition.hashes.resize(start + len, KeyHash::default());
                spill.seek(SeekFrom::Start(offset))?;
                spill.read_exact(partition.hashes[start..].as_flattened_mut())?;
            }
            partition.drop_repeats();
            repeats += partition.repeats;
        }
        Ok(repeats)
    }
}

#[test]
fn repeats_are_counted_across_spilled_pages() {
    let mut keys = DistinctKeys::with_page_len(8);
    (0..30_000_u32).try_for_each(|record| keys.add(&(record * record % 10_007).to_le_bytes())).unwrap();
    assert!(keys.spill.is_some());
    // Modulo a prime, zero and half of the rest are squares.
    assert_eq!(keys.repeats().unwrap(), 30_000 - 5004);
}
