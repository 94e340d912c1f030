//! What the operators that work on typed columns have in common.

use keyfold_rows::{Column, Expr, Vector};
use keyfold_table::Result;
use smallvec::SmallVec;

use crate::batch::WeightedBatch;
use crate::operator::Sink;

/// The most rows that these operators put in a batch.
pub(super) const BATCH_ROWS: usize = 2048;
/// A batch ends once the text that was copied for it takes so many bytes.
pub(super) const BATCH_BYTES: usize = 256 << 10;

/// A list that usually has an item for each column.
pub(super) type PerColumn<T> = SmallVec<[T; 8]>;

/// Lends `vectors`, which must be flat.
pub(super) fn lend<'a>(vectors: &'a [Vector<'_>]) -> PerColumn<Column<'a>> {
    vectors.iter().map(Vector::column).collect()
}

/// Gives `sink` `len` rows that come from no one stored row, if there are any.
pub(super) fn emit(len: usize, vectors: &[Vector<'_>], sink: Sink<'_>) -> Result<()> {
    if len == 0 {
        return Ok(());
    }
    sink(&WeightedBatch::of_results(len, &lend(vectors)))
}

/// The place of `column` in `columns`, to which it is added if need be.
pub(super) fn place_in(columns: &mut Vec<usize>, column: usize) -> usize {
    columns.iter().position(|&known| known == column).unwrap_or_else(|| {
        columns.push(column);
        columns.len() - 1
    })
}

/// Lists the columns that `exprs` read, and has them refer to places in that list.
pub(super) fn renumber(exprs: &mut [Expr]) -> Vec<usize> {
    let mut read = Vec::new();
    for expr in exprs {
        expr.visit_leaves(&mut |leaf| {
            if let Expr::Column(column) = leaf {
                *column = place_in(&mut read, *column);
            }
        });
    }
    read
}
