//! Arithmetic on whole batches of 64-bit mantissas.
//!
//! The bits that the operands need are counted first, so the loops have no test for overflow and vectorise.

use std::borrow::Cow;

use keyfold_wire::Number;

use super::decimal::{Rounding, divide_rounding};
use crate::batch::Batch;
use crate::{ColumnBuffer, POWERS_OF_TEN, Vector};

/// The bits of an `i64` that a result may use, with one to spare for the asymmetry of its range.
const MAX_BITS: u32 = 62;

/// The mantissas of one argument. A constant has just one.
struct Operand<'b> {
    mantissas: Cow<'b, [i64]>,
    scale: u8,
    /// No mantissa's magnitude is above `2^bits`.
    bits: u32,
}

impl<'b> Operand<'b> {
    fn of(batch: Batch<'b, '_>, index: usize) -> Option<Self> {
        let (mantissas, scale) = match &batch.arguments[index] {
            Vector::Numbers { mantissas, scale, .. } => (Cow::Borrowed(&mantissas[..batch.len]), *scale),
            Vector::Constant(value) => {
                let (mantissa, scale) = value.as_number()?.as_scaled()?;
                (vec![mantissa].into(), scale)
            }
            _ => return None,
        };
        Some(Self { bits: bits(&mantissas), mantissas, scale })
    }

    fn at_scale(mut self, scale: u8) -> Option<Self> {
        if scale > self.scale {
            let factor = POWERS_OF_TEN[usize::from(scale - self.scale)];
            self.bits += bits(&[factor]);
            self.mantissas = self.mantissas.iter().map(|mantissa| mantissa.wrapping_mul(factor)).collect();
        }
        (self.bits < MAX_BITS).then_some(Self { scale, ..self })
    }

    #[inline]
    fn zip<T>(&self, other: &Self, apply: impl Fn(i64, i64) -> T) -> Vec<T> {
        match (&self.mantissas[..], &other.mantissas[..]) {
            (&[left], rights) => rights.iter().map(|&right| apply(left, right)).collect(),
            (lefts, &[right]) => lefts.iter().map(|&left| apply(left, right)).collect(),
            (lefts, rights) => lefts.iter().zip(rights).map(|(&left, &right)| apply(left, right)).collect(),
        }
    }
}

fn bits(mantissas: &[i64]) -> u32 {
    // The highest bit that differs from the one below it is the last copy of the sign.
    let changes = mantissas.iter().fold(1, |any, mantissa| any | (mantissa ^ (mantissa << 1)));
    i64::BITS - 1 - changes.leading_zeros()
}

/// Both arguments at one scale, with room for their sum.
fn aligned<'b>(batch: Batch<'b, '_>) -> Option<[Operand<'b>; 2]> {
    let (left, right) = (Operand::of(batch, 0)?, Operand::of(batch, 1)?);
    let scale = left.scale.max(right.scale);
    Some([left.at_scale(scale)?, right.at_scale(scale)?])
}

pub(super) fn add<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let [left, right] = aligned(batch)?;
    Some(batch.numbers(left.zip(&right, i64::wrapping_add), left.scale))
}

pub(super) fn subtract<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let [left, right] = aligned(batch)?;
    Some(batch.numbers(left.zip(&right, i64::wrapping_sub), left.scale))
}

pub(super) fn multiply<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let (left, right) = (Operand::of(batch, 0)?, Operand::of(batch, 1)?);
    let scale = left.scale + right.scale;
    let fits = left.bits + right.bits <= MAX_BITS && usize::from(scale) < POWERS_OF_TEN.len();
    fits.then(|| batch.numbers(left.zip(&right, i64::wrapping_mul), scale))
}

pub(super) fn remainder<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let [left, right] = aligned(batch).filter(|[_, right]| !right.mantissas.contains(&0))?;
    Some(batch.numbers(left.zip(&right, i64::wrapping_rem), left.scale))
}

pub(super) fn divide<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    // A float holds such integers, and divides two with one rounding.
    let [left, right] =
        aligned(batch).filter(|both| both.iter().all(|it| it.bits <= f64::MANTISSA_DIGITS))?;
    let quotients = left.zip(&right, |left, right| left as f64 / right as f64);
    let (mut results, nulls) = (ColumnBuffer::default(), batch.nulls());
    for (row, quotient) in quotients.into_iter().enumerate() {
        if nulls.as_ref().is_some_and(|nulls| nulls[row]) {
            results.push_null();
            continue;
        }
        let number = Number::from_f64(quotient)?;
        match number.as_scaled() {
            Some((mantissa, scale)) => results.push_scaled(mantissa, scale.into()),
            None => results.push(number.into()),
        }
    }
    Some(results.into_vector())
}

pub(super) fn divide_whole<'a>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    let [left, right] = aligned(batch).filter(|[_, right]| !right.mantissas.contains(&0))?;
    Some(batch.numbers(left.zip(&right, i64::wrapping_div), 0))
}

/// Applies what changes no magnitude, such as negation.
#[inline]
pub(super) fn map<'a>(batch: Batch<'_, 'a>, apply: impl Fn(i64) -> i64) -> Option<Vector<'a>> {
    let only = Operand::of(batch, 0).filter(|only| only.bits <= MAX_BITS)?;
    Some(batch.numbers(only.mantissas.iter().map(|&mantissa| apply(mantissa)).collect(), only.scale))
}

/// Rounds to the places that a constant second argument gives, or to none.
#[inline]
pub(super) fn round<'a>(batch: Batch<'_, 'a>, rounding: Rounding) -> Option<Vector<'a>> {
    let places = if batch.arguments.len() > 1 { u8::try_from(batch.constant_integer(1)?).ok()? } else { 0 };
    let Vector::Numbers { mantissas, scale, .. } = &batch.arguments[0] else { return None };
    if *scale <= places {
        return Some(batch.arguments[0].clone());
    }
    let unit = POWERS_OF_TEN[usize::from(scale - places)];
    let rounded = mantissas[..batch.len].iter().map(|&mantissa| divide_rounding(mantissa, unit, rounding));
    Some(batch.numbers(rounded.collect(), places))
}

/// Rounds to integers that fit in `BITS` bits with their sign.
pub(super) fn to_integer<'a, const BITS: u32>(batch: Batch<'_, 'a>) -> Option<Vector<'a>> {
    round(batch, Rounding::Nearest)
        .filter(|rounded| matches!(rounded, Vector::Numbers { mantissas, .. } if bits(mantissas) < BITS))
}
