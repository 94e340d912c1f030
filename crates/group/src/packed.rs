//! The few words in which a grouper keeps a sum or an extreme of ordinary numbers.
//!
//! ```text
//! sum       [unit: 16 bits, count: 48 bits] [low] [high]    total = low + high × 2^46, in that unit
//! extreme   [unit: 16 bits, 0]              [best]
//! ```
//!
//! They only hold back work from the group's `AggregateState`, which takes whatever they cannot.

use keyfold_scalar::small_quotient;
use keyfold_wire::{Number, Value};

use crate::Datum;
use crate::sum::Sum;
use crate::total::{shifted, split_float};

pub(crate) const SUM_WORDS: usize = 3;
pub(crate) const EXTREME_WORDS: usize = 2;
/// The weight of a sum's high word, as a power of two.
pub(crate) const LOW_BITS: u32 = 46;
const UNIT_SHIFT: u32 = 48;
/// The code of binary scale 0. Decimal scales take the codes from 1.
const BINARY_ORIGIN: i32 = 2048;
const FIRST_BINARY: i32 = 257;

/// What an integer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// `10^-scale`.
    Decimal(u8),
    /// `2^-scale`. In an extreme, the integer is a float's [`rank_of`].
    Binary(i32),
}

impl Unit {
    /// The first word of a state in this unit, with a count of 0. It is never 0.
    #[inline]
    pub(crate) fn stamp(self) -> u64 {
        let code = match self {
            Self::Decimal(scale) => 1 + i32::from(scale),
            Self::Binary(scale) => BINARY_ORIGIN + scale,
        };
        (code as u64) << UNIT_SHIFT
    }

    #[inline]
    fn of(head: u64) -> Option<Self> {
        match (head >> UNIT_SHIFT) as i32 {
            0 => None,
            code @ ..FIRST_BINARY => Some(Self::Decimal((code - 1) as u8)),
            code => Some(Self::Binary(code - BINARY_ORIGIN)),
        }
    }
}

/// Whether a state whose first word is `head` has the unit of `stamp`.
#[inline(always)]
pub(crate) fn has_stamp(head: u64, stamp: u64) -> bool {
    head.wrapping_sub(stamp) < 1 << UNIT_SHIFT
}

/// The sum of some numbers of one kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subtotal {
    pub(crate) unit: Unit,
    pub(crate) count: u64,
    pub(crate) total: i128,
}

impl Subtotal {
    /// `datum` alone, if it is an ordinary number.
    #[inline]
    pub(crate) fn of(datum: &Datum<'_>) -> Option<Self> {
        let (unit, total) = match datum {
            Datum::Float(float) if float.is_finite() => {
                let (units, scale) = split_float(*float);
                (Unit::Binary(scale), units)
            }
            _ => decimal_of(datum)?,
        };
        Some(Self { unit, count: 1, total: total.into() })
    }

    #[inline]
    pub(crate) fn read(&[head, low, high]: &[u64; SUM_WORDS]) -> Option<Self> {
        let total = i128::from(low as i64) + (i128::from(high as i64) << LOW_BITS);
        Some(Self { unit: Unit::of(head)?, count: head & ((1 << UNIT_SHIFT) - 1), total })
    }

    #[inline]
    fn words(self) -> Option<[u64; SUM_WORDS]> {
        let high = i64::try_from(self.total >> LOW_BITS).ok()?;
        Some([self.unit.stamp() + self.count, self.total as u64 & ((1 << LOW_BITS) - 1), high as u64])
    }

    /// Adds to `words`, which could hold this alone. If they cannot hold both, it replaces what they
    /// held, and that is returned.
    #[inline]
    pub(crate) fn add_to_words(self, words: &mut [u64; SUM_WORDS]) -> Option<Self> {
        let held = Self::read(words);
        if let Some(merged) = held.and_then(|held| held.plus(self)?.words()) {
            *words = merged;
            return None;
        }
        *words = self.words().expect("one number or one pre-aggregated total fits in a sum's words");
        held
    }

    #[inline(always)]
    pub(crate) fn plus(self, other: Self) -> Option<Self> {
        if self.unit != other.unit {
            return self.plus_unlike(other);
        }
        Some(Self { count: self.count + other.count, total: self.total.checked_add(other.total)?, ..self })
    }

    #[inline(never)]
    fn plus_unlike(self, other: Self) -> Option<Self> {
        let unit = match (self.unit, other.unit) {
            (Unit::Decimal(ours), Unit::Decimal(theirs)) => Unit::Decimal(ours.max(theirs)),
            (Unit::Binary(ours), Unit::Binary(theirs)) => Unit::Binary(ours.max(theirs)),
            _ => return None,
        };
        let total = self.total_in(unit)?.checked_add(other.total_in(unit)?)?;
        Some(Self { unit, count: self.count + other.count, total })
    }

    #[inline]
    fn total_in(self, finer: Unit) -> Option<i128> {
        match (self.unit, finer) {
            (Unit::Decimal(from), Unit::Decimal(to)) => {
                shifted::<10>(self.total, to.checked_sub(from)?.into())
            }
            (Unit::Binary(from), Unit::Binary(to)) => shifted::<2>(self.total, (to - from).try_into().ok()?),
            _ => None,
        }
    }

    /// A short cut to the sum or the mean, where there is one.
    #[inline(always)]
    pub(crate) fn result(self, average: bool) -> Option<Datum<'static>> {
        /// A float holds any integer below this, and divides two such with one rounding.
        const EXACT: u64 = 1 << f64::MANTISSA_DIGITS;
        match self.unit {
            _ if self.count == 0 => None,
            Unit::Binary(scale) => {
                small_quotient(self.total, if average { self.count } else { 1 }, scale).map(Datum::from)
            }
            Unit::Decimal(scale) if average => {
                let divisor =
                    10_u64.checked_pow(scale.into())?.checked_mul(self.count).filter(|&it| it < EXACT)?;
                let total = i64::try_from(self.total).ok().filter(|total| total.unsigned_abs() < EXACT)?;
                Some((total as f64 / divisor as f64).into())
            }
            Unit::Decimal(scale) => Some(Value::from(Number::from_scaled(self.total, scale.into())).into()),
        }
    }

    #[inline]
    pub(crate) fn add_to(self, sum: &mut Sum) {
        match self.unit {
            Unit::Decimal(scale) => sum.add_decimals(self.total, scale.into(), self.count as i64),
            Unit::Binary(scale) => sum.add_floats(self.total, scale, self.count as i64),
        }
    }
}

#[inline]
fn decimal_of(datum: &Datum<'_>) -> Option<(Unit, i64)> {
    let Datum::Value(Value::Number(number)) = datum else { return None };
    number.as_scaled().map(|(units, scale)| (Unit::Decimal(scale), units))
}

/// The unit of an extreme of floats.
pub(crate) const FLOAT_RANK: Unit = Unit::Binary(0);

/// An integer that is ordered as the float is. Every NaN is the same, and the highest.
#[inline]
pub(crate) fn rank_of(float: f64) -> i64 {
    if float.is_nan() { i64::MAX } else { flip_negative(float.to_bits() as i64) }
}

#[inline]
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

/// `datum` as an extreme's unit and integer, if it is an ordinary number.
#[inline]
pub(crate) fn extreme_of(datum: &Datum<'_>) -> Option<(Unit, i64)> {
    if let Datum::Float(float) = datum { Some((FLOAT_RANK, rank_of(*float))) } else { decimal_of(datum) }
}

/// The higher or the lower of two extremes, if they are in the same unit.
#[inline]
pub(crate) fn better(
    one: [u64; EXTREME_WORDS],
    other: [u64; EXTREME_WORDS],
    highest: bool,
) -> Option<[u64; EXTREME_WORDS]> {
    let [ours, theirs] = [one[1] as i64, other[1] as i64];
    (one[0] == other[0]).then(|| [one[0], if highest { ours.max(theirs) } else { ours.min(theirs) } as u64])
}

#[inline]
pub(crate) fn read_extreme(&[head, best]: &[u64; EXTREME_WORDS]) -> Option<Datum<'static>> {
    Some(match Unit::of(head)? {
        Unit::Decimal(scale) => Value::from(Number::from_scaled((best as i64).into(), scale.into())).into(),
        Unit::Binary(_) => f64::from_bits(flip_negative(best as i64) as u64).into(),
    })
}
