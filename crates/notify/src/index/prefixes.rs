//! The prefixes that a key starts with: one hash look-up for each length in use.

use super::operands::{Members, Operands, Slot};

#[derive(Default)]
pub(super) struct Prefixes {
    operands: Operands,
    /// Each length in use, rising, and how many prefixes have it.
    lengths: Vec<(usize, usize)>,
}

impl Prefixes {
    #[inline]
    pub(super) fn find(&self, key: &[u8], found: impl FnMut(&[Slot])) {
        self.operands.find_prefixes(key, self.lengths.iter().map(|&(len, _)| len), found);
    }

    /// The members of `prefix`, which is added if it is new.
    pub(super) fn entry(&mut self, prefix: &[u8]) -> &mut Members {
        let members = self.operands.entry(prefix);
        if members.is_empty() {
            match self.lengths.binary_search_by_key(&prefix.len(), |&(len, _)| len) {
                Ok(at) => self.lengths[at].1 += 1,
                Err(at) => self.lengths.insert(at, (prefix.len(), 1)),
            }
        }
        members
    }

    pub(super) fn remove(&mut self, prefix: &[u8]) {
        self.operands.remove(prefix);
        let at = self.lengths.partition_point(|&(len, _)| len < prefix.len());
        self.lengths[at].1 -= 1;
        if self.lengths[at].1 == 0 {
            self.lengths.remove(at);
        }
    }
}
