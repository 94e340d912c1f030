//! A sort that can be cancelled. It takes the first steps of a quicksort itself, and leaves short parts to the library.

use std::cmp::Ordering;

use keyfold_runtime::{Interrupted, check_cancelled};

/// So many items are sorted, or moved past a pivot, between two checks.
const STRETCH: usize = 1 << 14;
/// A pivot is the median of so many items.
const SAMPLE: usize = 31;

/// As `sort_unstable_by`.
pub(crate) fn sort<T: Copy>(
    items: &mut [T],
    compare: &impl Fn(&T, &T) -> Ordering,
) -> Result<(), Interrupted> {
    let len = items.len();
    if len <= STRETCH {
        items.sort_unstable_by(compare);
        return Ok(());
    }
    let mut sample: [T; SAMPLE] = std::array::from_fn(|place| items[place * (len / SAMPLE)]);
    let (pivot, mut less) = (*sample.select_nth_unstable_by(SAMPLE / 2, compare).1, 0);
    for start in (0..len).step_by(STRETCH) {
        check_cancelled()?;
        for place in start..len.min(start + STRETCH) {
            let is_less = compare(&items[place], &pivot).is_lt();
            items.swap(less, place);
            less += usize::from(is_less);
        }
    }
    // Many equal items, or an unlucky order, must not make it quadratic.
    if less.min(len - less) < len / 16 {
        less = len / 2;
        items.select_nth_unstable_by(less, compare);
    }
    let (low, high) = items.split_at_mut(less);
    [low, high].into_iter().try_for_each(|part| {
        check_cancelled()?;
        sort(part, compare)
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use keyfold_runtime::CancelToken;

    use super::*;

    fn scrambled(kinds: u64) -> Vec<u64> {
        (0..6 * STRETCH as u64).map(|n| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20) % kinds).collect()
    }

    #[test]
    fn it_agrees_with_the_library() {
        for kinds in [1, 3, u64::MAX] {
            let (mut items, mut expected) = (scrambled(kinds), scrambled(kinds));
            sort(&mut items, &u64::cmp).unwrap();
            expected.sort_unstable();
            assert!(items == expected);
        }
    }

    #[test]
    fn it_stops_within_a_stretch_of_being_cancelled() {
        let (token, compared) = (CancelToken::default(), Cell::new(0));
        let compare = |left: &u64, right: &u64| {
            if compared.replace(compared.get() + 1) == STRETCH {
                token.cancel();
            }
            left.cmp(right)
        };
        assert!(token.run(|| sort(&mut scrambled(u64::MAX), &compare)).is_err());
        assert!(compared.get() <= 2 * STRETCH);
    }
}
