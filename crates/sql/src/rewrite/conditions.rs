//! Takes conditions apart, so that each part can go where it does most good.

use keyfold_rows::{Expr, Filter, Value};
use keyfold_view::ScanColumn;

use crate::algebra::exprs::{columns_of, substitute};
use crate::algebra::{ColumnId, ColumnSet};

/// Adds to `all` conditions that together keep the same rows as `condition`.
pub(super) fn add_conjuncts(condition: Expr, all: &mut Vec<Expr>) {
    match condition {
        Expr::And(operands) => operands.into_iter().for_each(|operand| add_conjuncts(operand, all)),
        Expr::Not(operand) if matches!(*operand, Expr::Or(_)) => {
            operand.operands().for_each(|side| add_conjuncts(side.clone().negated(), all));
        }
        // `(a AND b) OR (a AND c)` is `a AND (b OR c)`, and `a` may be what joins two tables.
        Expr::Or(sides) if !sides.is_empty() => {
            let is_common = |part: &&Expr| sides.iter().all(|side| side.conjuncts().contains(part));
            let common = Vec::from_iter(sides[0].conjuncts().iter().filter(is_common).cloned());
            if common.is_empty() {
                return all.push(Expr::Or(sides));
            }
            let rest = |side: &Expr| {
                Expr::all(side.conjuncts().iter().filter(|part| !common.contains(part)).cloned())
            };
            let rests = Vec::from_iter(sides.iter().map(rest));
            all.extend((!rests.contains(&Expr::TRUE)).then(|| Expr::any(rests)));
            common.into_iter().for_each(|part| add_conjuncts(part, all));
        }
        _ if condition.as_literal() == Some(&Value::Bool(true)) => {}
        _ => all.push(condition),
    }
}

/// What `condition` demands of `columns` alone. `(a.x = 1 AND b.y = 2) OR a.x = 3` demands `a.x = 1 OR a.x = 3` of `a`.
pub(super) fn implied_for(condition: &Expr, columns: &ColumnSet) -> Option<Expr> {
    match condition {
        Expr::And(parts) => {
            let parts = Vec::from_iter(parts.iter().filter_map(|part| implied_for(part, columns)));
            (!parts.is_empty()).then(|| Expr::all(parts))
        }
        Expr::Or(sides) => {
            sides.iter().map(|side| implied_for(side, columns)).collect::<Option<Vec<_>>>().map(Expr::any)
        }
        _ => (!condition.can_fail() && columns_of([condition]).is_subset(columns)).then(|| condition.clone()),
    }
}

/// The filter that a scan of `columns` can apply itself, and the other conditions.
pub(crate) fn split_for_scan(conditions: &[Expr], columns: &[(ColumnId, ScanColumn)]) -> (Filter, Vec<Expr>) {
    let in_row = |id| match &columns.iter().find(|&&(own, _)| own == id)?.1 {
        ScanColumn::Field(name) => Some(Expr::field(name)),
        ScanColumn::Key => Some(Expr::Key),
        _ => None,
    };
    // A condition that can fail stays above the scan, where its row can be named.
    let is_pushed = |condition: &Expr| {
        !condition.can_fail() && columns_of([condition]).iter().all(|&id| in_row(id).is_some())
    };
    let (mut pushed, others): (Vec<_>, _) = conditions.iter().cloned().partition(is_pushed);
    pushed.iter_mut().for_each(|condition| substitute(condition, in_row));
    (Filter::from_expr(Expr::all(pushed)), others)
}
