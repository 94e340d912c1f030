//! Selections, which are rising lists of a batch's rows.

use std::borrow::Cow;

use keyfold_scalar::Vector;

#[inline(always)]
pub(super) fn retain(rows: &mut Vec<usize>, mut keeps: impl FnMut(usize) -> bool) {
    let (slots, mut kept) = (&mut rows[..], 0);
    for index in 0..slots.len() {
        let row = slots[index];
        // No branch depends on the outcome, which is hard to predict.
        slots[kept] = row;
        kept += usize::from(keeps(row));
    }
    rows.truncate(kept);
}

/// Whether it has every row up to its last.
pub(super) fn is_dense(rows: &[usize]) -> bool {
    rows.last().is_none_or(|last| last + 1 == rows.len())
}

/// Takes `some`, all of which it has, out of `rows`.
#[inline]
pub(super) fn without(rows: &mut Vec<usize>, some: &[usize]) {
    if some.len() == rows.len() {
        rows.clear();
    } else if let Some(&last) = rows.last().filter(|_| !some.is_empty()) {
        let mut is_kept = vec![true; last + 1];
        some.iter().for_each(|&row| is_kept[row] = false);
        retain(rows, |row| is_kept[row]);
    }
}

/// Where each of `some` is in `rows`, which has them all.
pub(super) fn places(mut some: Vec<usize>, rows: &[usize]) -> Vec<usize> {
    if !is_dense(rows) {
        let mut place = 0;
        for row in &mut some {
            while rows[place] < *row {
                place += 1;
            }
            *row = place;
        }
    }
    some
}

/// The first `len` values of a vector that is lent.
pub(super) fn first(mut vector: Vector<'_>, len: usize) -> Vector<'_> {
    fn cut<T: Clone>(items: &mut Cow<'_, [T]>, len: usize) {
        if let Cow::Borrowed(items) = items {
            *items = &items[..len];
        }
    }
    let nulls = match &mut vector {
        Vector::Numbers { mantissas, nulls, .. } => {
            cut(mantissas, len);
            nulls
        }
        Vector::Texts { spans, nulls, .. } => {
            cut(spans, len);
            nulls
        }
        Vector::CodedTexts { codes, nulls, .. } => {
            cut(codes, len);
            nulls
        }
        Vector::Values(values) => {
            cut(values, len);
            &mut None
        }
        Vector::Constant(_) | Vector::Booleans { .. } => &mut None,
    };
    nulls.iter_mut().for_each(|nulls| cut(nulls, len));
    vector
}
