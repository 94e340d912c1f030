//! Puts a condition in the form that narrowing looks for and that its bytes decode to.

use super::comparison::FieldTest;
use crate::expr::{Expr, Literal};

/// The same condition with its ANDs and ORs flat and sorted, and each comparison's constant on the right.
pub(super) fn normalized(condition: Expr) -> Expr {
    match condition {
        Expr::And(operands) => Expr::all(operands.into_iter().map(normalized)),
        Expr::Or(operands) => Expr::any(operands.into_iter().map(normalized)),
        Expr::Not(operand) => normalized(*operand).negated(),
        _ if condition.as_literal() == Some(&true.into()) => Expr::TRUE,
        mut test => {
            tidy(&mut test);
            test
        }
    }
}

fn tidy(expr: &mut Expr) {
    match expr {
        _ if FieldTest::of(expr).is_some() => return,
        // Outside its comparison, a part of the short form is an ordinary field or constant.
        Expr::Field(field) if field.is_short => *expr = Expr::field(field.name()),
        Expr::Literal(literal) => **literal = Literal::new(std::mem::take(&mut literal.value)),
        Expr::Compare(left, op, right) if left.as_literal().is_some() && right.as_literal().is_none() => {
            std::mem::swap(left, right);
            *op = op.flipped();
        }
        _ => {}
    }
    expr.operands_mut().for_each(tidy);
}
