//! The bound items of a SELECT.

use keyfold_rows::sql::{Typed, ast};

/// A column of the result, and its name.
pub(super) type Output = (String, Typed);

/// An expression in a SELECT list, and the place of its output.
pub(super) type Written<'s> = (&'s ast::Expr, usize);

/// What GROUP BY and ORDER BY can refer to.
#[derive(Clone, Copy)]
pub(super) struct SelectList<'s> {
    pub(super) outputs: &'s [Output],
    pub(super) written: &'s [Written<'s>],
}
