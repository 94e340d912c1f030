//! Derives from a condition the keys that its rows can have.
//!
//! Each answer covers every row that passes, and may cover more. A node that is not known here narrows nothing.

use std::ops::Bound;

use keyfold_wire::Value;

use super::Expr;
use super::leaf::{Pattern, Shape};
use super::op::Op;
use super::row::UniformRow;

impl Expr {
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
            Self::And(operands) => {
                operands.iter().map(Self::key_span).fold(KeySpan::default(), KeySpan::overlap)
            }
            Self::Or(operands) => {
                operands.iter().map(Self::key_span).reduce(KeySpan::hull).unwrap_or_default()
            }
            _ if let Some((Self::Key, prefix)) = self.as_prefix_test() => KeySpan::starting_with(prefix),
            Self::Match(subject, Pattern(Shape::Whole, key)) if **subject == Self::Key => {
                KeySpan::compared(Op::Eq, key)
            }
            Self::Compare(left, op, right)
                if let (Self::Key, Some(Value::Text(key))) = (&**left, right.as_literal()) =>
            {
                KeySpan::compared(*op, key)
            }
            Self::In(subject, set) if **subject == Self::Key => {
                let mut keys = set.values().iter().filter_map(Value::as_str);
                let ends = [keys.next(), keys.next_back()].into_iter().flatten();
                ends.map(|key| KeySpan::compared(Op::Eq, key)).reduce(KeySpan::hull).unwrap_or_default()
            }
            _ => KeySpan::default(),
        }
    }

    /// A subject, and some text that it starts with whenever this is true.
    pub(super) fn as_prefix_test(&self) -> Option<(&Self, &str)> {
        match self {
            Self::Match(subject, Pattern(Shape::Prefix, prefix)) => Some((subject, prefix)),
            Self::Call(function, arguments) if let [subject, pattern] = &arguments[..] => {
                let pattern = pattern.as_literal()?.as_str()?;
                match function.name() {
                    "starts_with" => Some((subject, pattern)),
                    "like" => Some((subject, pattern.split(['%', '_', '\\']).next()?)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// What it demands of keys alone, less what can fail.
    pub(crate) fn on_keys(&self) -> Self {
        match self {
            Self::And(operands) => Self::all(operands.iter().map(Self::on_keys)),
            Self::Or(operands) => {
                let operands: Vec<_> = operands.iter().map(Self::on_keys).collect();
                if operands.contains(&Self::TRUE) { Self::TRUE } else { Self::any(operands) }
            }
            _ if self.tests_only_key() => self.clone(),
            _ => Self::TRUE,
        }
    }

    /// Whether `key` passes [`on_keys`](Self::on_keys).
    pub(crate) fn admits_key(&self, key: &[u8]) -> bool {
        match self {
            Self::And(operands) => operands.iter().all(|operand| operand.admits_key(key)),
            Self::Or(operands) => operands.iter().any(|operand| operand.admits_key(key)),
            _ => {
                !self.tests_only_key()
                    || self.is(true, &mut UniformRow { key, field: &Value::Null }) == Ok(true)
            }
        }
    }

    fn tests_only_key(&self) -> bool {
        !self.contains(|node| match node {
            Self::Value | Self::Field(_) | Self::Column(_) | Self::Sql(_) => true,
            Self::Call(function, _) => function.can_fail(),
            _ => false,
        })
    }
}

/// The keys from `start` up to, but not including, `end`.
#[derive(Default)]
struct KeySpan {
    start: Vec<u8>,
    end: Option<Vec<u8>>,
}

impl KeySpan {
    fn compared(op: Op, key: &str) -> Self {
        let (at, next) = (key.as_bytes().to_vec(), [key.as_bytes(), &[0]].concat());
        let (start, end) = match op {
            Op::Eq => (at, Some(next)),
            Op::Ne => (Vec::new(), None),
            Op::Lt => (Vec::new(), Some(at)),
            Op::Le => (Vec::new(), Some(next)),
            Op::Gt => (next, None),
            Op::Ge => (at, None),
        };
        Self { start, end }
    }

    fn starting_with(prefix: &str) -> Self {
        // UTF-8 never holds the byte 255.
        let end = prefix.as_bytes().split_last().map(|(last, head)| [head, &[last + 1]].concat());
        Self { start: prefix.into(), end }
    }

    fn overlap(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.into_iter().chain(other.end).min() }
    }

    fn hull(self, other: Self) -> Self {
        let end = self.end.zip(other.end).map(|(left, right)| left.max(right));
        Self { start: self.start.min(other.start), end }
    }
}
