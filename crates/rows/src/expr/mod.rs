//! One expression tree, for filters and for queries.
//!
//! `qty > 5` on keys that start with `eu/` is
//!
//! ```text
//! And ─┬─ Match(Key, Prefix "eu/")
//!      └─ Compare(Field "qty", Gt, Literal 5)
//! ```
//!
//! `row` evaluates a tree on one row and `batch` on columns. `keys` derives from it the keys to read, and `narrow`
//! the terms for an index. An operator's meaning is in `op` or `leaf`, and nowhere else.

mod batch;
mod branches;
mod display;
mod held_text;
mod kernels;
mod keys;
mod leaf;
mod narrow;
mod op;
mod row;
mod selection;
mod sql_type;
mod texts;
mod value_ranges;
mod value_set;

use keyfold_scalar::Function;
use keyfold_wire::Value;

pub use self::batch::RowBatch;
pub use self::held_text::HeldText;
pub use self::leaf::{Field, Literal, Pattern, SqlCondition};
pub(crate) use self::leaf::{Note, Shape};
pub use self::narrow::{FieldRange, IndexTerm, OrderTest};
pub use self::op::{Op, Side};
pub(crate) use self::row::{Outcome, Row};
pub use self::value_ranges::{ValueRange, ValueRanges};
pub use self::value_set::ValueSet;

/// A value that is computed from a row.
///
/// A condition is true, false or null, as in SQL, and a row passes it only if it is true.
///
/// ```
/// use keyfold_rows::{Batcher, Expr, Fields, Filter};
///
/// let filter = Filter::all().field("qty > 5")?.not()?;
/// assert!(matches!(filter.expr(), Expr::Not(_)));
///
/// let mut batch = Batcher::new(&Fields::new(["qty"]));
/// [r#"{"qty":9}"#, r#"{"qty":2}"#, "{}"].iter().for_each(|row| batch.push(row.as_bytes()));
/// batch.finish();
/// let mut rows = vec![0, 1, 2];
/// filter.expr().select(&batch, &mut rows);
/// assert_eq!(rows, [1]);
/// # Ok::<(), keyfold_rows::FilterError>(())
/// ```
// Sorted operands are tested in the order of the variants, so those that need no parsing come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Expr {
    /// The row's key. As a value it is text, or null if it is not UTF-8.
    Key,
    /// The row's [whole value](crate::whole_value).
    Value,
    /// Whether the bytes of a key, a value or text fit a pattern. It is null for anything else.
    Match(Box<Expr>, Pattern),
    /// A field of the row's value, or null if there is none.
    Field(Field),
    /// A constant.
    Literal(Box<Literal>),
    /// Two values, compared.
    Compare(Box<Expr>, Op, Box<Expr>),
    /// Whether a value is null.
    IsNull(Box<Expr>),
    /// True for false, and false for true.
    Not(Box<Expr>),
    /// False if any operand is false, true if all are true, and otherwise null.
    And(Vec<Expr>),
    /// True if any operand is true, false if all are false, and otherwise null.
    Or(Vec<Expr>),
    /// A column of an operator's input.
    Column(usize),
    /// Whether a value equals one of some constants. It means what an OR of those comparisons would.
    In(Box<Expr>, ValueSet),
    /// Whether two values are equal or both null. It is never null.
    Same(Box<Expr>, Box<Expr>),
    /// A function, an operator or a cast.
    Call(Function, Vec<Expr>),
    /// Pairs of a condition and a value, and last the value if no condition is true. A row evaluates only what it needs.
    Case(Vec<Expr>),
    /// The first operand that is not null. A row evaluates no later one.
    Coalesce(Vec<Expr>),
    /// SQL in a filter, until that is bound. No row can evaluate it.
    Sql(Box<SqlCondition>),
}

impl Expr {
    /// The condition that every row passes.
    pub const TRUE: Self = Self::And(Vec::new());

    /// The field `name`.
    pub fn field(name: impl Into<String>) -> Self {
        Self::Field(Field::new(name.into()))
    }

    /// A constant, which equals only values of its own kind.
    pub fn literal(value: impl Into<Value<'static>>) -> Self {
        Self::Literal(Literal::new(value.into()).into())
    }

    /// Its value, if it is a constant.
    pub fn as_literal(&self) -> Option<&Value<'static>> {
        if let Self::Literal(literal) = self { Some(&literal.value) } else { None }
    }

    /// Whether some row may make it fail.
    pub fn can_fail(&self) -> bool {
        self.contains(|node| match node {
            Self::Call(function, _) => function.can_fail(),
            _ => matches!(node, Self::Sql(_)),
        })
    }

    /// Every one of `conditions`. The result is the same in whatever order they come.
    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        let flatten =
            |condition| if let Self::And(operands) = condition { operands } else { vec![condition] };
        Self::join(conditions.into_iter().flat_map(flatten).collect(), Self::And)
    }

    /// Any one of `conditions`, likewise.
    pub fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        let flatten = |condition| if let Self::Or(operands) = condition { operands } else { vec![condition] };
        Self::join(conditions.into_iter().flat_map(flatten).collect(), Self::Or)
    }

    fn join(mut operands: Vec<Self>, connective: fn(Vec<Self>) -> Self) -> Self {
        operands.sort();
        operands.dedup();
        <[Self; 1]>::try_from(operands).map_or_else(connective, |[only]| only)
    }

    /// Its opposite.
    #[must_use]
    pub fn negated(self) -> Self {
        if let Self::Not(operand) = self { *operand } else { Self::Not(self.into()) }
    }

    /// The conditions that must all be true for it to be true.
    #[inline]
    pub fn conjuncts(&self) -> &[Self] {
        if let Self::And(operands) = self { operands } else { std::slice::from_ref(self) }
    }

    /// The expressions just beneath it.
    #[inline]
    pub fn operands(&self) -> impl Iterator<Item = &Self> {
        let (first, others) = match self {
            Self::Key | Self::Value | Self::Field(_) | Self::Literal(_) | Self::Column(_) | Self::Sql(_) => {
                (None, &[][..])
            }
            Self::Match(only, _) | Self::IsNull(only) | Self::Not(only) | Self::In(only, _) => {
                (Some(&**only), &[][..])
            }
            Self::Compare(left, _, right) | Self::Same(left, right) => {
                (Some(&**left), std::slice::from_ref(&**right))
            }
            Self::And(all) | Self::Or(all) | Self::Call(_, all) | Self::Case(all) | Self::Coalesce(all) => {
                (None, &all[..])
            }
        };
        first.into_iter().chain(others)
    }

    /// The same, to be changed.
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        let (first, others) = match self {
            Self::Key | Self::Value | Self::Field(_) | Self::Literal(_) | Self::Column(_) | Self::Sql(_) => {
                (None, &mut [][..])
            }
            Self::Match(only, _) | Self::IsNull(only) | Self::Not(only) | Self::In(only, _) => {
                (Some(&mut **only), &mut [][..])
            }
            Self::Compare(left, _, right) | Self::Same(left, right) => {
                (Some(&mut **left), std::slice::from_mut(&mut **right))
            }
            Self::And(all) | Self::Or(all) | Self::Call(_, all) | Self::Case(all) | Self::Coalesce(all) => {
                (None, &mut all[..])
            }
        };
        first.into_iter().chain(others)
    }

    /// Gives `visit` every key, value, field, literal and column in it.
    pub fn visit_leaves(&mut self, visit: &mut impl FnMut(&mut Self)) {
        match self {
            Self::Key | Self::Value | Self::Field(_) | Self::Literal(_) | Self::Column(_) | Self::Sql(_) => {
                visit(self)
            }
            _ => self.operands_mut().for_each(|operand| operand.visit_leaves(visit)),
        }
    }

    /// Whether it, or any expression in it, `is_wanted`.
    pub fn contains(&self, is_wanted: impl Fn(&Self) -> bool + Copy) -> bool {
        is_wanted(self) || self.operands().any(|operand| operand.contains(is_wanted))
    }

    /// Whether it depends on the row's key.
    pub fn reads_key(&self) -> bool {
        self.contains(|node| matches!(node, Self::Key))
    }

    /// Whether it depends on the field `name`.
    pub fn reads_field(&self, name: &str) -> bool {
        self.contains(|node| matches!(node, Self::Field(field) if field.name() == name))
    }

    /// Whether it depends on the bytes of the row's value, and not only on its fields.
    pub fn reads_value(&self) -> bool {
        self.contains(|node| matches!(node, Self::Value))
    }
}
