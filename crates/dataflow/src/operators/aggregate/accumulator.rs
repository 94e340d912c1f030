//! One aggregate of one group. It keeps at most one value here, and those that it may need again are in a state.

use keyfold_group::{Aggregator, Datum, Function, Sum, check_summable};
use keyfold_index::Direction;
use keyfold_rows::{Number, Value};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_wire::{Reader, varint};

use super::percentile::Pointer;
use super::values::GroupValues;
use crate::operator::inconsistent;
use crate::row::{failed, failure};

pub(super) enum Call {
    Rows,
    Of(Function, usize),
    Percentile(Number<'static>, usize),
}

impl Call {
    pub(super) fn new(aggregator: &Aggregator) -> Result<Self> {
        Ok(match aggregator {
            Aggregator::Rows => Self::Rows,
            Aggregator::Of(function, column) => Self::Of(*function, *column),
            Aggregator::Custom(start, column) => {
                let refusal = || Error::new(ErrorKind::Unsupported, "a custom aggregate cannot be live");
                Self::Percentile(start().fraction().ok_or_else(refusal)?.clone(), *column)
            }
        })
    }
}

pub(super) struct Accumulator {
    /// How many of its values could not be evaluated or summed.
    failures: i64,
    partial: Partial,
}

enum Partial {
    Count(i64),
    Sum(Sum),
    /// The best value, and whether that has been retracted. Nothing better than it is left in either case.
    Extreme(Value<'static>, bool),
    Percentile(Pointer),
}

impl Accumulator {
    pub(super) fn new(call: &Call) -> Self {
        let partial = match call {
            Call::Rows | Call::Of(Function::Count | Function::Distinct, _) => Partial::Count(0),
            Call::Of(Function::Sum | Function::Avg, _) => Partial::Sum(Sum::default()),
            Call::Of(Function::Min | Function::Max, _) => Partial::Extreme(Value::Null, false),
            Call::Percentile(..) => Partial::Percentile(Pointer::default()),
        };
        Self { failures: 0, partial }
    }

    #[inline]
    pub(super) fn update(
        &mut self,
        call: &Call,
        row: &[Value<'_>],
        weight: i64,
        values: &mut GroupValues<'_>,
    ) -> Result<()> {
        let value = match call {
            Call::Rows => &Value::Bool(true),
            Call::Of(_, column) | Call::Percentile(_, column) => &row[*column],
        };
        if value.is_null() {
            return Ok(());
        }
        if failure(value).is_some() {
            self.failures += weight;
            return values.add(value, weight).map(drop);
        }
        if let (Partial::Sum(_) | Partial::Percentile(_), Err(cause)) = (&self.partial, check_summable(value))
        {
            self.failures += weight;
            return values.add(&failed(&cause.to_string()), weight).map(drop);
        }
        match &mut self.partial {
            Partial::Count(count) if matches!(call, Call::Of(Function::Distinct, _)) => {
                let before = values.add(value, weight)?;
                *count += (before + weight).min(1) - before.min(1);
            }
            Partial::Count(count) => *count += weight,
            Partial::Sum(sum) => sum.update(&Datum::Value(value.lend()), weight),
            Partial::Extreme(best, is_gone) => {
                let is_left = values.add(value, weight)? + weight > 0;
                let is_max = matches!(call, Call::Of(Function::Max, _));
                if *value == *best {
                    *is_gone = !is_left;
                } else if best.is_null() || (*value > *best) == is_max {
                    (*best, *is_gone) = (value.clone().into_owned(), false);
                }
            }
            Partial::Percentile(pointer) => pointer.update(value, weight, values)?,
        }
        Ok(())
    }

    /// The text that it holds.
    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        if let Partial::Extreme(Value::Text(text) | Value::Json(text), _) = &self.partial {
            text.len()
        } else {
            0
        }
    }

    /// Its cell. Call this before [`encode`](Self::encode).
    pub(super) fn result(&mut self, call: &Call, values: &mut GroupValues<'_>) -> Result<Value<'static>> {
        let cell = match (&mut self.partial, call) {
            (Partial::Count(count), _) => Ok(Value::from(*count)),
            (Partial::Sum(sum), _) => {
                let cell = if matches!(call, Call::Of(Function::Avg, _)) { sum.average() } else { sum.sum() };
                cell.map(|datum| datum.with_value(|value| value.clone().into_owned()))
            }
            (Partial::Extreme(best, is_gone), _) => {
                // Starting at the old one passes over no markers of values that went before it.
                if std::mem::take(is_gone) {
                    let is_max = matches!(call, Call::Of(Function::Max, _));
                    *best =
                        values.first(best, if is_max { Direction::Reverse } else { Direction::Forward })?;
                }
                Ok(best.clone())
            }
            (Partial::Percentile(pointer), Call::Percentile(fraction, _)) => {
                pointer.result(fraction, values)?
            }
            (Partial::Percentile(_), _) => return Err(inconsistent()),
        };
        if self.failures > 0 {
            return values.first(&failed(""), Direction::Forward);
        }
        Ok(cell.unwrap_or_else(|cause| failed(&cause.to_string())))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.failures);
        match &self.partial {
            Partial::Count(count) => varint::put_signed(out, *count),
            Partial::Sum(sum) => sum.encode(out),
            Partial::Extreme(best, _) => best.encode(out),
            Partial::Percentile(pointer) => pointer.encode(out),
        }
    }

    pub(super) fn decode(call: &Call, reader: &mut Reader<'_>) -> Result<Self> {
        let mut accumulator = Self { failures: reader.signed_varint()?, ..Self::new(call) };
        match &mut accumulator.partial {
            Partial::Count(count) => *count = reader.signed_varint()?,
            Partial::Sum(sum) => *sum = Sum::decode(reader)?,
            Partial::Extreme(best, _) => *best = Value::decode(reader)?.into_owned(),
            Partial::Percentile(pointer) => *pointer = Pointer::decode(reader)?,
        }
        Ok(accumulator)
    }
}
