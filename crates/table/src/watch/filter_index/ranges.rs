//! Finds filters by the value of one field.

use std::collections::BTreeMap;
use std::mem::discriminant;

use hashbrown::{HashMap, HashSet};
use keyfold_rows::{Column, FieldRange, Side};
use keyfold_wire::{Number, Value};

use super::row_set::RowSet;

pub(super) type FilterIds = HashSet<usize>;

/// Some filters, and the rows that they may match.
pub(super) type Candidates<'a> = (&'a FilterIds, RowSet);

/// Filters, each under a range of one field.
#[derive(Default)]
pub(super) struct RangeIndex {
    at: HashMap<Value<'static>, FilterIds>,
    above: BTreeMap<Value<'static>, FilterIds>,
    below: BTreeMap<Value<'static>, FilterIds>,
}

impl RangeIndex {
    pub(super) fn is_empty(&self) -> bool {
        self.at.is_empty() && self.above.is_empty() && self.below.is_empty()
    }

    pub(super) fn insert(&mut self, range: FieldRange<'_>, id: usize) {
        self.filters(range).insert(id);
    }

    pub(super) fn remove(&mut self, range: FieldRange<'_>, id: usize) {
        let filters = self.filters(range);
        filters.remove(&id);
        if filters.is_empty() {
            match range.side {
                Side::At => self.at.remove(&unspelled(range.value.clone())),
                Side::AtOrAbove => self.above.remove(range.value),
                Side::AtOrBelow => self.below.remove(range.value),
            };
        }
    }

    fn filters(&mut self, range: FieldRange<'_>) -> &mut FilterIds {
        let value = range.value.clone();
        match range.side {
            Side::At => self.at.entry(unspelled(value)).or_default(),
            Side::AtOrAbove => self.above.entry(value).or_default(),
            Side::AtOrBelow => self.below.entry(value).or_default(),
        }
    }

    /// Adds to `found` the filters of each range that holds the field of one of `rows`.
    pub(super) fn find<'a>(&'a self, column: Column<'_>, rows: RowSet, found: &mut Vec<Candidates<'a>>) {
        if !self.at.is_empty() {
            let mut places = HashMap::new();
            for row in rows.iter() {
                let value = unspelled(column.value(row));
                let Some(filters) = self.at.get(&Probe(&value)) else { continue };
                let place = *places.entry(std::ptr::from_ref(filters)).or_insert_with(|| {
                    found.push((filters, RowSet::default()));
                    found.len() - 1
                });
                found[place].1.insert(row);
            }
        }
        for (bounds, is_above) in [(&self.above, true), (&self.below, false)] {
            if !bounds.is_empty() {
                find_bounded(bounds, is_above, column, rows, found);
            }
        }
    }
}

/// A value that passes one bound passes all the looser ones of its type. So one walk from the strictest bound
/// that any row passes serves all rows, each of which joins in at the strictest that it passes itself.
fn find_bounded<'a>(
    bounds: &'a BTreeMap<Value<'static>, FilterIds>,
    is_above: bool,
    column: Column<'_>,
    rows: RowSet,
    found: &mut Vec<Candidates<'a>>,
) {
    let strictest = |row| Some((passed(bounds, is_above, column.value(row)).next()?.0, row));
    let mut starts: Vec<_> = rows.iter().filter_map(strictest).collect();
    starts.sort_by(|(left, _), (right, _)| if is_above { right.cmp(left) } else { left.cmp(right) });
    for starts in starts.chunk_by(|(left, _), (right, _)| discriminant(*left) == discriminant(*right)) {
        let (mut waiting, mut rows) = (starts.iter().peekable(), RowSet::default());
        for (bound, filters) in passed(bounds, is_above, starts[0].0.clone()) {
            while let Some(&(_, row)) = waiting.next_if(|(start, _)| std::ptr::eq(*start, bound)) {
                rows.insert(row);
            }
            found.push((filters, rows));
        }
    }
}

/// The bounds that `value` passes, the strictest first.
fn passed<'a>(
    bounds: &'a BTreeMap<Value<'static>, FilterIds>,
    is_above: bool,
    value: Value<'_>,
) -> impl Iterator<Item = (&'a Value<'static>, &'a FilterIds)> + use<'a> {
    let value = value.into_owned();
    let mut range = if is_above { bounds.range(..=&value) } else { bounds.range(&value..) };
    std::iter::from_fn(move || if is_above { range.next_back() } else { range.next() })
        .take_while(move |(bound, _)| discriminant(*bound) == discriminant(&value))
}

/// Looks up a value that borrows its text.
#[derive(Hash)]
struct Probe<'a>(&'a Value<'a>);

impl hashbrown::Equivalent<Value<'static>> for Probe<'_> {
    fn equivalent(&self, key: &Value<'static>) -> bool {
        self.0 == key
    }
}

/// In an equality a number also stands for text of that spelling, so the two are looked up alike.
fn unspelled(value: Value<'_>) -> Value<'_> {
    let number = value.as_str().and_then(Number::parse).map(Number::into_owned);
    number.map_or(value, Value::Number)
}
