//! Estimates how much of a log compaction would keep, without reading it.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

/// About one record is sampled for so many bytes, and every record that is larger.
const BYTES_PER_SAMPLE: usize = 1 << 15;

/// The bytes of each key's last record, unless that is a tombstone. A record is sampled in proportion to its size.
#[derive(Default)]
pub(super) struct LiveBytes {
    hasher: RandomState,
    /// By the hash of its key, the bytes that each sampled record stands for.
    samples: HashMap<u64, usize>,
    estimate: usize,
    /// The bytes of the largest record so far.
    largest: usize,
}

impl LiveBytes {
    /// Notes a write of `key`. A tombstone has no `bytes`.
    #[inline]
    pub(super) fn record(&mut self, partition: u32, key: &[u8], bytes: usize) {
        let hash = self.hasher.hash_one((partition, key));
        let least_sampled = hash as usize % BYTES_PER_SAMPLE + 1;
        self.largest = self.largest.max(bytes);
        if self.largest < least_sampled {
            return;
        }
        let replaced = if bytes >= least_sampled {
            self.estimate += bytes.max(BYTES_PER_SAMPLE);
            self.samples.insert(hash, bytes.max(BYTES_PER_SAMPLE))
        } else {
            self.samples.remove(&hash)
        };
        self.estimate -= replaced.unwrap_or(0);
    }

    pub(super) fn estimate(&self) -> usize {
        self.estimate
    }
}

#[test]
fn it_is_near_the_exact_sum() {
    use quickcheck::{Gen, QuickCheck};

    fn is_near(writes: Vec<(u8, u32, u8)>) -> bool {
        let (mut live, mut model) = (LiveBytes::default(), HashMap::default());
        for (range, bytes, shift) in writes {
            let bytes = (bytes >> 12 >> (shift % 21)) as usize;
            for key in (0..=u8::MAX).map(|key| [range % 16, key]) {
                live.record(0, &key, bytes);
                model.insert(key, bytes);
            }
        }
        let exact: usize = model.values().sum();
        live.estimate().abs_diff(exact) <= exact / 4 + 48 * BYTES_PER_SAMPLE
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(40, 1)).tests(30).quickcheck(is_near as fn(_) -> _);
}
