//! The state behind `sum` and `avg`.

use keyfold_scalar::{big_quotient, small_quotient};
use keyfold_wire::{DecodeError, Number, Reader, Value, varint};
use num_bigint::{BigInt, Sign};

use crate::total::{Total, shifted, split_float};
use crate::{Cell, CellError, Datum};

/// How far from the decimal point a digit may be, which bounds the size of a total.
const MAX_PLACES: i64 = 10_000;

/// An exact sum. Nothing is rounded until the result is read, so order and history leave no trace.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    decimals: Total<10>,
    floats: Total<2>,
    decimal_count: i64,
    float_count: i64,
    /// How many there are of each [`Oddity`].
    oddities: Option<Box<[i64; 5]>>,
}

/// A value that is counted, since no total can hold it.
#[derive(Clone, Copy)]
enum Oddity {
    NotANumber,
    OutOfRange,
    NaN,
    Infinity,
    NegativeInfinity,
}

/// Says why `value` would spoil a sum or an average. Null does not.
#[inline]
pub fn check_summable(value: &Value<'_>) -> Result<(), CellError> {
    match value {
        Value::Null => Ok(()),
        Value::Number(number) if number.as_scaled().is_some() || in_range(number) => Ok(()),
        Value::Number(_) => Err(CellError::OutOfRange),
        _ => Err(CellError::NotANumber),
    }
}

fn in_range(number: &Number<'_>) -> bool {
    number.with_digits(|digits| digits.point() <= MAX_PLACES && digits.exponent() >= -MAX_PLACES)
}

/// A [summable](check_summable) number as `units / 10^scale`.
pub(crate) fn decimal_parts(number: &Number<'_>) -> (BigInt, i32) {
    number.with_digits(|digits| {
        let sign = if digits.is_negative() { Sign::Minus } else { Sign::Plus };
        let units = BigInt::from_radix_be(sign, &digits.iter().collect::<Vec<_>>(), 10);
        (units.unwrap_or_default(), -digits.exponent() as i32)
    })
}

impl Sum {
    /// Adds `datum`, which is not null, `weight` times. A negative weight takes it away.
    #[inline]
    pub fn update(&mut self, datum: &Datum<'_>, weight: i64) {
        match datum {
            Datum::Value(Value::Number(number)) => match number.as_scaled() {
                Some((units, scale)) => {
                    self.add_decimals(i128::from(units) * i128::from(weight), scale.into(), weight)
                }
                None => self.update_long(number, weight),
            },
            Datum::Value(_) => self.count_oddity(Oddity::NotANumber, weight),
            Datum::Float(float) if float.is_finite() => {
                let (units, scale) = split_float(*float);
                self.add_floats((units * weight).into(), scale, weight);
            }
            Datum::Float(float) if float.is_nan() => self.count_oddity(Oddity::NaN, weight),
            Datum::Float(float) if *float > 0.0 => self.count_oddity(Oddity::Infinity, weight),
            Datum::Float(_) => self.count_oddity(Oddity::NegativeInfinity, weight),
        }
    }

    /// Adds `count` decimals that come to `units / 10^scale`.
    #[inline]
    pub(crate) fn add_decimals(&mut self, units: i128, scale: i32, count: i64) {
        self.decimals.add(units, scale);
        self.decimal_count += count;
    }

    /// Adds `count` floats that come to `units / 2^scale`.
    #[inline]
    pub(crate) fn add_floats(&mut self, units: i128, scale: i32, count: i64) {
        self.floats.add(units, scale);
        self.float_count += count;
    }

    #[cold]
    fn update_long(&mut self, number: &Number<'_>, weight: i64) {
        if !in_range(number) {
            return self.count_oddity(Oddity::OutOfRange, weight);
        }
        let (units, scale) = decimal_parts(number);
        self.decimals.add_big(units * weight, scale);
        self.decimal_count += weight;
    }

    fn count_oddity(&mut self, oddity: Oddity, weight: i64) {
        self.oddities.get_or_insert_default()[oddity as usize] += weight;
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) {
        self.decimals.merge(&other.decimals);
        self.floats.merge(&other.floats);
        self.decimal_count += other.decimal_count;
        self.float_count += other.float_count;
        if let Some(theirs) = &other.oddities {
            let ours = self.oddities.get_or_insert_default();
            ours.iter_mut().zip(**theirs).for_each(|(ours, theirs)| *ours += theirs);
        }
    }

    /// The exact sum of decimals. With a float among them, the float nearest to the exact sum.
    #[inline]
    pub fn sum(&self) -> Cell<'static> {
        self.unusual_result().unwrap_or_else(|| {
            Ok(match self.float_count {
                0 => Value::Number(self.decimals.to_number()).into(),
                _ => self.divided_by(1).into(),
            })
        })
    }

    /// The float nearest to the exact mean.
    #[inline]
    pub fn average(&self) -> Cell<'static> {
        let count = (self.decimal_count + self.float_count).unsigned_abs();
        self.unusual_result().unwrap_or_else(|| Ok(self.divided_by(count).into()))
    }

    #[inline]
    fn unusual_result(&self) -> Option<Cell<'static>> {
        match self.oddities.as_ref().map(|counts| counts.map(|count| count > 0)) {
            Some([true, ..]) => Some(Err(CellError::NotANumber)),
            Some([_, true, ..]) => Some(Err(CellError::OutOfRange)),
            Some([_, _, true, ..] | [.., true, true]) => Some(Ok(f64::NAN.into())),
            Some([.., true, _]) => Some(Ok(f64::INFINITY.into())),
            Some([.., true]) => Some(Ok(f64::NEG_INFINITY.into())),
            _ => (self.decimal_count + self.float_count == 0).then_some(Ok(Datum::NULL)),
        }
    }

    #[inline]
    fn divided_by(&self, count: u64) -> f64 {
        let quick = match (self.decimals.as_small(), self.floats.as_small()) {
            (Some((0, _)), Some((units, scale))) => small_quotient(units, count, scale),
            (Some((units, scale @ 0..)), Some((0, _))) => shifted::<10>(count.into(), scale as u32)
                .and_then(|denominator| small_quotient(units, denominator.try_into().ok()?, 0)),
            _ => None,
        };
        quick.unwrap_or_else(|| self.divided_slowly_by(count))
    }

    #[cold]
    fn divided_slowly_by(&self, count: u64) -> f64 {
        let ((decimals, tens), (floats, twos)) = (self.decimals.ratio(), self.floats.ratio());
        big_quotient(&(decimals * &twos + floats * &tens), &(tens * twos * count))
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.decimals.heap_bytes() + self.floats.heap_bytes() + self.oddities.as_ref().map_or(0, |_| 48)
    }

    /// Appends its bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.decimal_count);
        if self.decimal_count != 0 {
            self.decimals.encode(out);
        }
        varint::put_signed(out, self.float_count);
        if self.float_count != 0 {
            self.floats.encode(out);
        }
        out.push(self.oddities.is_some().into());
        self.oddities.iter().flat_map(|counts| **counts).for_each(|count| varint::put_signed(out, count));
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let mut sum = Self { decimal_count: reader.signed_varint()?, ..Self::default() };
        if sum.decimal_count != 0 {
            sum.decimals = Total::decode(reader)?;
        }
        sum.float_count = reader.signed_varint()?;
        if sum.float_count != 0 {
            sum.floats = Total::decode(reader)?;
        }
        if reader.byte()? != 0 {
            for count in sum.oddities.get_or_insert_default().iter_mut() {
                *count = reader.signed_varint()?;
            }
        }
        Ok(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Datum<'static> {
        Value::Number(Number::parse(text).unwrap().into_owned()).into()
    }

    /// An addition costs no more than the state that it rewrites.
    #[test]
    fn one_extreme_exponent_does_not_widen_the_total_that_every_other_row_is_added_to() {
        for extreme in ["1e-9999", "-1e9999"].map(number) {
            let mut sum = Sum::default();
            sum.update(&extreme, 1);
            for _ in 0..1000 {
                sum.update(&number("2.5"), 1);
                assert!(sum.heap_bytes() < 500, "{} bytes", sum.heap_bytes());
            }
            sum.update(&extreme, -1);
            assert_eq!((sum.sum(), sum.average()), (Ok(2500.into()), Ok(2.5.into())));
        }
    }
}
