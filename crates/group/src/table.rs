//! Finding the group of each key, or making it.

use std::mem;
use std::sync::Arc;

use hashbrown::HashSet;

use crate::block::{Block, Layout};
use crate::column::BATCH_ROWS;
use crate::cpu::{prefetch, prefetch_ends};
use crate::direct::DirectIndex;
use crate::hash::WordHasher;
use crate::pre_aggregate::PreAggregate;
use crate::slots::Slots;

/// What sorting the groups, or matching them with other threads', will need for each.
const FINISHING_BYTES: usize = 16;
/// With so many groups and hardly a repeated key, look-ups are put off until the end.
const APPEND_FROM: usize = 1 << 17;
/// So many groups are likely to stay in the nearer caches.
const NEAR_GROUPS: usize = 1 << 12;
/// A block of up to this size grows eightfold.
const SMALL_BLOCK_BYTES: usize = 2 << 20;
const MAX_BLOCK_BYTES: usize = 64 << 20;

/// A hash table of groups with keys of whole words.
///
/// When nearly every key is new, it stops looking and gives each row a group of its own, so a key may
/// then have several. Matching them afterwards, in partitions that fit the cache, is much cheaper.
pub(crate) struct GroupTable {
    /// Where new groups go.
    pub(crate) open: Block,
    /// What is still to be added to those groups.
    pub(crate) pre_aggregate: PreAggregate,
    full: Vec<Block>,
    full_bytes: usize,
    budget: usize,
    slots: Slots,
    hasher: WordHasher,
    /// `None` once it has met a batch that it cannot index. Until then `slots` is empty.
    direct: Option<DirectIndex>,
    /// How many rows the open block has taken.
    rows: usize,
    mode: Mode,
}

enum Mode {
    /// Keys are looked up, until nearly all prove new.
    Watching,
    /// Each row is a new group, until keys prove to recur after all.
    Appending(Sample),
    /// Keys are looked up for good.
    LookingUp,
}

/// The hashes of one key in 256, and of about one row in 128. The first shows keys that all recur, and the
/// second a few that recur very often.
#[derive(Default)]
struct Sample {
    kinds: [(usize, HashSet<u32>); 2],
    batches: usize,
}

impl Sample {
    fn add(&mut self, hashes: &[u32]) {
        let [by_key, by_row] = &mut self.kinds;
        let note = |(rows, seen): &mut (usize, HashSet<u32>), hash: &u32| {
            seen.insert(*hash);
            *rows += 1;
        };
        hashes.iter().filter(|&&hash| hash < 1 << 24).for_each(|hash| note(by_key, hash));
        if hashes.len() > 1 || self.batches.is_multiple_of(BATCH_ROWS) {
            hashes.iter().take(1).for_each(|hash| note(by_row, hash));
        }
        self.batches += 1;
    }

    fn keys_recur(&self) -> bool {
        self.kinds.iter().any(|(rows, seen)| *rows > 64 + seen.len() * 3 / 2)
    }
}

/// The keys of a batch: a run of [`BATCH_ROWS`] words for each word of the key.
#[derive(Clone, Copy)]
struct Keys<'a, const WIDTH: usize>(&'a [[u64; BATCH_ROWS]]);

impl<const WIDTH: usize> Keys<'_, WIDTH> {
    /// A `WIDTH` of 0 stands for any.
    #[inline(always)]
    fn words(self, row: usize) -> impl Iterator<Item = u64> {
        let width = if WIDTH == 0 { self.0.len() } else { WIDTH };
        self.0[..width].iter().map(move |column| column[row % BATCH_ROWS])
    }

    #[inline(always)]
    fn is_at(self, row: usize, words: &[u64], start: usize) -> bool {
        self.words(row).enumerate().all(|(index, key)| key == words[start + index])
    }

    /// Makes a group for the key of `row`.
    #[inline(always)]
    fn add_to(self, block: &mut Block, row: usize) -> u32 {
        block.extend(1).iter_mut().zip(self.words(row)).for_each(|(word, key)| *word = key);
        block.len() as u32 - 1
    }

    #[inline(never)]
    fn hash_all(self, hasher: WordHasher, hashes: &mut [u32]) {
        for (row, hash) in hashes.iter_mut().enumerate().take(BATCH_ROWS) {
            *hash = hasher.hash_each(self.words(row)) as u32;
        }
    }
}

/// Turns `hashes` into groups, from the row `first` up to the first key that is unknown, and returns that row.
/// It is a function of its own so that all it needs stays in registers.
#[inline(never)]
fn known<const WIDTH: usize>(
    slots: &Slots,
    (words, stride): (&[u64], usize),
    keys: Keys<'_, WIDTH>,
    hashes: &mut [u32],
    first: usize,
) -> usize {
    let rows = hashes.len().min(BATCH_ROWS);
    for (row, hash) in (first..rows).zip(&mut hashes[first..rows]) {
        match slots.find(*hash, |group| keys.is_at(row, words, group as usize * stride)) {
            Ok(group) => *hash = group,
            Err(_) => return row,
        }
    }
    rows
}

impl GroupTable {
    pub(crate) fn new(layout: Arc<Layout>, budget: usize, may_append: bool) -> Self {
        let (pre_aggregate, full, slots, hasher) = Default::default();
        let open = Block::new(layout, 0);
        Self {
            open,
            pre_aggregate,
            full,
            full_bytes: 0,
            budget,
            slots,
            hasher,
            direct: Some(DirectIndex::new(budget / 16)),
            rows: 0,
            mode: if may_append { Mode::Watching } else { Mode::LookingUp },
        }
    }

    /// Fills `groups` with the group in [`open`](Self::open) of each key. `keys` has a column for each
    /// word of the key.
    pub(crate) fn find_all(&mut self, keys: &[[u64; BATCH_ROWS]], groups: &mut [u32]) {
        if keys.is_empty() && self.open.len() == 1 {
            self.rows += groups.len();
            return groups.fill(0);
        }
        self.make_room(groups.len());
        self.rows += groups.len();
        if let Mode::Appending(_) = self.mode {
            return self.append_all(Keys(keys), groups);
        }
        if let Some(direct) = &mut self.direct {
            if direct.locate(keys, groups.len()) {
                // It has seen every key, so one that it lacks is new.
                return direct.fill(groups, |row| Keys::<0>(keys).add_to(&mut self.open, row));
            }
            self.direct = None;
            self.rebuild_slots();
        }
        self.hash_all(keys, groups);
    }

    fn make_room(&mut self, rows: usize) {
        let (len, group_bytes) = (self.open.len(), self.open.layout.stride * size_of::<u64>());
        match &self.mode {
            Mode::Appending(sample) if sample.keys_recur() => self.start_block(Mode::LookingUp, rows),
            _ if self.open.spare() >= rows => {}
            Mode::Watching if len >= APPEND_FROM && self.rows - len < len / 16 => {
                self.start_block(Mode::Appending(Sample::default()), rows);
            }
            Mode::Appending(_) => {
                let capacity = (len * 8).min(MAX_BLOCK_BYTES.min(self.budget / 16) / group_bytes).max(rows);
                let mode = mem::replace(&mut self.mode, Mode::LookingUp);
                self.start_block(mode, capacity);
            }
            _ => {
                let affordable = self.budget.saturating_sub(self.heap_bytes()) / (group_bytes * 2);
                // Each move touches fresh pages, which costs more than filling them. Room that is unused costs nothing.
                let is_small = len * group_bytes <= SMALL_BLOCK_BYTES.min(self.budget / 128);
                let wanted = if is_small { 7 * len } else { len };
                self.open.grow(len + wanted.min(affordable).max(len / 4).max(rows));
            }
        }
    }

    fn start_block(&mut self, mode: Mode, capacity: usize) {
        self.pre_aggregate.empty_into(&mut self.open);
        (self.mode, self.rows) = (mode, 0);
        (self.slots, self.direct) = (Slots::default(), Some(DirectIndex::new(self.budget / 16)));
        self.full_bytes += self.open.heap_bytes() + self.open.len() * FINISHING_BYTES;
        let next = Block::new(Arc::clone(&self.open.layout), capacity);
        self.full.push(mem::replace(&mut self.open, next));
    }

    fn append_all(&mut self, keys: Keys<'_, 0>, groups: &mut [u32]) {
        if let Mode::Appending(sample) = &mut self.mode {
            keys.hash_all(self.hasher, groups);
            sample.add(groups);
        }
        let (first, stride) = (self.open.len() as u32, self.open.layout.stride);
        let new = self.open.extend(groups.len()).chunks_exact_mut(stride);
        for (row, (words, group)) in new.zip(groups).enumerate() {
            words.iter_mut().zip(keys.words(row)).for_each(|(word, key)| *word = key);
            *group = first + row as u32;
        }
    }

    fn hash_all(&mut self, keys: &[[u64; BATCH_ROWS]], groups: &mut [u32]) {
        match keys.len() {
            1 => self.probe_all(Keys::<1>(keys), groups),
            2 => self.probe_all(Keys::<2>(keys), groups),
            3 => self.probe_all(Keys::<3>(keys), groups),
            _ => self.probe_all(Keys::<0>(keys), groups),
        }
    }

    fn probe_all<const WIDTH: usize>(&mut self, keys: Keys<'_, WIDTH>, groups: &mut [u32]) {
        // Each row's hash waits in the place of its group.
        keys.hash_all(self.hasher, groups);
        if self.slots.is_large() {
            return self.probe_far(keys, groups);
        }
        let mut row = 0;
        loop {
            row = known(&self.slots, (&self.open.words, self.open.layout.stride), keys, groups, row);
            let Some(hash) = groups.get_mut(row) else { return };
            *hash = self.insert(keys, row, *hash);
            row += 1;
        }
    }

    /// Guesses every row's group first, so that the waits for memory overlap, and then checks the guesses.
    fn probe_far<const WIDTH: usize>(&mut self, keys: Keys<'_, WIDTH>, groups: &mut [u32]) {
        let (words, stride, len) = (&self.open.words[..], self.open.layout.stride, self.open.len());
        let (mut guesses, mut missed, mut misses) = ([0; BATCH_ROWS], [0; BATCH_ROWS], 0);
        groups.iter().for_each(|&hash| self.slots.prefetch(hash));
        for (guess, &hash) in guesses.iter_mut().zip(&*groups) {
            // A large index has groups.
            *guess = self.slots.guess(hash).min(len as u32 - 1);
            prefetch(words.get(*guess as usize * stride));
        }
        for (row, (&guess, group)) in guesses.iter().zip(&mut *groups).enumerate() {
            let held = &words[guess as usize * stride..];
            let is_right = keys.words(row).zip(held).fold(0, |bits, (key, held)| bits | (key ^ held)) == 0;
            *group = std::hint::select_unpredictable(is_right, guess, *group);
            missed[misses % BATCH_ROWS] = row;
            misses += usize::from(!is_right);
        }
        for &row in &missed[..misses] {
            let (hash, words) = (groups[row], &self.open.words);
            let found = self.slots.find(hash, |group| keys.is_at(row, words, group as usize * stride));
            groups[row] = found.unwrap_or_else(|_| self.insert(keys, row, hash));
        }
    }

    fn insert<const WIDTH: usize>(&mut self, keys: Keys<'_, WIDTH>, row: usize, hash: u32) -> u32 {
        if self.open.len() == self.slots.capacity() {
            self.rebuild_slots();
        }
        let group = keys.add_to(&mut self.open, row);
        if let Err(vacancy) = self.slots.find(hash, |_| false) {
            self.slots.fill(vacancy, group);
        }
        group
    }

    fn rebuild_slots(&mut self) {
        let Self { open, slots, hasher, .. } = self;
        let key_of = |group| &open.words_of(group)[..open.layout.key_words];
        slots.rebuild((0..open.len()).map(|group| hasher.hash(key_of(group)) as u32));
    }

    /// What it holds, and what finishing its groups will add.
    pub(crate) fn heap_bytes(&self) -> usize {
        let indexes = self.slots.heap_bytes() + self.direct.as_ref().map_or(0, DirectIndex::heap_bytes);
        self.full_bytes
            + self.open.heap_bytes()
            + self.open.len() * FINISHING_BYTES
            + indexes
            + self.pre_aggregate.heap_bytes()
    }

    /// Starts loading `groups`, if they are likely to be far away.
    pub(crate) fn prefetch(&self, groups: &[u32]) {
        if self.open.len() > NEAR_GROUPS && !matches!(self.mode, Mode::Appending(_)) {
            let (words, stride) = (&self.open.words[..], self.open.layout.stride);
            groups.iter().for_each(|&group| prefetch_ends(&words[group as usize * stride..][..stride]));
        }
    }

    /// Whether keys recur enough for pre-aggregation to save time.
    pub(crate) fn keys_recur(&self) -> bool {
        self.rows >= 2 * self.open.len()
    }

    /// Whether a key may have more than one group.
    pub(crate) fn may_repeat(&self) -> bool {
        !self.full.is_empty()
    }

    pub(crate) fn into_blocks(mut self) -> Vec<Block> {
        self.pre_aggregate.empty_into(&mut self.open);
        self.full.push(self.open);
        self.full
    }
}
