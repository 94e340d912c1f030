//! Floats as pairs of integers, which can be added with no rounding.

use crate::cpu::vectorized;
use crate::packed::{LOW_BITS, Unit};
use keyfold_scalar::power_of_two;

/// Splits one aggregator's floats, batch after batch, into `low + high × 2^46` of some unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Splitter {
    /// The floats are below this power of two. It changes only when it must, and the unit with it.
    top: i32,
}

impl Splitter {
    /// Fills `low` and `high`, if all `floats` are finite and their digits span at most 92 bits.
    pub(crate) fn split(&mut self, floats: &[f64], low: &mut [i64], high: &mut [i64]) -> Option<Unit> {
        if !split_below(self.top, floats, low, high) {
            let largest = floats.iter().map(|float| float.abs().to_bits()).max()?;
            let top = Some((largest >> 52) as i32 - 1020).filter(|top| top.abs() < 800)?;
            self.top = split_below(top, floats, low, high).then_some(top)?;
        }
        Some(Unit::Binary(2 * LOW_BITS as i32 - self.top))
    }
}

/// Adding a large constant rounds a float to a chosen place, and leaves the digits that were kept as an
/// integer in the low bits.
fn split_below(top: i32, floats: &[f64], low: &mut [i64], high: &mut [i64]) -> bool {
    let rounder = |place: i32| 1.5 * power_of_two(place + 52);
    let (coarse, fine) = (rounder(top - LOW_BITS as i32), rounder(top - 2 * LOW_BITS as i32));
    let limit = power_of_two(top);
    vectorized(
        #[inline(always)]
        move || {
            let mut exact = true;
            for (&float, (low, high)) in floats.iter().zip(low.iter_mut().zip(high)) {
                let upper = float + coarse;
                let rest = float - (upper - coarse);
                let lower = rest + fine;
                *high = upper.to_bits().wrapping_sub(coarse.to_bits()) as i64;
                *low = lower.to_bits().wrapping_sub(fine.to_bits()) as i64;
                exact &= (float.abs() < limit) & (lower - fine == rest);
            }
            exact
        },
    )
}
