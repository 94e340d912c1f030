//! Derives from a condition the values that one field may hold, as ranges of an ordered index.
//!
//! A bound is a value's [sortable bytes](Value::encode), so a range also covers whatever follows a value in a key.

use keyfold_wire::Value;
use smallvec::{SmallVec, smallvec};

use super::{Expr, Op};

/// Rising ranges that do not overlap.
pub type ValueRanges = SmallVec<[ValueRange; 2]>;

/// The values whose sortable bytes are from `start` up to, but without, `end`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ValueRange {
    /// The lower bound.
    pub start: Vec<u8>,
    /// The upper bound.
    pub end: Vec<u8>,
    /// Whether it holds one value, whose bytes are `start`.
    pub is_point: bool,
}

impl ValueRange {
    fn point(value: &Value<'_>) -> Self {
        let mut start = Vec::with_capacity(24);
        value.encode(&mut start);
        // The first byte is a tag, which is never 255.
        let last = start.iter().rposition(|&byte| byte < u8::MAX).unwrap_or_default();
        let mut end = start[..=last].to_vec();
        end[last] += 1;
        Self { start, end, is_point: true }
    }

    fn between(start: Vec<u8>, end: Vec<u8>) -> ValueRanges {
        (start < end).then_some(Self { start, end, is_point: false }).into_iter().collect()
    }
}

impl Expr {
    /// Ranges that cover the value of `field` in every row that passes. `None` if it could be any value.
    ///
    /// ```
    /// let filter = keyfold_rows::Filter::all().field("zip = 10001")?.field("qty > 5")?;
    /// // The number, and the text that spells it.
    /// assert_eq!(filter.expr().value_ranges("zip").unwrap().len(), 2);
    /// assert_eq!(filter.expr().value_ranges("city"), None);
    /// # Ok::<(), keyfold_rows::FilterError>(())
    /// ```
    pub fn value_ranges(&self, field: &str) -> Option<ValueRanges> {
        match self {
            Self::And(operands) => {
                operands.iter().filter_map(|operand| operand.value_ranges(field)).reduce(intersection)
            }
            Self::Or(operands) => {
                let all: Option<Vec<_>> =
                    operands.iter().map(|operand| operand.value_ranges(field)).collect();
                Some(union(all?.into_iter().flatten().collect()))
            }
            _ if !self.is_range_of(field) => None,
            Self::Compare(_, op, right) if let Self::Literal(literal) = &**right => {
                let (at, tags) = (ValueRange::point(&literal.value), literal.value.tags());
                Some(match op {
                    Op::Eq if literal.is_also_text => {
                        smallvec![at, ValueRange::point(&(*literal.spelling).into())]
                    }
                    Op::Eq => smallvec![at],
                    Op::Lt => ValueRange::between(vec![tags.start], at.start),
                    Op::Le => ValueRange::between(vec![tags.start], at.end),
                    Op::Gt => ValueRange::between(at.end, vec![tags.end]),
                    Op::Ge => ValueRange::between(at.start, vec![tags.end]),
                    Op::Ne => return None,
                })
            }
            Self::In(_, set) => {
                Some(set.values().iter().filter(|member| !member.is_null()).map(ValueRange::point).collect())
            }
            Self::IsNull(_) => Some(smallvec![ValueRange::point(&Value::Null)]),
            _ => Some(ValueRange::between(vec![Value::Null.tags().end], vec![u8::MAX])),
        }
    }

    /// Whether a row passes as soon as each of `fields` is within its [`value_ranges`](Self::value_ranges).
    pub fn is_ranges_of(&self, fields: &[String]) -> bool {
        self.conjuncts().iter().all(|conjunct| fields.iter().any(|field| conjunct.is_range_of(field)))
    }

    /// Whether it tests nothing but that `field` is within some ranges.
    fn is_range_of(&self, field: &str) -> bool {
        let is_field = |expr: &Self| matches!(expr, Self::Field(found) if found.name() == field);
        match self {
            Self::And(operands) | Self::Or(operands) => {
                !operands.is_empty() && operands.iter().all(|operand| operand.is_range_of(field))
            }
            Self::Compare(left, op, right) if let Self::Literal(literal) = &**right => {
                is_field(left) && op.side().is_some() && !literal.value.is_null()
            }
            Self::IsNull(operand) | Self::In(operand, _) => is_field(operand),
            Self::Not(operand) if let Self::IsNull(operand) = &**operand => is_field(operand),
            _ => false,
        }
    }
}

fn intersection(left: ValueRanges, right: ValueRanges) -> ValueRanges {
    let (mut both, mut left, mut right) = (ValueRanges::new(), &left[..], &right[..]);
    while let ([a, ..], [b, ..]) = (left, right) {
        let (start, end) = ((&a.start).max(&b.start), (&a.end).min(&b.end));
        if start < end {
            both.push(ValueRange {
                start: start.clone(),
                end: end.clone(),
                is_point: a.is_point || b.is_point,
            });
        }
        if a.end <= b.end { left = &left[1..] } else { right = &right[1..] }
    }
    both
}

fn union(mut ranges: ValueRanges) -> ValueRanges {
    ranges.sort();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.is_point &= next.is_point;
            kept.end = std::mem::take(&mut kept.end).max(std::mem::take(&mut next.end));
        }
        overlaps
    });
    ranges
}
