//! Refuses SQL that would compare a field's dates as text, where that is not the order of time.

use super::FieldTest;
use super::known_rows::KnownRows;
use crate::expr::{Expr, Op};
use crate::sql::{DateSpelling, is_iso_time};

/// Why the bound `condition` is refused, if it is. The short form has checks of its own.
pub(super) fn refusal<R: KnownRows>(condition: &Expr, rows: &R) -> Result<Option<String>, R::Error> {
    let mut unvisited = vec![condition];
    while let Some(expr) = unvisited.pop() {
        unvisited.extend(expr.operands());
        let constants = || expr.operands().filter_map(Expr::as_literal);
        let fit = match expr {
            _ if FieldTest::of(expr).is_some() || constants().any(|value| value.as_str().is_none()) => {
                continue;
            }
            Expr::In(_, set) if set.values().iter().any(is_iso_time) => DateSpelling::Iso,
            Expr::Compare(..) | Expr::Same(..) if constants().any(is_iso_time) => DateSpelling::Iso,
            Expr::Compare(_, op, _) if !matches!(op, Op::Eq | Op::Ne) => DateSpelling::Sortable,
            _ => continue,
        };
        let mut sides = Vec::from_iter(expr.operands());
        while let Some(side) = sides.pop() {
            match side {
                Expr::Coalesce(choices) => sides.extend(choices),
                Expr::Field(field)
                    if let Some(why) = rows.dates(field.name())?.refusal(field.name(), fit) =>
                {
                    return Ok(Some(why));
                }
                _ => {}
            }
        }
    }
    Ok(None)
}
