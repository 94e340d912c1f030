//! The mutable map.

mod arena;
mod cursor;
mod filter;
mod meter;
mod page;
mod search;
mod tree;

use std::{fmt, mem};

pub use cursor::MapCursor;
pub(crate) use cursor::MapWalk;
use filter::Filter;
pub use meter::Meter;
use meter::Recorder;
use page::{MAX_INLINE, Page, Payload};
use tree::Contents;

use crate::error::check_len;
use crate::hash::Hash;
use crate::key::{self, Buffer};
use crate::{BATCH, KeyRange, MAX_KEY_LEN, MAX_VALUE_LEN, Result};

/// An ordered map of bytes to bytes, whose snapshots cost the same at any size.
///
/// A key has a value, or a removal marker that hides the key in older [`Layers`](crate::Layers).
/// A clone is a snapshot: it shares every page until one side writes, and is read with no lock.
#[derive(Clone)]
pub struct Map {
    root: Page,
    contents: Contents,
    filter: Option<Filter>,
    /// Last, so that it records what dropping the other fields has freed.
    recorder: Recorder,
}

impl Map {
    /// An empty map.
    pub fn new() -> Self {
        Self::empty(None, None)
    }

    /// An empty map that is to lie over runs in [`Layers`](crate::Layers). For up to four more bytes a
    /// key, it lets most look-ups of keys that it lacks pass by without a search.
    pub fn with_filter() -> Self {
        Self::empty(Some(Filter::new(0)), None)
    }

    /// An empty map whose memory, and that of its snapshots, counts on `meter`. It has a filter, as
    /// [`with_filter`](Self::with_filter) gives, if `has_filter`.
    pub fn metered(meter: &Meter, has_filter: bool) -> Self {
        Self::empty(has_filter.then(|| Filter::new(0)), Some(meter.clone()))
    }

    fn empty(filter: Option<Filter>, meter: Option<Meter>) -> Self {
        let mut contents = Contents::default();
        let map = Self { root: contents.empty_root(), contents, filter, recorder: Recorder(meter) };
        map.recorder.record();
        map
    }

    /// The map as it is now, whatever is written later.
    #[must_use]
    pub fn snapshot(&self) -> Self {
        self.clone()
    }

    /// The number of entries, markers included.
    pub fn len(&self) -> usize {
        self.contents.entries
    }

    /// Whether it has neither values nor markers.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it holds, including what it shares with snapshots.
    pub fn heap_bytes(&self) -> usize {
        self.contents.page_bytes
            + self.contents.arena.heap_bytes()
            + self.filter.as_ref().map_or(0, Filter::heap_bytes)
    }

    /// Sets the value of `key`. Fails only past [`MAX_KEY_LEN`] or [`MAX_VALUE_LEN`].
    #[inline]
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.put_parts(key.as_ref(), &[value.as_ref()])
    }

    /// Sets the value of `key` to `parts`, one after another.
    pub fn put_parts(&mut self, key: &[u8], parts: &[&[u8]]) -> Result<()> {
        let len = checked_len(key, parts)?;
        let mut joined;
        let payload = match parts {
            _ if len > MAX_INLINE => Payload::Stored(self.contents.arena.push(parts)),
            [value] => Payload::Inline(value),
            _ => {
                joined = [0; MAX_INLINE];
                let mut end = 0;
                for part in parts {
                    key::copy(&mut joined[end..], part);
                    end += part.len();
                }
                Payload::Inline(&joined[..len])
            }
        };
        self.write(key, payload);
        Ok(())
    }

    /// Gives `key` a removal marker in place of any value. Fails only past [`MAX_KEY_LEN`].
    pub fn mark_removed(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        checked_len(key.as_ref(), &[])?;
        self.write(key.as_ref(), Payload::Marker);
        Ok(())
    }

    fn write(&mut self, key: &[u8], payload: Payload<'_>) {
        if self.contents.put(&mut self.root, key, payload)
            && let Some(filter) = &mut self.filter
        {
            filter.add(Hash::new(key));
        }
        self.maintain();
    }

    /// Forgets the value or marker of `key`, and says whether it had one.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> bool {
        let was_there = self.contents.remove(&mut self.root, key.as_ref());
        self.maintain();
        was_there
    }

    /// Gives back the room of replaced values, and renews the filter, once either is worth a pass
    /// over the map.
    #[inline]
    fn maintain(&mut self) {
        if self.contents.arena.is_wasteful(self.contents.page_bytes) {
            let old = mem::take(&mut self.contents.arena);
            self.contents.move_values(&mut self.root, &old);
        }
        if self.filter.as_ref().is_some_and(|filter| filter.is_outgrown(self.len())) {
            let mut filter = Filter::new(self.len());
            self.root.for_each_key(&mut Buffer::default(), &mut |key| filter.add(Hash::new(key)));
            self.filter = Some(filter);
        }
        self.recorder.record();
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.entry(key.as_ref()).flatten()
    }

    /// Like [`get`](Self::get), but a marker is `Some(None)`.
    pub fn entry(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let leaf = self.root.leaf(key, self.contents.is_large());
        leaf.search(key).ok().map(|at| self.contents.value(leaf.payload(at)))
    }

    /// Whether `key` has a value or a marker.
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        (self.filter.is_none() || self.may_have(Hash::new(key))) && self.entry(key).is_some()
    }

    /// About how many entries are in `range`. It reads two paths of the tree, and takes pages to be equally full.
    pub fn estimate(&self, range: &KeyRange) -> u64 {
        let share_below = |key: &[u8]| {
            let (mut page, mut below, mut width) = (&self.root, 0.0, 1.0);
            while page.level() > 0 {
                let at = page.route(key);
                width /= page.len() as f64;
                below += at as f64 * width;
                page = page.child(at);
            }
            below + width * page.search(key).unwrap_or_else(|at| at) as f64 / page.len().max(1) as f64
        };
        ((range.end().map_or(1.0, share_below) - share_below(range.start())) * self.len() as f64).round()
            as u64
    }

    /// False only if the map has no entry for the key of `hash`.
    #[inline]
    pub(crate) fn may_have(&self, hash: Hash) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_have(hash))
    }

    /// The value of each of `keys`. On a large map this is faster than a `get` for each, since the
    /// waits for memory overlap.
    pub fn get_batch<K: AsRef<[u8]>>(&self, keys: &[K]) -> Vec<Option<&[u8]>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(BATCH) {
            self.entries(keys, |_, entry| values.push(entry.flatten()));
        }
        values
    }

    /// Starts loading the pages where `keys` are or would be, so that the waits for them overlap.
    pub fn prefetch(&self, keys: &[&[u8]]) {
        if self.contents.is_large() {
            for keys in keys.chunks(BATCH) {
                self.root.leaves(keys)[..keys.len()].iter().for_each(|leaf| leaf.prefetch());
            }
        }
    }

    /// Tells `found` the place and entry of each of up to [`BATCH`] keys, in order.
    #[inline]
    pub(crate) fn entries<'a, K: AsRef<[u8]>>(
        &'a self,
        keys: &[K],
        mut found: impl FnMut(usize, Option<Option<&'a [u8]>>),
    ) {
        let mut slices = [&[][..]; BATCH];
        slices.iter_mut().zip(keys).for_each(|(slice, key)| *slice = key.as_ref());
        self.root.search_all(&slices[..keys.len()], |at, leaf, place| {
            let payload = place.map(|place| leaf.payload(place));
            if let Some(Payload::Stored(stored)) = payload {
                self.contents.arena.prefetch(stored);
            }
            found(at, payload.map(|payload| self.contents.value(payload)));
        });
    }

    /// About `count` or more keys, spread evenly over `range`, each with the number of entries that
    /// it stands for.
    pub(crate) fn sample(&self, range: &KeyRange, count: usize, samples: &mut Vec<(Vec<u8>, f64)>) {
        let mut pages = vec![(&self.root, self.len() as f64)];
        loop {
            let (before, mut below) = (samples.len(), Vec::new());
            for (page, entries) in pages {
                let share = entries / page.len() as f64;
                let keyed = page.items().skip(usize::from(page.level() > 0));
                let keys = keyed.map(|item| [item.front, item.back].concat());
                samples.extend(keys.filter(|key| range.contains(key)).map(|key| (key, share)));
                if page.level() > 0 {
                    let last = range.end().map_or(page.len() - 1, |end| page.route(end));
                    below.extend((page.route(range.start())..=last).map(|at| (page.child(at), share)));
                }
            }
            if below.is_empty() || samples.len() - before >= count {
                return;
            }
            samples.truncate(before);
            pages = below;
        }
    }
}

/// The length of the value that `parts` make up, if the entry is within the limits.
#[inline]
fn checked_len(key: &[u8], parts: &[&[u8]]) -> Result<usize> {
    let len = parts.iter().map(|part| part.len()).fold(0, usize::saturating_add);
    check_len("key", key.len(), MAX_KEY_LEN)?;
    check_len("value", len, MAX_VALUE_LEN)?;
    Ok(len)
}

impl Default for Map {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("len", &self.len()).field("heap_bytes", &self.heap_bytes()).finish()
    }
}
