//! The groups of a live aggregate, found by their keys. All their memory is counted before it is taken.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use keyfold_group::{Aggregator, GroupState};
use keyfold_index::prefetch;
use keyfold_runtime::MemoryMeter;
use keyfold_table::{Error, ErrorKind, Result};
use slab::Slab;
use smallvec::SmallVec;

pub(super) type GroupId = u32;

/// More groups than this do not stay in the processor's cache.
const CACHED_GROUPS: usize = 1024;
/// Room for so many groups is kept, however few there are.
const KEPT_GROUPS: usize = 256;
/// What the allocator adds to each allocation.
const ALLOCATION_BYTES: usize = 24;

#[derive(Default)]
pub(super) struct GroupMap {
    pub(super) all: Slab<LiveGroup>,
    /// Each group's hash is beside its id, so that the group can be fetched before its key is compared.
    by_key: HashTable<(u32, GroupId)>,
    hasher: RandomState,
    /// Those that may have changed since the last commit, each once.
    pub(super) touched: Vec<GroupId>,
}

/// One cache line.
pub(super) struct LiveGroup {
    /// Its [printed](crate::printed) key, and then its cells as of the last commit, if it had a row then.
    row: SmallVec<[u8; 24]>,
    pub(super) state: GroupState,
    key_len: u32,
    has_row: bool,
    pub(super) is_touched: bool,
}

impl GroupMap {
    #[inline]
    pub(super) fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// The group `key`, which is made if it is new.
    #[inline]
    pub(super) fn find_or_add(
        &mut self,
        hash: u32,
        key: &[u8],
        aggregators: &[Aggregator],
        meter: &mut MemoryMeter,
    ) -> Result<GroupId> {
        match self
            .by_key
            .find(spread(hash), |&(other, id)| other == hash && self.all[id as usize].key() == key)
        {
            Some(&(_, id)) => Ok(id),
            None => self.insert(hash, key, aggregators, meter),
        }
    }

    #[inline]
    pub(super) fn touch(&mut self, id: GroupId, meter: &mut MemoryMeter) -> Result<&mut LiveGroup> {
        let group = &mut self.all[id as usize];
        if !std::mem::replace(&mut group.is_touched, true) {
            meter.grow(&mut self.touched, 1)?;
            self.touched.push(id);
        }
        Ok(group)
    }

    /// Starts loading the groups that probably have these hashes, so that their cache misses overlap.
    #[inline]
    pub(super) fn prefetch(&self, hashes: impl Iterator<Item = u32>) {
        if self.all.len() > CACHED_GROUPS {
            let guesses =
                hashes.filter_map(|hash| self.by_key.find(spread(hash), |&(other, _)| other == hash));
            let ids: SmallVec<[GroupId; 128]> = guesses.map(|&(_, id)| id).collect();
            let groups: SmallVec<[&LiveGroup; 128]> = ids.iter().map(|&id| &self.all[id as usize]).collect();
            groups
                .iter()
                .for_each(|&group| prefetch(std::ptr::from_ref(group).cast(), size_of::<LiveGroup>()));
            groups.iter().for_each(|group| group.state.prefetch());
            groups.iter().for_each(|group| group.state.prefetch_values());
        }
    }

    #[cold]
    fn insert(
        &mut self,
        hash: u32,
        key: &[u8],
        aggregators: &[Aggregator],
        meter: &mut MemoryMeter,
    ) -> Result<GroupId> {
        let too_large =
            |_| Error::new(ErrorKind::Limit, "a live query holds at most 2^32 groups, with keys under 4 GiB");
        let id = GroupId::try_from(self.all.vacant_key()).map_err(too_large)?;
        let key_len = u32::try_from(key.len()).map_err(too_large)?;
        if self.all.len() == self.all.capacity() {
            let more = self.all.len() / 4 + 1;
            meter.charge(more * size_of::<LiveGroup>())?;
            self.all.reserve_exact(more);
        }
        let index_bytes = self.by_key.allocation_size();
        if self.by_key.len() == self.by_key.capacity() {
            meter.make_room(2 * index_bytes)?;
        }
        let state = GroupState::new(aggregators);
        let group =
            LiveGroup { row: SmallVec::from_slice(key), state, key_len, has_row: false, is_touched: false };
        let group_bytes = group.heap_bytes();
        self.all.insert(group);
        self.by_key.insert_unique(spread(hash), (hash, id), |&(hash, _)| spread(hash));
        meter.recount(index_bytes, self.by_key.allocation_size() + group_bytes)?;
        Ok(id)
    }

    pub(super) fn remove(&mut self, id: GroupId, meter: &mut MemoryMeter) {
        let group = self.all.remove(id as usize);
        meter.release(group.heap_bytes());
        if let Ok(entry) = self.by_key.find_entry(spread(self.hash(group.key())), |&(_, other)| other == id) {
            entry.remove();
        }
    }

    /// Frees the room of groups that have gone, once that is most of it. Ids change, so no group may be touched.
    #[inline]
    pub(super) fn shrink(&mut self, meter: &mut MemoryMeter) {
        if self.all.capacity() > KEPT_GROUPS.max(4 * self.all.len()) {
            self.compact(meter);
        }
    }

    #[cold]
    fn compact(&mut self, meter: &mut MemoryMeter) {
        let bytes = |map: &Self| map.all.capacity() * size_of::<LiveGroup>() + map.by_key.allocation_size();
        let before = bytes(self);
        self.by_key = HashTable::new();
        self.all.compact(|_, _, _| true);
        self.by_key.reserve(self.all.len(), |&(hash, _)| spread(hash));
        for (id, group) in &self.all {
            let hash = self.hash(group.key());
            self.by_key.insert_unique(spread(hash), (hash, id as GroupId), |&(hash, _)| spread(hash));
        }
        meter.release(before - bytes(self));
    }
}

/// The table takes its bucket from the low bits and its tag from the high ones.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl LiveGroup {
    #[inline]
    pub(super) fn key(&self) -> &[u8] {
        &self.row[..self.key_len as usize]
    }

    /// Its row as of the last commit.
    #[inline]
    pub(super) fn row(&self) -> Option<&[u8]> {
        self.has_row.then_some(&self.row)
    }

    #[inline]
    pub(super) fn set_row(&mut self, row: &[u8], meter: &mut MemoryMeter) -> Result<()> {
        if row.len() > self.row.capacity() {
            // With a little to spare, a cell that gains a digit does not move the row.
            let capacity = row.len() + 8;
            meter.recount(self.row_bytes(), capacity + ALLOCATION_BYTES)?;
            self.row.grow(capacity);
        }
        self.row.clear();
        self.row.extend_from_slice(row);
        self.has_row = true;
        Ok(())
    }

    fn row_bytes(&self) -> usize {
        if self.row.spilled() { self.row.capacity() + ALLOCATION_BYTES } else { 0 }
    }

    fn heap_bytes(&self) -> usize {
        self.row_bytes() + self.state.heap_bytes()
    }
}
