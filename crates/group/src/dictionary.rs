//! Numbers for byte strings.

use std::hash::BuildHasher;

use crate::cpu::{prefer_huge_pages, prefetch, prefetch_all, relocate};
use crate::hash::{HASHER, WordHasher};
use crate::slots::Slots;

const MAX_INLINE: usize = 15;
/// The length byte of an entry that is stored in the arena.
const IN_ARENA: u8 = 0xff;
/// An entry, its hash, and its rank and place while ranks are built.
pub(crate) const BYTES_PER_ENTRY: usize = 16 + 4 + 8;

/// Up to 15 bytes and then their length; or an offset in the arena, a length and [`IN_ARENA`].
type Entry = [u8; 16];

#[derive(Debug, Default)]
pub(crate) struct Dictionary {
    entries: Vec<Entry>,
    hashes: Vec<u32>,
    arena: Vec<u8>,
    slots: Slots,
    hasher: WordHasher,
}

/// A string that is ready to be looked up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Probe {
    /// The string's entry, if it is short, or else zeros.
    inline: [u64; 2],
    hash: u32,
    guess: u32,
}

impl Dictionary {
    /// Prepares the first `len` of `bytes`. It is quicker if more bytes follow.
    #[inline(always)]
    pub(crate) fn probe(&self, bytes: &[u8], len: usize) -> Probe {
        if len > MAX_INLINE {
            return Probe { inline: [0; 2], hash: HASHER.hash_one(&bytes[..len]) as u32, guess: 0 };
        }
        const MASKS: [u128; MAX_INLINE + 1] = {
            let mut masks = [0; MAX_INLINE + 1];
            let mut len = 0;
            while len <= MAX_INLINE {
                masks[len] = (1 << (8 * len)) - 1;
                len += 1;
            }
            masks
        };
        let text = u128::from_le_bytes(padded(bytes, len)) & MASKS[len];
        let inline = [text as u64, (text >> 64) as u64 | (len as u64) << 56];
        Probe { inline, hash: self.hasher.hash(&inline) as u32, guess: 0 }
    }

    /// Fills `probes` for `spans`, up to the first that is shorter than `shortest` or near the end
    /// of `bytes`, and says how many that is.
    #[inline(never)]
    pub(crate) fn probe_run(
        &self,
        bytes: &[u8],
        spans: &[[u32; 2]],
        shortest: usize,
        probes: &mut [Probe],
    ) -> usize {
        for (row, (&[start, end], probe)) in spans.iter().zip(probes).enumerate() {
            let (len, start) = (end.wrapping_sub(start) as usize, start as usize);
            match bytes.get(start..start + len.max(size_of::<Entry>())) {
                Some(text) if len >= shortest => *probe = self.probe(text, len),
                _ => return row,
            }
            self.slots.prefetch(probe.hash);
        }
        spans.len()
    }

    /// Notes the likely number of each of `probes`, and starts loading what will confirm it.
    #[inline(never)]
    pub(crate) fn guess(&self, probes: &mut [Probe]) {
        for probe in &mut *probes {
            probe.guess = self.slots.guess(probe.hash);
            prefetch(self.entries.get(probe.guess as usize));
        }
        if !self.arena.is_empty() && self.slots.is_large() {
            let entries = probes.iter().filter_map(|probe| self.entries.get(probe.guess as usize));
            entries.for_each(|entry| prefetch_all(self.text_of(entry)));
        }
    }

    /// The number that was guessed for `probe`, if it is that of `text`.
    #[inline(always)]
    pub(crate) fn confirm<'a>(&self, probe: &Probe, text: impl Fn() -> &'a [u8]) -> Option<u32> {
        self.is_entry_of(self.entries.get(probe.guess as usize)?, probe, text).then_some(probe.guess)
    }

    #[inline(always)]
    fn is_entry_of<'a>(&self, entry: &Entry, probe: &Probe, text: impl Fn() -> &'a [u8]) -> bool {
        if probe.inline[1] == 0 { self.text_of(entry) == text() } else { halves(entry) == probe.inline }
    }

    /// The number of `text`, for which `probe` was made, if it has one.
    #[inline(never)]
    pub(crate) fn find(&self, probe: &Probe, text: &[u8]) -> Option<u32> {
        self.slots.find(probe.hash, |id| self.is_entry_of(&self.entries[id as usize], probe, || text)).ok()
    }

    /// The number of `text`, which is added if it has none.
    #[inline]
    pub(crate) fn intern(&mut self, probe: &Probe, text: &[u8]) -> u32 {
        self.find(probe, text).unwrap_or_else(|| self.insert(probe, text))
    }

    /// Adds `text`, which must be new.
    #[inline(never)]
    pub(crate) fn insert(&mut self, probe: &Probe, text: &[u8]) -> u32 {
        if self.len() == self.slots.capacity() {
            self.slots.rebuild(self.hashes.iter().copied());
        }
        let id = self.len() as u32;
        let mut words = probe.inline;
        if text.len() > MAX_INLINE {
            words = [self.arena.len() as u64, text.len() as u64 | u64::from(IN_ARENA) << 56];
            if self.arena.capacity() - self.arena.len() < text.len() {
                let capacity = self.arena.len() * 2 + text.len();
                relocate(&mut self.arena, capacity);
            }
            self.arena.extend_from_slice(text);
        }
        if self.entries.len() == self.entries.capacity() {
            self.entries.reserve(1);
            prefer_huge_pages(&mut self.entries);
        }
        self.entries.push(bytemuck::cast(words.map(u64::to_le)));
        self.hashes.push(probe.hash);
        if let Err(vacancy) = self.slots.find(probe.hash, |_| false) {
            self.slots.fill(vacancy, id);
        }
        id
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> &[u8] {
        self.text_of(&self.entries[id as usize])
    }

    #[inline]
    fn text_of<'a>(&'a self, entry: &'a Entry) -> &'a [u8] {
        match entry[MAX_INLINE] {
            IN_ARENA => {
                let [start, len] = halves(entry);
                &self.arena[start as usize..][..(len << 8 >> 8) as usize]
            }
            len => &entry[..len.into()],
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self, id: u32) {
        if self.arena.is_empty() {
            prefetch(self.entries.get(id as usize))
        } else {
            prefetch_all(self.get(id))
        }
    }

    /// The hash of a string, which is the same in every dictionary of this process.
    #[inline]
    pub(crate) fn hash(&self, id: u32) -> u32 {
        self.hashes[id as usize]
    }

    /// For each string, how many are below it.
    pub(crate) fn ranks(&self) -> Vec<u32> {
        let mut sorted: Vec<u32> = (0..self.len() as u32).collect();
        sorted.sort_unstable_by_key(|&id| self.get(id));
        let mut ranks = vec![0; sorted.len()];
        sorted.iter().zip(0..).for_each(|(&id, rank)| ranks[id as usize] = rank);
        ranks
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.len() * BYTES_PER_ENTRY + self.arena.len() + self.slots.heap_bytes()
    }
}

#[inline(always)]
fn halves(entry: &Entry) -> [u64; 2] {
    bytemuck::cast::<_, [u64; 2]>(*entry).map(u64::from_le)
}

/// The first `len` of `bytes`, followed by anything.
#[inline(always)]
pub(crate) fn padded<const N: usize>(bytes: &[u8], len: usize) -> [u8; N] {
    #[cold]
    fn copy<const N: usize>(text: &[u8]) -> [u8; N] {
        std::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
    }
    bytes.first_chunk().copied().unwrap_or_else(|| copy(&bytes[..len]))
}
