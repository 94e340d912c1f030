//! Derives from a condition where its rows can be: among which keys, and under which terms of an index.
//!
//! Each answer covers every row that passes, and may cover more, so the condition is still tested on what is found.
//! A node that is not known here narrows nothing.

use std::ops::Bound;

use keyfold_wire::{Predicate, Value};

use super::Expr;
use super::leaf::{Pattern, Shape};
use super::op::{Op, Side};
use super::row::UniformRow;

/// Some rows that an index can find: those that pass a predicate, and perhaps hold a field in a range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexTerm<'a> {
    /// An [`Expr::Match`] that a predicate can express.
    pattern: Option<&'a Expr>,
    range: Option<FieldRange<'a>>,
}

/// The values of a field that lie on one side of a value, and are of its type.
///
/// With [`Side::At`], a number also covers text that spells it, and null covers a missing field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct FieldRange<'a> {
    /// The field's name.
    pub field: &'a str,
    /// Which side of `value`.
    pub side: Side,
    /// The range's bound.
    pub value: &'a Value<'static>,
}

/// A comparison of one field with a constant. For a value of the constant's type, their order alone decides it. A null
/// never passes.
#[derive(Clone, Copy, Debug)]
pub struct OrderTest<'a> {
    /// The constant.
    pub value: &'a Value<'static>,
    op: Op,
}

impl OrderTest<'_> {
    /// Whether a value passes that is in this `order` to the constant.
    #[inline]
    pub fn holds(&self, order: std::cmp::Ordering) -> bool {
        self.op.holds(order)
    }
}

impl<'a> IndexTerm<'a> {
    /// What the rows pass, which may be [`Predicate::All`].
    pub fn predicate(&self) -> Predicate {
        self.pattern.and_then(Expr::to_predicate).unwrap_or_default()
    }

    /// What the rows hold, if that is known.
    pub fn range(&self) -> Option<FieldRange<'a>> {
        self.range
    }

    /// Higher for a predicate that is likely to pass fewer rows.
    fn pattern_rank(&self) -> (u8, usize) {
        let Some(Expr::Match(subject, Pattern(shape, text))) = self.pattern else { return (0, 0) };
        match (&**subject, shape) {
            (Expr::Key, Shape::Whole) => (3, 0),
            (_, Shape::Whole) => (2, 0),
            (_, Shape::Prefix) if !text.is_empty() => (1, text.len()),
            _ => (0, text.len()),
        }
    }

    fn range_rank(&self) -> u8 {
        self.range.map_or(0, |range| if range.side == Side::At { 2 } else { 1 })
    }

    /// 2 if it names a key, a prefix or a value, 1 if it narrows less, and 0 if not at all.
    fn strength(&self) -> u8 {
        let of_pattern = if self.pattern_rank().0 > 0 { 2 } else { u8::from(self.pattern.is_some()) };
        of_pattern.max(self.range_rank())
    }

    /// A term for the rows that both cover.
    fn meet(self, other: Self) -> Self {
        Self {
            pattern: if other.pattern_rank() > self.pattern_rank() { other.pattern } else { self.pattern },
            range: if other.range_rank() > self.range_rank() { other.range } else { self.range },
        }
    }
}

impl Expr {
    /// Distinct terms, at least one of which covers each row that passes. None of its tests is in two of
    /// them. If nothing narrows it, there is one, which covers every row.
    pub fn index_terms(&self) -> Vec<IndexTerm<'_>> {
        let mut terms = match self {
            Self::And(operands) => {
                let (single, several): (Vec<_>, Vec<_>) =
                    operands.iter().map(Self::index_terms).partition(|terms| terms.len() == 1);
                let common = single.into_iter().flatten().fold(IndexTerm::default(), IndexTerm::meet);
                // An OR's terms are not combined with others, which would copy those once for each of them.
                let weakest = |terms: &Vec<IndexTerm<'_>>| terms.iter().map(IndexTerm::strength).min();
                several.into_iter().chain([vec![common]]).max_by_key(weakest).unwrap_or_default()
            }
            Self::Or(operands) => operands.iter().flat_map(Self::index_terms).collect(),
            _ => {
                let pattern = self.to_predicate().map(|_| self);
                vec![IndexTerm { pattern, range: self.field_range() }]
            }
        };
        if terms.contains(&IndexTerm::default()) {
            return vec![IndexTerm::default()];
        }
        terms.sort();
        terms.dedup();
        terms
    }

    /// False only if it is true of no row whose fields lie within `bounds`. That gives a field's least and greatest
    /// value, if all its values but null are of one type.
    pub fn may_hold_within<'a>(&self, bounds: &impl Fn(&str) -> Option<[Value<'a>; 2]>) -> bool {
        match self {
            Self::And(operands) => operands.iter().all(|operand| operand.may_hold_within(bounds)),
            Self::Or(operands) => operands.iter().any(|operand| operand.may_hold_within(bounds)),
            _ if let Some(FieldRange { field, side, value }) = self.field_range()
                && let Some([least, most]) = bounds(field)
                && std::mem::discriminant(value) == std::mem::discriminant(&least) =>
            {
                (side == Side::AtOrAbove || *value >= least) && (side == Side::AtOrBelow || *value <= most)
            }
            _ => true,
        }
    }

    /// The test that it is, if it is one.
    pub fn as_order_test(&self) -> Option<OrderTest<'_>> {
        let Self::Compare(left, op, right) = self else { return None };
        let (Self::Field(_), Self::Literal(literal)) = (&**left, &**right) else { return None };
        Some(OrderTest { value: &literal.value, op: *op })
    }

    fn field_range(&self) -> Option<FieldRange<'_>> {
        let (subject, side, value) = match self {
            Self::Compare(left, op, right) if let Self::Literal(literal) = &**right => {
                (left, op.side()?, &literal.value)
            }
            Self::IsNull(operand) => (operand, Side::At, const { &Value::Null }),
            _ => return None,
        };
        let Self::Field(field) = &**subject else { return None };
        Some(FieldRange { field: field.name(), side, value })
    }

    /// The predicate that it is, if it is one.
    pub(crate) fn to_predicate(&self) -> Option<Predicate> {
        let Self::Match(subject, Pattern(shape, text)) = self else { return None };
        let predicate = match (&**subject, shape) {
            (Self::Key, Shape::Whole) => Predicate::KeyEquals,
            (Self::Key, Shape::Prefix) => Predicate::KeyStartsWith,
            (Self::Value, Shape::Whole) => Predicate::ValueEquals,
            (Self::Value, Shape::Substring(_)) => Predicate::ValueContains,
            _ => return None,
        };
        Some(predicate(text.clone()))
    }

    /// The bounds of the keys that can pass.
    pub(crate) fn key_bounds(&self) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
        let KeySpan { start, end } = self.key_span();
        let end = match end {
            Some(end) if end.strip_suffix(&[0]) == Some(&start) => Bound::Included(start.clone()),
            Some(end) => Bound::Excluded(end.max(start.clone())),
            None => Bound::Unbounded,
        };
        (if start.is_empty() { Bound::Unbounded } else { Bound::Included(start) }, end)
    }

    fn key_span(&self) -> KeySpan {
        match self {
            Self::Match(subject, Pattern(shape, text)) if **subject == Self::Key => {
                let end = match (shape, text.as_bytes()) {
                    (Shape::Whole, key) => [key, &[0]].concat(),
                    // UTF-8 never holds the byte 255.
                    (Shape::Prefix, [head @ .., last]) => [head, &[last + 1]].concat(),
                    _ => return KeySpan::default(),
                };
                KeySpan { start: text.as_bytes().to_vec(), end: Some(end) }
            }
            Self::And(operands) => {
                operands.iter().map(Self::key_span).fold(KeySpan::default(), KeySpan::overlap)
            }
            Self::Or(operands) => {
                operands.iter().map(Self::key_span).reduce(KeySpan::hull).unwrap_or_default()
            }
            _ => KeySpan::default(),
        }
    }

    /// What it demands of keys alone.
    pub(crate) fn on_keys(&self) -> Self {
        match self {
            Self::And(operands) => Self::all(operands.iter().map(Self::on_keys)),
            Self::Or(operands) => {
                let operands: Vec<_> = operands.iter().map(Self::on_keys).collect();
                if operands.contains(&Self::TRUE) { Self::TRUE } else { Self::any(operands) }
            }
            _ if self.reads_only_key() => self.clone(),
            _ => Self::TRUE,
        }
    }

    /// Whether `key` passes [`on_keys`](Self::on_keys).
    pub(crate) fn admits_key(&self, key: &[u8]) -> bool {
        match self {
            Self::And(operands) => operands.iter().all(|operand| operand.admits_key(key)),
            Self::Or(operands) => operands.iter().any(|operand| operand.admits_key(key)),
            _ => {
                !self.reads_only_key()
                    || self.is(true, &mut UniformRow { key, field: &Value::Null }) != Ok(false)
            }
        }
    }
}

impl From<Predicate> for Expr {
    fn from(predicate: Predicate) -> Self {
        let (subject, pattern) = match predicate {
            Predicate::All => return Self::TRUE,
            Predicate::KeyEquals(text) => (Self::Key, Pattern(Shape::Whole, text)),
            Predicate::KeyStartsWith(text) => (Self::Key, Pattern(Shape::Prefix, text)),
            Predicate::ValueEquals(text) => (Self::Value, Pattern(Shape::Whole, text)),
            Predicate::ValueContains(text) => (Self::Value, Pattern::substring(text)),
        };
        Self::Match(subject.into(), pattern)
    }
}

/// The keys from `start` up to, but not including, `end`.
#[derive(Default)]
struct KeySpan {
    start: Vec<u8>,
    end: Option<Vec<u8>>,
}

impl KeySpan {
    fn overlap(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.into_iter().chain(other.end).min() }
    }

    fn hull(self, other: Self) -> Self {
        let end = self.end.zip(other.end).map(|(left, right)| left.max(right));
        Self { start: self.start.min(other.start), end }
    }
}
