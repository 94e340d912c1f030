//! The state behind a percentile.

use std::sync::Arc;

use keyfold_wire::{DecodeError, Number, Reader, Value, varint};
use num_bigint::BigInt;
use num_traits::ToPrimitive;

use crate::datum::heap_bytes;
use crate::sum::decimal_parts;
use crate::{Accumulator, Cell, CellError, Datum, check_summable};

/// Every value of a group.
pub(crate) struct Percentile {
    /// From 0 to 1.
    fraction: Arc<Number<'static>>,
    /// Numbers times `10^scale`.
    units: Vec<i64>,
    scale: u8,
    /// The values that do not fit there.
    others: Vec<Value<'static>>,
    /// Values that were retracted, and are still in those lists. They are taken out many at a time.
    retracted: Vec<Value<'static>>,
    /// What the values in the last two lists hold on the heap.
    value_bytes: usize,
}

impl Percentile {
    pub(crate) fn new(fraction: Arc<Number<'static>>) -> Self {
        let (units, scale, others, retracted, value_bytes) = Default::default();
        Self { fraction, units, scale, others, retracted, value_bytes }
    }

    #[inline]
    fn push(&mut self, value: &Value<'_>) {
        if let Some((units, scale)) = value.as_number().and_then(Number::as_scaled) {
            self.push_scaled(units, scale);
        } else {
            self.value_bytes += heap_bytes(value);
            self.others.push(value.clone().into_owned());
        }
    }

    #[inline]
    fn push_scaled(&mut self, units: i64, scale: u8) {
        if scale == self.scale {
            return self.units.push(units);
        }
        // After one failure it stops trying, since each try may read every number.
        if scale > self.scale && self.others.is_empty() {
            let factor = 10_i64.pow((scale - self.scale).into());
            if self.units.iter().all(|units| units.checked_mul(factor).is_some()) {
                self.units.iter_mut().for_each(|units| *units *= factor);
                self.scale = scale;
            }
        }
        match self.scale.checked_sub(scale).and_then(|places| units.checked_mul(10_i64.pow(places.into()))) {
            Some(units) => self.units.push(units),
            None => self.others.push(Number::from_scaled(units.into(), scale.into()).into()),
        }
    }

    fn number(&self, units: i64) -> Number<'static> {
        Number::from_scaled(units.into(), self.scale.into())
    }

    /// The values that have not been retracted, in order.
    fn sorted(&self) -> Vec<Value<'static>> {
        let scaled = self.units.iter().map(|&units| self.number(units).into());
        let (mut values, mut retracted) =
            (Vec::from_iter(scaled.chain(self.others.iter().cloned())), Vec::from_iter(&self.retracted));
        values.sort_unstable();
        retracted.sort_unstable();
        let mut retracted = retracted.into_iter().peekable();
        values.retain(|value| retracted.next_if(|gone| *gone == value).is_none());
        values
    }
}

impl Accumulator for Percentile {
    fn add(&mut self, value: &Datum<'_>) {
        value.with_value(|value| self.push(value));
    }

    fn retract(&mut self, value: &Datum<'_>) {
        self.value_bytes += value.with_value(heap_bytes);
        self.retracted.push(value.with_value(|value| value.clone().into_owned()));
        if 2 * self.retracted.len() >= self.units.len() + self.others.len() {
            let values = self.sorted();
            *self = Self::new(Arc::clone(&self.fraction));
            values.iter().for_each(|value| self.push(value));
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.scale);
        varint::put(out, self.units.len() as u64);
        self.units.iter().for_each(|&units| varint::put_signed(out, units));
        for values in [&self.others, &self.retracted] {
            varint::put(out, values.len() as u64);
            values.iter().for_each(|value| value.encode(out));
        }
    }

    fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), DecodeError> {
        let scale = Some(encoded.byte()?).filter(|&scale| scale <= 18);
        let scale = scale.ok_or(DecodeError::Invalid("a percentile's state is malformed"))?;
        for _ in 0..encoded.count()? {
            self.push_scaled(encoded.signed_varint()?, scale);
        }
        for _ in 0..encoded.count()? {
            self.push(&Value::decode(encoded)?);
        }
        for _ in 0..encoded.count()? {
            self.retract(&Value::decode(encoded)?.into());
        }
        Ok(())
    }

    fn result(&self) -> Cell<'static> {
        let len = (self.units.len() + self.others.len()).saturating_sub(self.retracted.len());
        let Some(place) = PercentilePlace::new(&self.fraction, len as u64)? else { return Ok(Datum::NULL) };
        let index = place.index as usize;
        let [low, high] = if self.others.is_empty() && self.retracted.is_empty() {
            let mut units = self.units.clone();
            let (_, &mut low, above) = units.select_nth_unstable(index);
            [low, above.iter().copied().min().unwrap_or(low)].map(|units| self.number(units))
        } else {
            let values = self.sorted();
            values.iter().filter_map(|value| check_summable(value).err()).min().map_or(Ok(()), Err)?;
            let number = |index: usize| values.get(index).and_then(Value::as_number).cloned();
            let low = number(index).ok_or(CellError::NotANumber)?;
            [low.clone(), number(index + 1).unwrap_or(low)]
        };
        place.between(&low, &high).map(|number| Value::Number(number).into())
    }

    fn fraction(&self) -> Option<&Number<'static>> {
        Some(&self.fraction)
    }

    fn heap_bytes(&self) -> usize {
        let values = self.others.capacity() + self.retracted.capacity();
        self.units.capacity() * size_of::<i64>() + values * size_of::<Value<'_>>() + self.value_bytes
    }
}

/// Where a percentile lies among some numbers in rising order.
#[derive(Debug)]
pub struct PercentilePlace {
    /// That of the number at or just below it, from 0.
    pub index: u64,
    /// It lies `weight / 10^scale` of the way from there to the next.
    weight: BigInt,
    scale: i32,
}

impl PercentilePlace {
    /// The place of `fraction`, from 0 to 1, among `len` numbers. `None` if there are none.
    pub fn new(fraction: &Number<'static>, len: u64) -> Result<Option<Self>, CellError> {
        check_summable(&Value::Number(fraction.clone()))?;
        Ok(len.checked_sub(1).map(|last| {
            let (fraction, scale) = decimal_parts(fraction);
            let (place, one) = (fraction * last, power_of_ten(scale));
            Self { index: (&place / &one).to_u64().unwrap_or(last), weight: place % one, scale }
        }))
    }

    /// The percentile, given the [summable](check_summable) number at [`index`](Self::index) and the next one.
    pub fn between(self, low: &Number<'_>, high: &Number<'_>) -> Result<Number<'static>, CellError> {
        let ((low, low_scale), (high, high_scale)) = (decimal_parts(low), decimal_parts(high));
        let scale = low_scale.max(high_scale);
        let (low, high) = (low * power_of_ten(scale - low_scale), high * power_of_ten(scale - high_scale));
        let units = &low * power_of_ten(self.scale) + (high - &low) * self.weight;
        let text = format!("{units}e{}", -(scale + self.scale));
        Number::parse(&text).map(Number::into_owned).ok_or(CellError::OutOfRange)
    }
}

fn power_of_ten(exponent: i32) -> BigInt {
    BigInt::from(10).pow(exponent.max(0).unsigned_abs())
}
