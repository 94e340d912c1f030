//! Walking a map.

use std::mem;
use std::ops::{ControlFlow, Range};

use smallvec::SmallVec;

use super::Map;
use super::page::{Page, Payload};
use crate::key::{self, Buffer};
use crate::{Direction, Entry, KeyRange, Row};

impl Map {
    /// A cursor over `range` of the map as it is now.
    pub fn cursor(&self, range: &KeyRange, direction: Direction) -> MapCursor {
        let mut key = Buffer::default();
        MapCursor { walk: MapWalk::new(self.clone(), range, direction, &mut key), key }
    }

    /// Gives `visit` each key that starts with `prefix` and has a value, in two parts, and that value, until it returns false.
    /// For a few entries this is quicker than a cursor, since it takes no snapshot. False if `visit` stopped it.
    pub fn visit(&self, prefix: &[u8], visit: &mut impl FnMut([&[u8]; 2], &[u8]) -> bool) -> bool {
        self.visit_page(&self.root, prefix, visit).break_value().unwrap_or(true)
    }

    fn visit_page(
        &self,
        page: &Page,
        prefix: &[u8],
        visit: &mut impl FnMut([&[u8]; 2], &[u8]) -> bool,
    ) -> ControlFlow<bool> {
        if page.level() > 0 {
            return (page.route(prefix)..page.len())
                .try_for_each(|at| self.visit_page(page.child(at), prefix, visit));
        }
        let (front, back) = prefix.split_at(prefix.len().min(page.prefix().len()));
        for (suffix, payload) in page.entries(page.search(prefix).unwrap_or_else(|at| at)..page.len()) {
            if !(key::starts_with(suffix, back) && key::starts_with(page.prefix(), front)) {
                return ControlFlow::Break(true);
            }
            if self.contents.value(payload).is_some_and(|value| !visit([page.prefix(), suffix], value)) {
                return ControlFlow::Break(false);
            }
        }
        ControlFlow::Continue(())
    }

    /// The lowest key that has a value, and that value.
    pub fn first(&self) -> Option<Row> {
        self.edge(Direction::Forward)
    }

    /// The highest key that has a value, and that value.
    pub fn last(&self) -> Option<Row> {
        self.edge(Direction::Reverse)
    }

    fn edge(&self, direction: Direction) -> Option<Row> {
        self.cursor(&KeyRange::all(), direction).next_row().map(|(key, value)| (key.to_vec(), value.to_vec()))
    }
}

/// Lends the entries of a range of a [`Map`], one at a time. It holds a snapshot of its own.
pub struct MapCursor {
    walk: MapWalk,
    key: Buffer,
}

impl MapCursor {
    /// The next key that has a value, and that value.
    #[inline]
    pub fn next_row(&mut self) -> Option<(&[u8], &[u8])> {
        while self.walk.advance(&mut self.key) {
            if !matches!(self.walk.leaf.payload(self.walk.at), Payload::Marker) {
                return self.walk.value().map(|value| (&*self.key, value));
            }
        }
        None
    }

    /// The next key, and its value or `None` for a marker.
    #[inline]
    pub fn next_entry(&mut self) -> Option<Entry<'_>> {
        self.walk.advance(&mut self.key).then(|| (&*self.key, self.walk.value()))
    }

    /// Calls `visit` with each remaining key that has a value. This is the fastest way to read them.
    #[inline]
    pub fn for_each_row(self, mut visit: impl FnMut(&[u8], &[u8])) {
        let Self { mut walk, mut key } = self;
        while walk.next_leaf(&mut key) {
            let ahead = mem::take(&mut walk.ahead);
            let (prefix_len, entries) = (walk.leaf.prefix().len(), walk.leaf.entries(ahead));
            let key = key.room(prefix_len + walk.leaf.size());
            match walk.direction {
                Direction::Forward => visit_rows(&walk.map, entries, key, prefix_len, &mut visit),
                Direction::Reverse => visit_rows(&walk.map, entries.rev(), key, prefix_len, &mut visit),
            }
        }
    }
}

/// Visits some entries of one leaf. `key` starts with the leaf's prefix, and has room for any suffix.
#[inline(always)]
fn visit_rows<'a>(
    map: &'a Map,
    entries: impl Iterator<Item = (&'a [u8], Payload<'a>)>,
    key: &mut [u8],
    prefix_len: usize,
    visit: &mut impl FnMut(&[u8], &[u8]),
) {
    for (suffix, payload) in entries {
        if let Some(value) = map.contents.value(payload) {
            let key = &mut key[..prefix_len + suffix.len()];
            crate::key::copy(&mut key[prefix_len..], suffix);
            visit(key, value);
        }
    }
}

/// A place in a map. Its key is in a buffer that the caller keeps, and passes to every step.
pub(crate) struct MapWalk {
    range: KeyRange,
    direction: Direction,
    /// The branches above `leaf`, each with the children that are still to visit.
    path: SmallVec<[(Page, Range<usize>); 4]>,
    leaf: Page,
    /// The entries of `leaf` that are still to visit.
    ahead: Range<usize>,
    at: usize,
    /// Last, so that it is the one to free the pages above, and its meter hears of that.
    map: Map,
}

impl MapWalk {
    pub(crate) fn new(map: Map, range: &KeyRange, direction: Direction, key: &mut Buffer) -> Self {
        let (root, range, path) = (map.root.clone(), range.clone(), SmallVec::new());
        let mut walk = Self { map, range, direction, path, leaf: root.clone(), ahead: 0..0, at: 0 };
        walk.enter(root, key);
        walk
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, key: &mut Buffer) -> bool {
        if self.ahead.is_empty() && !self.next_leaf(key) {
            return false;
        }
        self.at = self.direction.take(&mut self.ahead);
        key.set_tail(self.leaf.prefix().len(), self.leaf.suffix(self.at));
        true
    }

    #[inline(always)]
    pub(crate) fn value(&self) -> Option<&[u8]> {
        self.map.contents.value(self.leaf.payload(self.at))
    }

    /// Moves on to a leaf with entries in the range, if one is left.
    #[inline(never)]
    fn next_leaf(&mut self, key: &mut Buffer) -> bool {
        while self.ahead.is_empty() {
            let Some((branch, ahead)) = self.path.last_mut() else { return false };
            if Range::is_empty(ahead) {
                self.path.pop();
                continue;
            }
            let child = branch.child(self.direction.take(ahead)).clone();
            if self.map.contents.is_large() {
                // The page after next is asked for now, so the next one is here to say what it needs.
                let mut later = ahead.clone();
                let mut later = std::iter::from_fn(|| {
                    (!later.is_empty()).then(|| branch.child(self.direction.take(&mut later)))
                });
                let next = later.next();
                later.next().inspect(|page| page.prefetch());
                next.inspect(|page| self.map.contents.prefetch_values(page));
            }
            self.enter(child, key);
        }
        true
    }

    #[inline(always)]
    fn enter(&mut self, page: Page, key: &mut Buffer) {
        let (start, end) = (self.range.start(), self.range.end());
        if page.level() > 0 {
            let ahead = page.route(start)..end.map_or(page.len(), |end| page.route(end) + 1);
            return self.path.push((page, ahead));
        }
        let place = |key| page.search(key).unwrap_or_else(|at| at);
        let first = if start.is_empty() { 0 } else { place(start) };
        self.ahead = first..end.map_or(page.len(), place).max(first);
        key.set_tail(0, page.prefix());
        self.leaf = page;
    }
}

#[test]
fn a_visit_gives_the_keys_that_have_a_prefix() {
    use quickcheck::{Gen, QuickCheck};

    fn agrees(seed: u64) -> bool {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut key = || Vec::from_iter((0..random.usize(..12)).map(|_| [0, 1, 255][random.usize(..3)]));
        let (mut map, model) = (Map::new(), std::collections::BTreeSet::from_iter((0..3000).map(|_| key())));
        model.iter().for_each(|key| map.put(key, []).unwrap());
        (0..50).map(|_| key()).all(|prefix| {
            let mut visited = Vec::new();
            let is_whole = map.visit(&prefix, &mut |key, _| {
                visited.push(key.concat());
                true
            });
            is_whole && visited.iter().eq(model.iter().filter(|key| key.starts_with(&prefix)))
        })
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(10).quickcheck(agrees as fn(_) -> _);
}
