//! Building expressions, and asking what they read.

use keyfold_rows::{Expr, Op, Value};

use super::columns::{ColumnId, ColumnSet};

pub(crate) fn null() -> Expr {
    Expr::literal(Value::Null)
}

pub(crate) fn compare(left: Expr, op: Op, right: Expr) -> Expr {
    Expr::Compare(left.into(), op, right.into())
}

pub(crate) fn is_null(value: Expr) -> Expr {
    Expr::IsNull(value.into())
}

/// `value` where `condition` is true, and null elsewhere.
pub(crate) fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::Case(vec![condition, value, null()])
}

/// That two columns are equal or both null.
pub(crate) fn same(left: ColumnId, right: ColumnId) -> Expr {
    Expr::Same(Expr::Column(left).into(), Expr::Column(right).into())
}

pub(crate) fn as_column(value: &Expr) -> Option<ColumnId> {
    if let Expr::Column(id) = value { Some(*id) } else { None }
}

/// The two sides of an equality, and whether null equals null in it.
pub(crate) fn as_equality(condition: &Expr) -> Option<([&Expr; 2], bool)> {
    match condition {
        Expr::Compare(left, Op::Eq, right) => Some(([left, right], false)),
        Expr::Same(left, right) => Some(([left, right], true)),
        _ => None,
    }
}

pub(crate) fn columns_of<'a>(values: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
    let (mut found, mut unvisited) = (ColumnSet::new(), Vec::from_iter(values));
    while let Some(value) = unvisited.pop() {
        found.extend(as_column(value));
        unvisited.extend(value.operands());
    }
    found
}

pub(crate) fn reads_any(value: &Expr, columns: &ColumnSet) -> bool {
    as_column(value).is_some_and(|id| columns.contains(&id))
        || value.operands().any(|operand| reads_any(operand, columns))
}

pub(crate) fn size(value: &Expr) -> usize {
    1 + value.operands().map(size).sum::<usize>()
}

/// Replaces each column for which `replacement` has an expression.
pub(crate) fn substitute(value: &mut Expr, replacement: impl Fn(ColumnId) -> Option<Expr>) {
    value.visit_leaves(&mut |leaf| {
        if let Some(replacement) = as_column(leaf).and_then(&replacement) {
            *leaf = replacement;
        }
    });
}

/// Replaces each column of `from` by the one at its place in `to`.
pub(crate) fn rename(value: &mut Expr, from: &[ColumnId], to: &[ColumnId]) {
    substitute(value, |id| from.iter().position(|&old| old == id).map(|at| Expr::Column(to[at])));
}

/// True only if `condition` is never true of a row whose `columns` are all null.
pub(crate) fn rejects_nulls(condition: &Expr, columns: &ColumnSet) -> bool {
    match condition {
        Expr::And(operands) => operands.iter().any(|operand| rejects_nulls(operand, columns)),
        Expr::Or(operands) => operands.iter().all(|operand| rejects_nulls(operand, columns)),
        Expr::Not(operand) if let Expr::IsNull(value) = &**operand => is_null_with(value, columns),
        _ => is_null_with(condition, columns),
    }
}

fn is_null_with(value: &Expr, columns: &ColumnSet) -> bool {
    let is_strict = match value {
        Expr::Column(id) => return columns.contains(id),
        Expr::Call(function, _) => function.is_strict(),
        Expr::In(_, set) => !set.values().is_empty(),
        Expr::Compare(..) | Expr::Match(..) | Expr::Not(_) => true,
        _ => false,
    };
    is_strict && value.operands().any(|operand| is_null_with(operand, columns))
}
