//! Derives from a condition where its rows can be: under which terms of an index, and in which blocks.
//!
//! Each answer covers every row that passes, and may cover more, so the condition is still tested on what is found.
//! A node that is not known here narrows nothing.

use keyfold_wire::{Predicate, Value};

use super::Expr;
use super::leaf::{Pattern, Shape};
use super::op::{Op, Side};

/// Some rows that an index can find: those that pass a predicate, and perhaps hold a field in a range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexTerm<'a> {
    pattern: Option<(PredicateKind, &'a str)>,
    range: Option<FieldRange<'a>>,
}

/// The later ones are likely to pass fewer rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum PredicateKind {
    ValueContains,
    KeyStartsWith,
    ValueEquals,
    KeyEquals,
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
        let predicate = self.pattern.map(|(kind, text)| match kind {
            PredicateKind::ValueContains => Predicate::value_contains(text),
            PredicateKind::KeyStartsWith => Predicate::key_starts_with(text),
            PredicateKind::ValueEquals => Predicate::value_equals(text),
            PredicateKind::KeyEquals => Predicate::key_equals(text),
        });
        predicate.and_then(Result::ok).unwrap_or_default()
    }

    /// What the rows hold, if that is known.
    pub fn range(&self) -> Option<FieldRange<'a>> {
        self.range
    }

    /// Higher for a predicate that is likely to pass fewer rows.
    fn pattern_rank(&self) -> (u8, usize) {
        self.pattern.map_or((0, 0), |(kind, text)| match kind {
            PredicateKind::KeyStartsWith if text.is_empty() => (0, 0),
            _ => (kind as u8, text.len()),
        })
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
            Self::In(subject, set) => {
                let members = set.values().iter().filter(|member| !member.is_null());
                members.map(|member| subject.term_at(member)).collect()
            }
            Self::Compare(left, Op::Eq, right) if let Some(value) = right.as_literal() => {
                vec![left.term_at(value)]
            }
            _ => vec![IndexTerm { pattern: self.pattern(), range: self.field_range() }],
        };
        if terms.contains(&IndexTerm::default()) {
            return vec![IndexTerm::default()];
        }
        terms.sort();
        terms.dedup();
        terms
    }

    /// A term for the rows in which it equals `value`.
    fn term_at<'a>(&'a self, value: &'a Value<'static>) -> IndexTerm<'a> {
        match (self, value) {
            (Self::Key, Value::Text(key)) => {
                IndexTerm { pattern: Some((PredicateKind::KeyEquals, key)), range: None }
            }
            (Self::Field(field), _) => IndexTerm {
                pattern: None,
                range: Some(FieldRange { field: field.name(), side: Side::At, value }),
            },
            _ => IndexTerm::default(),
        }
    }

    fn pattern(&self) -> Option<(PredicateKind, &str)> {
        if let Some((Self::Key, prefix)) = self.as_prefix_test() {
            return Some((PredicateKind::KeyStartsWith, prefix));
        }
        let Self::Match(subject, Pattern(shape, text)) = self else { return None };
        match (&**subject, shape) {
            (Self::Key, Shape::Whole) => Some((PredicateKind::KeyEquals, text)),
            (Self::Value, Shape::Whole) => Some((PredicateKind::ValueEquals, text)),
            (Self::Value, Shape::Substring(_)) => Some((PredicateKind::ValueContains, text)),
            _ => None,
        }
    }

    /// False only if it is true of no row whose fields lie within `bounds`. That gives a field's least and greatest
    /// value, if all its values but null are of one type.
    pub fn may_hold_within<'a>(&self, bounds: &impl Fn(&str) -> Option<[Value<'a>; 2]>) -> bool {
        match self {
            Self::And(operands) => operands.iter().all(|operand| operand.may_hold_within(bounds)),
            Self::Or(operands) => operands.iter().any(|operand| operand.may_hold_within(bounds)),
            Self::In(subject, set)
                if let Self::Field(field) = &**subject
                    && let Some([least, most]) = bounds(field.name()) =>
            {
                let members = set.values();
                members
                    .get(members.partition_point(|member| *member < least))
                    .is_some_and(|member| *member <= most)
            }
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
                (&**left, op.side()?, &literal.value)
            }
            Self::Same(left, right) => (&**left, Side::At, right.as_literal()?),
            Self::IsNull(operand) => (&**operand, Side::At, const { &Value::Null }),
            _ => (self, Side::At, const { &Value::Bool(true) }),
        };
        let Self::Field(field) = subject else { return None };
        Some(FieldRange { field: field.name(), side, value })
    }

    /// The predicate that it is, if it is one.
    pub(crate) fn to_predicate(&self) -> Option<Predicate> {
        let pattern = self.pattern().filter(|_| matches!(self, Self::Match(..)));
        pattern.map(|_| IndexTerm { pattern, range: None }.predicate())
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
