//! Finds the last record of each key, with one bit a record and a bounded table of keys.
//!
//! Keys are known by a keyed 128-bit hash, which nobody can make collide. When the table fills, its entries are
//! spilled into parts by hash, and each part later fits in the table by itself.

use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use keyfold_log::{Draft, Error, Result, random_id};
use keyfold_runtime::check_cancelled;
use keyfold_wire::Reader;
use siphasher::sip128::SipHasher13;

use crate::header;

const ENTRY_LEN: usize = 24;
const CHUNK_LEN: usize = 512 * ENTRY_LEN;

pub(super) struct Survivors<F> {
    hasher: SipHasher13,
    capacity: usize,
    /// The index of each key's latest record.
    latest: HashMap<[u64; 2], u64>,
    /// A bit for each record.
    superseded: Vec<u64>,
    count: u64,
    parts: Vec<Part>,
    spill: Option<Draft>,
    spilled_bytes: u64,
    open_spill: F,
}

/// The spilled entries whose hashes fall together, oldest first.
#[derive(Clone, Default)]
struct Part {
    /// Where its full chunks are in the spill file.
    chunks: Vec<u64>,
    rest: Vec<u8>,
}

impl<F: Fn() -> Result<Draft>> Survivors<F> {
    pub(super) fn new(records: u64, capacity: usize, open_spill: F) -> Self {
        let capacity = capacity.max(1);
        Self {
            hasher: SipHasher13::new_with_keys(random_id(), random_id()),
            capacity,
            latest: HashMap::default(),
            superseded: Vec::with_capacity(records.div_ceil(64) as usize),
            count: 0,
            parts: vec![Part::default(); records as usize / capacity + 1],
            spill: None,
            spilled_bytes: 0,
            open_spill,
        }
    }

    /// Takes the key of the next record.
    #[inline]
    pub(super) fn push(&mut self, key: &[u8]) -> Result<()> {
        if self.count.is_multiple_of(64) {
            self.superseded.push(0);
        }
        let hash = self.hasher.hash(key);
        self.note([hash.h1, hash.h2], self.count);
        self.count += 1;
        if self.latest.len() >= self.capacity { self.spill() } else { Ok(()) }
    }

    #[inline]
    fn note(&mut self, hash: [u64; 2], index: u64) {
        if let Some(earlier) = self.latest.insert(hash, index) {
            self.superseded[earlier as usize / 64] |= 1 << (earlier % 64);
        }
    }

    fn spill(&mut self) -> Result<()> {
        let spill = self.spill.take().map_or_else(&self.open_spill, Ok)?;
        let (spill, part_count) = (self.spill.insert(spill), self.parts.len());
        for ([high, low], index) in self.latest.drain() {
            let part = &mut self.parts[high as usize % part_count];
            header::put_words(&mut part.rest, &[high, low, index]);
            if part.rest.len() == CHUNK_LEN {
                spill.append(&part.rest)?;
                part.chunks.push(self.spilled_bytes);
                part.rest.clear();
                self.spilled_bytes += CHUNK_LEN as u64;
            }
        }
        Ok(())
    }

    /// For each record in turn, whether it is the last of its key.
    pub(super) fn finish(mut self) -> Result<impl Iterator<Item = bool> + use<F>> {
        if self.spill.is_some() {
            self.spill()?;
        }
        if let Some(spill) = self.spill.take() {
            let (file, mut chunk) = (spill.file(), vec![0; CHUNK_LEN]);
            for part in std::mem::take(&mut self.parts) {
                check_cancelled()?;
                for byte in part.chunks {
                    file.as_file()
                        .read_exact_at(&mut chunk, byte)
                        .map_err(|cause| Error::io(file.path(), cause))?;
                    self.note_all(&chunk);
                }
                self.note_all(&part.rest);
                self.latest.clear();
            }
        }
        let superseded = self.superseded;
        Ok((0..self.count).map(move |index| superseded[index as usize / 64] & 1 << (index % 64) == 0))
    }

    fn note_all(&mut self, entries: &[u8]) {
        let mut reader = Reader::new(entries);
        while let Ok([high, low, index]) = header::words(&mut reader) {
            self.note([high, low], index.min(self.count - 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use keyfold_log::Files;
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    fn agrees_with_a_map(keys: Vec<u16>, capacity: u16) -> bool {
        let dir = tempfile::tempdir().unwrap();
        let open_spill = || Files::default().draft(&dir.path().join("spill"));
        let keys: Vec<_> = keys.iter().map(|key| key % 2500).collect();
        let mut survivors = Survivors::new(keys.len() as u64, usize::from(capacity % 3000), open_spill);
        keys.iter().for_each(|key| survivors.push(&key.to_le_bytes()).unwrap());
        let last: HashMap<_, _> = keys.iter().zip(0..).collect();
        survivors.finish().unwrap().eq(keys.iter().zip(0..).map(|(key, index)| last[key] == index))
    }

    #[test]
    fn the_last_record_of_each_key_survives_with_or_without_spilling() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(6000, 1)).tests(30);
        check.quickcheck(agrees_with_a_map as fn(_, _) -> _);
    }
}
