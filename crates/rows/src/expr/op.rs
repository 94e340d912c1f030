//! The comparison operators. All that is known of each is in this file.

use std::cmp::Ordering;
use std::mem::discriminant;

use keyfold_wire::Value;

/// How two values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    /// `=`
    Eq,
    /// `!=`
    Ne,
    /// `<`
    Lt,
    /// `<=`
    Le,
    /// `>`
    Gt,
    /// `>=`
    Ge,
}

/// Where the values that pass an operator lie, seen from the value on its right. They are all of that value's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// They equal it.
    At,
    /// None is less.
    AtOrAbove,
    /// None is greater.
    AtOrBelow,
}

impl Op {
    /// Every spelling. An operator prints as its first.
    const SYMBOLS: &[(&str, Self)] = &[
        ("=", Self::Eq),
        ("==", Self::Eq),
        ("!=", Self::Ne),
        ("<>", Self::Ne),
        ("<", Self::Lt),
        ("<=", Self::Le),
        (">", Self::Gt),
        (">=", Self::Ge),
    ];

    /// The operator whose discriminant, and so whose code in an encoded filter, is `code`.
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::SYMBOLS.iter().map(|&(_, op)| op).find(|&op| op as u8 == code)
    }

    /// The longest operator that `text` starts with, and the text after it.
    pub(crate) fn strip(text: &str) -> Option<(Self, &str)> {
        let found = Self::SYMBOLS.iter().filter_map(|&(symbol, op)| Some((op, text.strip_prefix(symbol)?)));
        found.min_by_key(|(_, rest)| rest.len())
    }

    pub(crate) fn symbol(self) -> &'static str {
        Self::SYMBOLS.iter().find(|(_, op)| *op == self).expect("every operator has a symbol").0
    }

    /// The answer for two values of one type, neither null, that are in this `order`.
    #[inline]
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Lt => order.is_lt(),
            Self::Le => order.is_le(),
            Self::Gt => order.is_gt(),
            Self::Ge => order.is_ge(),
        }
    }

    /// The answer for any two values. It is null if either is null, or if their types differ.
    #[inline]
    pub(super) fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Option<bool> {
        match (left, right) {
            (Value::Number(left), Value::Number(right)) => Some(self.holds(left.cmp(right))),
            _ if left.is_null() || discriminant(left) != discriminant(right) => None,
            _ => Some(self.holds(left.cmp(right))),
        }
    }

    /// The operator that gives the same answer with its sides swapped.
    #[must_use]
    pub fn flipped(self) -> Self {
        match self {
            Self::Eq | Self::Ne => self,
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
        }
    }

    /// Whether it needs no order among values.
    #[inline]
    pub(crate) fn is_equality(self) -> bool {
        matches!(self, Self::Eq | Self::Ne)
    }

    /// What an index may assume of it. An operator that is not listed is tested on every row.
    pub(super) fn side(self) -> Option<Side> {
        match self {
            Self::Eq => Some(Side::At),
            Self::Gt | Self::Ge => Some(Side::AtOrAbove),
            Self::Lt | Self::Le => Some(Side::AtOrBelow),
            _ => None,
        }
    }
}
