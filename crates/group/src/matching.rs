//! Finding the groups, of any thread, that have the same key.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use crate::KeySerde;
use crate::block::Block;
use crate::cpu::prefetch;
use crate::slots::Slots;

/// So many groups are matched at once, so that their index stays in the cache.
const PARTITION_GROUPS: usize = 1 << 11;
const MAX_PARTITIONS: usize = 1 << 10;

/// A block's number, and a group's number in it.
pub(crate) type Place = (u32, u32);

/// A block, with the serde that made its keys.
pub(crate) type Keyed<'a, S> = (&'a S, &'a Block);

/// The keys that have more than one group.
#[derive(Default)]
pub(crate) struct Matches {
    /// For each partition, such groups as the place of their key's first and their own. A key's are together.
    pub(crate) partitions: Vec<Vec<(Place, Place)>>,
    /// For each block and group, whether it is among them.
    matched: Vec<Vec<AtomicBool>>,
}

impl Matches {
    /// Groups stay where they are. Only their hashes are partitioned, and keys are read only where
    /// those agree. `may_repeat` says that one thread may have a key several times, and so that most keys are alone.
    pub(crate) fn find<S: KeySerde>(blocks: &[Keyed<'_, S>], may_repeat: bool, min_job_len: usize) -> Self {
        let groups: usize = blocks.iter().map(|(_, block)| block.len()).sum();
        let count = groups.div_ceil(PARTITION_GROUPS).next_power_of_two().min(MAX_PARTITIONS);
        let scattered: Vec<_> = blocks
            .par_iter()
            .with_max_len(1)
            .with_min_len(min_job_len)
            .map(|&keyed| scatter(keyed, count))
            .collect();
        let flags = |(_, block): &Keyed<'_, S>| (0..block.len()).map(|_| AtomicBool::new(false)).collect();
        let matched: Vec<Vec<AtomicBool>> = blocks.iter().map(flags).collect();
        let partitions = (0..count).into_par_iter().with_min_len(min_job_len).map(|partition| {
            let pieces: Vec<_> = scattered.iter().map(|scattered| scattered.partition(partition)).collect();
            if !may_repeat {
                prefetch_keys(blocks, &pieces);
            }
            let mut pairs = match_partition(blocks, &pieces);
            // Two blocks that each have a key once give one pair for it.
            if may_repeat || blocks.len() > 2 {
                pairs.sort_unstable();
            }
            for (block, group) in pairs.iter().flat_map(|&(first, other)| [first, other]) {
                matched[block as usize][group as usize].store(true, Ordering::Relaxed);
            }
            pairs
        });
        Self { partitions: partitions.collect(), matched }
    }

    /// Whether the group is the only one of its key.
    #[inline]
    pub(crate) fn is_alone(&self, block: usize, group: usize) -> bool {
        self.matched.get(block).is_none_or(|flags| !flags[group].load(Ordering::Relaxed))
    }
}

/// A block's groups as a hash and a number each, in the order of their partitions.
struct Scattered {
    entries: Vec<(u32, u32)>,
    ends: Vec<usize>,
}

impl Scattered {
    fn partition(&self, index: usize) -> &[(u32, u32)] {
        &self.entries[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

fn scatter<S: KeySerde>((serde, block): Keyed<'_, S>, partitions: usize) -> Scattered {
    let partition_of = |hash: u64| (hash >> 32) as usize & (partitions - 1);
    let hashes: Vec<u64> = (0..block.len()).map(|group| serde.portable_hash(block.bytes_of(group))).collect();
    let mut ends = vec![0; partitions];
    hashes.iter().for_each(|&hash| ends[partition_of(hash)] += 1);
    // Each starts at its partition's start, and has reached its end when all are placed.
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut entries = vec![(0, 0); hashes.len()];
    for (group, &hash) in (0..).zip(&hashes) {
        let end = &mut ends[partition_of(hash)];
        entries[*end] = (hash as u32, group);
        *end += 1;
    }
    Scattered { entries, ends }
}

fn prefetch_keys<S: KeySerde>(blocks: &[Keyed<'_, S>], pieces: &[&[(u32, u32)]]) {
    for (&(serde, block), piece) in blocks.iter().zip(pieces) {
        let keys = piece.iter().map(|&(_, group)| block.bytes_of(group as usize));
        keys.clone().for_each(|key| prefetch(key.first()));
        keys.for_each(|key| serde.prefetch(key));
    }
}

fn match_partition<S: KeySerde>(blocks: &[Keyed<'_, S>], pieces: &[&[(u32, u32)]]) -> Vec<(Place, Place)> {
    let key_at = |(block, group): Place| {
        let (serde, block) = blocks[block as usize];
        (serde, block.bytes_of(group as usize))
    };
    let len = pieces.iter().map(|piece| piece.len()).sum();
    let (mut slots, mut firsts, mut pairs) = (Slots::with_capacity(len), Vec::with_capacity(len), Vec::new());
    for (block, piece) in (0..).zip(pieces) {
        for &(hash, group) in *piece {
            let place = (block, group);
            let is_match = |entry: u32| {
                let (first_hash, first): (u32, Place) = firsts[entry as usize];
                first_hash == hash && {
                    let [(serde, key), (other, theirs)] = [first, place].map(key_at);
                    serde.is_same_key(key, other, theirs)
                }
            };
            match slots.find(hash, is_match) {
                Ok(entry) => pairs.push((firsts[entry as usize].1, place)),
                Err(vacancy) => {
                    slots.fill(vacancy, firsts.len() as u32);
                    firsts.push((hash, place));
                }
            }
        }
    }
    pairs
}
