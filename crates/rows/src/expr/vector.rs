//! Evaluates an expression on the columns that an operator of a plan is given.

use keyfold_scalar::{Column, RowError, Vector};

use super::Expr;

impl Expr {
    /// Its value in each of `len` rows. [`Expr::Column`] is a place in `columns`.
    pub fn compute<'a>(&self, _columns: &[Column<'a>], _len: usize) -> Result<Vector<'a>, RowError> {
        todo!()
    }

    /// Keeps those of `rows`, which must rise, for which it is true. No other row can make it fail.
    pub fn filter(&self, _columns: &[Column<'_>], _rows: &mut Vec<usize>) -> Result<(), RowError> {
        todo!()
    }
}
