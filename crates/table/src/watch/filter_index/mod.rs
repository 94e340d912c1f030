//! Gives each of many filters its share of a batch of changes.
//!
//! A filter is filed under the terms that are derived from its expression: by predicate, and then by a range of one
//! field. A batch is read in chunks, and each goes through three steps.
//!
//! 1. The predicates find the buckets that a change concerns. A change that concerns none is not parsed.
//! 2. One pass parses the fields that those buckets have ranges of. The ranges find filters that may match.
//! 3. Each such filter, and each that has no range, is evaluated on its rows as columns. If they read more fields,
//!    one more pass parses those for all of them.
//!
//! Filters that match the same rows then share one copy of their changes.

mod chunk;
mod ranges;
mod row_set;
mod shares;

use hashbrown::{HashMap, HashSet};
use keyfold_notify::{Subscriber, SubscriptionId, SubscriptionManager};
use keyfold_rows::{Filter, RowBatch};
use keyfold_wire::Predicate;
use slab::Slab;

use self::chunk::Chunk;
use self::ranges::{Candidates, FilterIds, RangeIndex};
use self::row_set::RowSet;
use self::shares::{Selection, Shares, value_bytes};
use super::{Change, Changes};

/// A chunk ends early once its values have so many bytes.
const CHUNK_BYTES: usize = 1 << 20;

#[cfg(test)]
thread_local! {
    /// How many times this thread has evaluated a filter.
    pub(super) static TESTS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Filters, each with the `T` that is to get its changes.
pub struct FilterIndex<T> {
    entries: Slab<Entry<T>>,
    buckets: Slab<Bucket>,
    bucket_ids: HashMap<Predicate, usize>,
    predicates: SubscriptionManager<BucketId>,
}

struct Entry<T> {
    filter: Filter,
    keys_only: bool,
    /// The filter is its bucket's predicate and no more, and so needs no test.
    is_exact: bool,
    /// What it has matched of the batch that is being dealt.
    matched: Selection,
    owner: T,
}

/// The terms that have one predicate.
#[derive(Default)]
struct Bucket {
    by_field: HashMap<String, RangeIndex>,
    /// The filters whose term has no range.
    unranged: FilterIds,
}

struct BucketId(usize);

impl Subscriber for BucketId {}

impl<T> Default for FilterIndex<T> {
    fn default() -> Self {
        Self {
            entries: Slab::new(),
            buckets: Slab::new(),
            bucket_ids: HashMap::new(),
            predicates: SubscriptionManager::new(()),
        }
    }
}

impl<T> std::fmt::Debug for FilterIndex<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FilterIndex").field("len", &self.entries.len()).finish_non_exhaustive()
    }
}

impl<T> FilterIndex<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn owner(&mut self, id: usize) -> &mut T {
        &mut self.entries[id].owner
    }

    pub(super) fn owners(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, entry)| &mut entry.owner)
    }

    /// Adds a filter, and returns its id.
    pub fn insert(&mut self, filter: &Filter, keys_only: bool, owner: T) -> usize {
        let (id, terms) = (self.entries.vacant_key(), filter.expr().index_terms());
        for term in &terms {
            let bucket = *self.bucket_ids.entry(term.predicate()).or_insert_with_key(|predicate| {
                let bucket = self.buckets.insert(Bucket::default());
                let added = self.predicates.add_subscription(
                    subscription_id(bucket),
                    predicate.clone(),
                    BucketId(bucket),
                );
                added.expect("buckets have distinct ids, and this manager has no hooks");
                bucket
            });
            let Bucket { by_field, unranged } = &mut self.buckets[bucket];
            match term.range() {
                Some(range) => by_field.entry_ref(range.field).or_default().insert(range, id),
                None => drop(unranged.insert(id)),
            }
        }
        let is_exact = matches!(terms[..], [term] if *filter.expr() == term.predicate().into());
        self.entries.insert(Entry { filter: filter.clone(), keys_only, is_exact, matched: Vec::new(), owner })
    }

    /// Returns what [`insert`](Self::insert) was given.
    pub fn remove(&mut self, id: usize) -> (Filter, bool) {
        let Entry { filter, keys_only, .. } = self.entries.remove(id);
        for term in filter.expr().index_terms() {
            // Two terms can share a place, as `a = 1` and `a = "1"` do, and the first may have emptied it.
            let predicate = term.predicate();
            let Some(&bucket) = self.bucket_ids.get(&predicate) else { continue };
            let Bucket { by_field, unranged } = &mut self.buckets[bucket];
            unranged.remove(&id);
            if let Some(range) = term.range()
                && let Some(ranges) = by_field.get_mut(range.field)
            {
                ranges.remove(range, id);
                if ranges.is_empty() {
                    by_field.remove(range.field);
                }
            }
            if unranged.is_empty() && by_field.is_empty() {
                self.buckets.remove(bucket);
                self.bucket_ids.remove(&predicate);
                self.predicates.remove_subscription(subscription_id(bucket));
            }
        }
        (filter, keys_only)
    }

    /// Gives the owner of each filter that the batch concerns its share. The others cost nothing.
    pub fn deal(&mut self, batch: &Changes, mut give: impl FnMut(&mut T, &Changes)) {
        let (mut shares, concerned) = self.match_rows(batch);
        for id in concerned {
            let Entry { keys_only, matched, owner, .. } = &mut self.entries[id];
            give(owner, &shares.of(std::mem::take(matched), *keys_only));
        }
    }

    /// Notes in each entry the rows that it matches, and returns the entries that match any.
    fn match_rows<'a>(&mut self, batch: &'a Changes) -> (Shares<'a>, Vec<usize>) {
        let mut evaluator = Evaluator { entries: &mut self.entries, start: 0, concerned: Vec::new() };
        let (mut changes, mut rows, mut bytes) = (Vec::new(), 0, 0);
        let (mut matcher, mut hits) = (self.predicates.matcher(), HashMap::<usize, RowSet>::new());
        for change in batch.iter() {
            rows += usize::from(change.old.is_some()) + usize::from(change.new.is_some());
            let (old_row, mut is_hit) = (2 * (changes.len() - evaluator.start), false);
            matcher.find(change.key, change.old.into(), change.new.into(), |bucket, matched| {
                let hit = hits.entry(bucket.0).or_default();
                let sides = [(old_row, matched.old), (old_row + 1, matched.new)];
                sides.into_iter().filter(|&(_, is_matched)| is_matched).for_each(|(row, _)| hit.insert(row));
                is_hit = true;
            });
            if is_hit {
                changes.push(change);
                bytes += value_bytes(&change);
                if changes.len() - evaluator.start == RowSet::CHANGES || bytes >= CHUNK_BYTES {
                    evaluator.run(&changes, hits.drain().map(|(bucket, rows)| (&self.buckets[bucket], rows)));
                    bytes = 0;
                }
            }
        }
        evaluator.run(&changes, hits.drain().map(|(bucket, rows)| (&self.buckets[bucket], rows)));
        (Shares::new(batch, rows, changes), evaluator.concerned)
    }
}

fn subscription_id(bucket: usize) -> SubscriptionId {
    SubscriptionId::new(0, bucket as u64)
}

/// Takes one chunk after another from the buckets that it concerns to the entries that match it.
struct Evaluator<'a, T> {
    entries: &'a mut Slab<Entry<T>>,
    /// Where the next chunk starts.
    start: usize,
    concerned: Vec<usize>,
}

impl<T> Evaluator<'_, T> {
    fn run<'a>(&mut self, changes: &[Change<'_>], hits: impl Iterator<Item = (&'a Bucket, RowSet)>) {
        let mut chunk = Chunk::new(&changes[self.start..]);
        let candidates = find_candidates(&mut chunk, hits);
        let mut pairs =
            candidates.iter().flat_map(|(ids, rows)| ids.iter().map(move |&id| (id, rows))).peekable();
        let mut group = Vec::new();
        while pairs.peek().is_some() {
            let (mut names, mut wanted) = (HashSet::new(), RowSet::default());
            while let Some((id, rows)) = pairs.next_if(|_| names.len() < Chunk::FIELDS) {
                let fields = self.entries[id].filter.fields();
                if !fields.is_empty() {
                    names.extend(fields.iter().map(String::as_str));
                    wanted |= *rows;
                }
                group.push((id, rows));
            }
            chunk.parse(names.iter().copied(), wanted);
            drop(names);
            self.test(&chunk, group.drain(..));
        }
        self.start = changes.len();
    }

    fn test<'a>(&mut self, chunk: &Chunk<'_>, candidates: impl Iterator<Item = (usize, &'a RowSet)>) {
        let (mut listed, mut list, mut selected) = (RowSet::default(), Vec::new(), Vec::new());
        for (id, rows) in candidates {
            let (entry, mut rows) = (&mut self.entries[id], *rows);
            if !entry.is_exact {
                // Filters that were filed together come together, with the same rows.
                if listed != rows {
                    list.clear();
                    rows.iter().for_each(|row| list.push(row));
                    listed = rows;
                }
                selected.clone_from(&list);
                #[cfg(test)]
                TESTS.set(TESTS.get() + 1);
                entry.filter.expr().select(chunk, &mut selected);
                match selected.len() {
                    0 => continue,
                    len if len < list.len() => rows = selected.iter().copied().collect(),
                    _ => {}
                }
            }
            match entry.matched.last_mut() {
                Some((start, earlier)) if *start == self.start => *earlier |= rows,
                last => {
                    self.concerned.extend(last.is_none().then_some(id));
                    entry.matched.push((self.start, rows));
                }
            }
        }
    }
}

/// The filters of the buckets that were hit, less those whose range holds no row's field.
fn find_candidates<'a>(
    chunk: &mut Chunk<'_>,
    hits: impl Iterator<Item = (&'a Bucket, RowSet)>,
) -> Vec<Candidates<'a>> {
    let (mut found, mut ranged) = (Vec::new(), Vec::new());
    for (bucket, rows) in hits {
        found.extend((!bucket.unranged.is_empty()).then_some((&bucket.unranged, rows)));
        ranged.extend(bucket.by_field.iter().map(|(name, ranges)| (name.as_str(), ranges, rows)));
    }
    ranged.sort_unstable_by_key(|&(name, ..)| name);
    let by_name: Vec<_> = ranged.chunk_by(|left, right| left.0 == right.0).collect();
    for group in by_name.chunks(Chunk::FIELDS) {
        let mut wanted = RowSet::default();
        group.iter().copied().flatten().for_each(|&(.., rows)| wanted |= rows);
        chunk.parse(group.iter().map(|alike| alike[0].0), wanted);
        for &(name, ranges, rows) in group.iter().copied().flatten() {
            ranges.find(chunk.field(name).expect("it was just parsed"), rows, &mut found);
        }
    }
    found
}
