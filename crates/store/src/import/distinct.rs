//! Counts the records that repeat a key, in bounded memory.

use std::hash::BuildHasher;
use std::io::{Read, Seek, SeekFrom, Write};

use foldhash::quality::RandomState;
use keyfold_index::TempFile;
use keyfold_table::Result;

const SHARES: usize = 256;
/// So all shares together hold at most 16 MiB.
const PAGE_HASHES: usize = 4096;

/// Stands for a key. With 128 random bits, two keys of one file do not collide.
type Hash = [u8; 16];

/// The hashes are split by their first byte, so that each share can be counted alone.
pub(super) struct DistinctKeys {
    hashers: [RandomState; 2],
    shares: Vec<Share>,
    page_len: usize,
    /// Full pages, in a file with no name.
    spill: Option<TempFile>,
}

#[derive(Clone, Default)]
struct Share {
    hashes: Vec<Hash>,
    /// The offset and length of each page in the spill.
    pages: Vec<(u64, usize)>,
    repeats: u64,
}

impl Share {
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
        Self { hashers: Default::default(), shares: vec![Share::default(); SHARES], page_len, spill: None }
    }

    #[inline]
    pub(super) fn add(&mut self, key: &[u8]) -> Result<()> {
        let [low, high] = self.hashers.each_ref().map(|hasher| u128::from(hasher.hash_one(key)));
        let hash = (high << 64 | low).to_le_bytes();
        let share = &mut self.shares[usize::from(hash[0])];
        share.hashes.push(hash);
        if share.hashes.len() < self.page_len {
            return Ok(());
        }
        // A stream that goes on updating the same keys stays in memory, however long it runs.
        if share.pages.is_empty() {
            share.drop_repeats();
            if share.hashes.len() < self.page_len * 3 / 4 {
                return Ok(());
            }
        }
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(TempFile::new()?),
        };
        share.pages.push((spill.stream_position()?, share.hashes.len()));
        spill.write_all(share.hashes.as_flattened())?;
        share.hashes.clear();
        Ok(())
    }

    /// How many of the keys had been added before.
    pub(super) fn repeats(mut self) -> Result<u64> {
        let mut repeats = 0;
        for mut share in self.shares {
            for &(offset, len) in &share.pages {
                let Some(spill) = &mut self.spill else { break };
                let start = share.hashes.len();
                share.hashes.resize(start + len, Hash::default());
                spill.seek(SeekFrom::Start(offset))?;
                spill.read_exact(share.hashes[start..].as_flattened_mut())?;
            }
            share.drop_repeats();
            repeats += share.repeats;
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
