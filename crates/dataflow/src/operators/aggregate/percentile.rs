//! A percentile as a pointer into a group's sorted values. It moves about as far as values have been added and retracted.

use keyfold_group::{CellError, PercentilePlace};
use keyfold_index::Direction;
use keyfold_rows::{Number, Value};
use keyfold_table::Result;
use keyfold_wire::{Reader, varint};

use super::values::GroupValues;
use crate::operator::inconsistent;

#[derive(Default)]
pub(super) struct Pointer {
    /// Where the percentile last was, or null. The group may no longer have it.
    at: Value<'static>,
    /// How many of the values are lower than that.
    below: i64,
    len: i64,
}

impl Pointer {
    pub(super) fn update(
        &mut self,
        value: &Value<'_>,
        weight: i64,
        values: &mut GroupValues<'_>,
    ) -> Result<()> {
        self.len += weight;
        self.below += if *value < self.at { weight } else { 0 };
        values.add(value, weight).map(drop)
    }

    pub(super) fn result(
        &mut self,
        fraction: &Number<'static>,
        values: &mut GroupValues<'_>,
    ) -> Result<Result<Value<'static>, CellError>> {
        let place = match PercentilePlace::new(fraction, self.len as u64) {
            Ok(Some(place)) => place,
            none => return Ok(none.map(|_| Value::Null)),
        };
        let index = place.index as i64;
        if self.below > index {
            values.walk(&self.at.clone(), Direction::Reverse, |value, count| {
                (self.at, self.below) = (value.into_owned(), self.below - count);
                self.below > index
            })?;
        }
        let (mut passed, mut next) = (self.below, Value::Null);
        values.walk(&self.at.clone(), Direction::Forward, |value, count| {
            next = value.into_owned();
            if passed <= index {
                (self.at, self.below) = (next.clone(), passed);
            }
            passed += count;
            passed <= index + 1
        })?;
        let (low, high) = self.at.as_number().zip(next.as_number()).ok_or_else(inconsistent)?;
        Ok(place.between(low, high).map(Value::from))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        self.at.encode(out);
        [self.below, self.len].into_iter().for_each(|count| varint::put_signed(out, count));
    }

    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Self> {
        let at = Value::decode(reader)?.into_owned();
        Ok(Self { at, below: reader.signed_varint()?, len: reader.signed_varint()? })
    }
}
