//! The state behind a `min` or `max` that can retract.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BinaryHeap};

use keyfold_wire::{Number, Value};

use crate::Datum;
use crate::datum::{allocated, heap_bytes};

/// About what one entry takes in a B-tree whose nodes are half full.
const TREE_ENTRY_BYTES: usize = 2 * size_of::<(Datum<'static>, i64)>() + 8;
/// So many entries' worth is taken by the first node.
const FIRST_NODE_ENTRIES: usize = 6;

/// All of a group's values, so that the next best is known when the best is taken away.
pub(crate) struct Extreme {
    highest: bool,
    values: Values,
}

enum Values {
    /// Numbers that are all `units / 10^scale`. For a minimum the units are inverted, so the best is the top.
    Scaled { scale: u8, units: Ledger },
    /// How often each value occurs. It takes over at the first value that is not such a number.
    Any { counts: BTreeMap<Datum<'static>, i64>, value_bytes: usize },
}

impl Extreme {
    pub(crate) fn new(highest: bool) -> Self {
        Self { highest, values: Values::Scaled { scale: 0, units: Ledger::default() } }
    }

    /// Adds `datum` if `weight` is 1, and takes it away if it is -1.
    #[inline]
    pub(crate) fn update(&mut self, datum: &Datum<'_>, weight: i64) {
        if let Values::Scaled { scale, units } = &mut self.values
            && let Datum::Value(Value::Number(number)) = datum
            && let Some(number) = number.as_scaled()
            && let Some(number) = in_common_units(number, scale, units, self.highest)
        {
            return units.update(oriented(number, self.highest), weight);
        }
        self.update_any(datum, weight);
    }

    fn update_any(&mut self, datum: &Datum<'_>, weight: i64) {
        if let Values::Scaled { scale, units } = &mut self.values {
            units.settle();
            let counted =
                |&(units, count): &(i64, i64)| (number(oriented(units, self.highest), *scale), count);
            self.values = Values::Any { counts: units.entries.iter().map(counted).collect(), value_bytes: 0 };
        }
        if let Values::Any { counts, value_bytes } = &mut self.values {
            let bytes_of =
                |datum: &Datum<'_>| if let Datum::Value(value) = datum { heap_bytes(value) } else { 0 };
            match counts.entry(datum.clone().into_owned()) {
                Entry::Occupied(entry) if entry.get() + weight == 0 => {
                    *value_bytes -= bytes_of(&entry.remove_entry().0)
                }
                Entry::Occupied(mut entry) => *entry.get_mut() += weight,
                Entry::Vacant(entry) => {
                    *value_bytes += bytes_of(entry.key());
                    entry.insert(weight);
                }
            }
        }
    }

    /// The best value, or null.
    #[inline]
    pub(crate) fn best(&self) -> Datum<'static> {
        let best = match &self.values {
            Values::Scaled { scale, units } => {
                units.entries.peek().map(|&(units, _)| number(oriented(units, self.highest), *scale))
            }
            Values::Any { counts, .. } if self.highest => counts.keys().next_back().cloned(),
            Values::Any { counts, .. } => counts.keys().next().cloned(),
        };
        best.unwrap_or(Datum::NULL)
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        match &self.values {
            Values::Scaled { units, .. } => allocated(units.entries.capacity() * size_of::<(i64, i64)>()),
            Values::Any { counts, value_bytes } => {
                (FIRST_NODE_ENTRIES + counts.len()) * TREE_ENTRY_BYTES + value_bytes
            }
        }
    }

    /// The most that an update by `datum` allocates: a longer ledger, or a tree in its place.
    #[inline]
    pub(crate) fn growth(&self, datum: &Datum<'_>) -> usize {
        let Values::Scaled { scale: common, units: Ledger { entries, .. } } = &self.values else { return 0 };
        let fits = |(units, scale): (i64, u8)| {
            scale == *common
                || (scale < *common && units.checked_mul(10_i64.pow((common - scale).into())).is_some())
        };
        match datum {
            Datum::Value(Value::Number(number)) if number.as_scaled().is_some_and(fits) => {
                if entries.len() == entries.capacity() { size_of_val(entries.as_slice()) } else { 0 }
            }
            _ => entries.len() * TREE_ENTRY_BYTES,
        }
    }

    /// Starts loading what the next update is likely to touch.
    #[inline]
    pub(crate) fn prefetch(&self) {
        if let Values::Scaled { units, .. } = &self.values {
            let entries = units.entries.as_slice();
            for at in [0, entries.len() / 2, entries.len()] {
                keyfold_index::prefetch(entries.as_ptr().wrapping_add(at).cast(), 1);
            }
        }
    }
}

#[inline]
fn oriented(units: i64, highest: bool) -> i64 {
    if highest { units } else { !units }
}

#[inline]
fn number(units: i64, scale: u8) -> Datum<'static> {
    Value::Number(Number::from_scaled(units.into(), scale.into())).into()
}

/// A number in the ledger's units, which are made finer if it needs that. `None` if something would overflow.
#[inline]
fn in_common_units(
    (units, scale): (i64, u8),
    common: &mut u8,
    ledger: &mut Ledger,
    highest: bool,
) -> Option<i64> {
    if scale == *common {
        return Some(units);
    }
    let factor = 10_i64.pow(scale.abs_diff(*common).into());
    if scale < *common {
        return units.checked_mul(factor);
    }
    let finer = |&(old, weight): &(i64, i64)| {
        Some((oriented(oriented(old, highest).checked_mul(factor)?, highest), weight))
    };
    ledger.entries = ledger.entries.iter().map(finer).collect::<Option<_>>()?;
    *common = scale;
    Some(units)
}

/// A multiset that knows its highest member. A retraction is one more entry, of weight -1, so that an update
/// is an append near the end of a heap rather than a search. Entries cancel when they reach the top, or when
/// the heap has doubled.
#[derive(Default)]
struct Ledger {
    /// Values and weights. No other entry has the value of the top, whose weight is positive.
    entries: BinaryHeap<(i64, i64)>,
    settled_len: usize,
}

impl Ledger {
    #[inline]
    fn update(&mut self, value: i64, weight: i64) {
        if self.entries.peek().is_some_and(|top| top.0 == value) {
            return self.update_top(weight);
        }
        if self.entries.len() >= 2 * self.settled_len + 16 {
            self.settle();
        }
        self.entries.push((value, weight));
    }

    fn update_top(&mut self, mut weight: i64) {
        while let Some((value, top_weight)) = self.entries.pop() {
            weight += top_weight;
            if weight != 0 && self.entries.peek().is_none_or(|next| next.0 != value) {
                self.entries.push((value, weight));
                break;
            }
        }
        if self.entries.len() < self.settled_len / 4 {
            self.settle();
        }
    }

    /// Leaves one entry for each value that is there.
    #[cold]
    fn settle(&mut self) {
        let mut entries = std::mem::take(&mut self.entries).into_vec();
        entries.sort_unstable_by_key(|&(value, _)| std::cmp::Reverse(value));
        entries.dedup_by(|later, first| (later.0 == first.0).then(|| first.1 += later.1).is_some());
        entries.retain(|&(_, weight)| weight != 0);
        entries.shrink_to(4 * entries.len() + 32);
        self.settled_len = entries.len();
        self.entries = entries.into();
    }
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    #[test]
    fn the_best_is_that_of_the_values_left() {
        fn holds(highest: bool, oddity: u8, steps: Vec<(u8, i8)>) {
            let (mut extreme, mut held) = (Extreme::new(highest), Vec::new());
            for (turn, (action, seed)) in steps.into_iter().enumerate() {
                if action % 5 < 2 && !held.is_empty() {
                    held.sort();
                    let at = [0, held.len() - 1, seed as usize % held.len()][usize::from(action % 3)];
                    extreme.update(&held.remove(at), -1);
                } else {
                    held.push(match (turn == usize::from(oddity)).then_some(seed % 4) {
                        Some(0) => "text".into(),
                        Some(1) => i64::MIN.into(),
                        Some(2) => number(1, 18),
                        Some(3) => 0.5.into(),
                        _ => number((seed % 20).into(), (turn / 50 % 3) as u8),
                    });
                    extreme.update(&held[held.len() - 1], 1);
                }
                let best = if highest { held.iter().max() } else { held.iter().min() };
                assert_eq!(extreme.best(), best.cloned().unwrap_or(Datum::NULL));
            }
        }
        QuickCheck::new().rng(Gen::from_size_and_seed(400, 4)).tests(200).quickcheck(holds as fn(_, _, _));
    }
}
