//! A query as a tree of operators.

use keyfold_group::Aggregator;
use keyfold_rows::{Expr, Filter, Value};
pub use keyfold_table::ScanColumn;

use crate::Source;

/// An operator and its inputs. In its expressions, [`Expr::Column`] is a place among the columns of its input, or for
/// a join among those of the left input and then the right.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it does.
    pub node: Node,
    /// What it reads.
    pub inputs: Vec<Plan>,
    /// The names of the columns that it gives.
    pub columns: Vec<String>,
    /// About how many rows it gives, if that was worked out.
    pub estimate: Option<f64>,
    /// How to name a row of its input that it cannot evaluate.
    pub origins: Vec<Origin>,
}

/// What an operator does. Each file in `operators` opens with its algebra.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Node {
    /// Some `columns` of the rows of `source` that pass `filter`.
    Scan { source: Source, filter: Filter, columns: Vec<ScanColumn> },
    /// These rows.
    Values(Vec<Vec<Value<'static>>>),
    /// `values` for each row for which `condition` is true.
    Select { condition: Expr, values: Vec<Expr> },
    /// Pairs of rows of two inputs.
    Join(Join),
    /// The first `key_columns`, and a cell for each of `aggregators`, which may read any column.
    Aggregate { key_columns: usize, aggregators: Vec<Aggregator> },
    /// The first `width` columns of the rows in the order of `terms`, less `offset` rows, and at most `limit`.
    /// Rows that tie in all the terms are alike in those columns, or else their order does not matter.
    Order { terms: Vec<OrderTerm>, offset: u64, limit: Option<u64>, width: usize },
    /// Each row, followed by its rank by `terms` among the rows that are alike in `partition`. Row numbers break ties
    /// by `ties`. With `most`, it gives only the rows whose rank is no higher.
    Rank {
        function: RankFunction,
        partition: Vec<usize>,
        terms: Vec<OrderTerm>,
        ties: Vec<OrderTerm>,
        most: Option<u64>,
    },
    /// The rows of all its inputs.
    Union,
}

/// How two inputs are joined. Two rows match if they agree in all of `keys`, and `residual` is true of them.
#[derive(Clone, Debug)]
pub struct Join {
    /// Which rows it gives.
    pub kind: JoinKind,
    /// With none, every pair is tried.
    pub keys: Vec<JoinKey>,
    /// The rest of the condition.
    pub residual: Expr,
    /// Whether the left input is the one to hold, rather than the right.
    pub holds_left: bool,
    /// The columns to give, among the left's, the right's and then the mark. Semi, anti and mark joins give none of
    /// the right's.
    pub output: Vec<usize>,
}

/// Which rows a join gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    /// Each pair that matches.
    Inner,
    /// Those, and each left row that has no match, padded with nulls.
    Left,
    /// Those, and each right row that has none.
    Full,
    /// As a left join, but a left row with two matches cannot be evaluated. It serves a scalar subquery.
    Single,
    /// Each left row that has a match, once.
    Semi,
    /// Each left row that has none.
    Anti,
    /// Each left row, with whether it has one.
    Mark,
}

/// A column of each input of a join, which must be equal. Values of different kinds are not, and 10 equals 10.0.
#[derive(Clone, Copy, Debug)]
pub struct JoinKey {
    /// A place in the left input.
    pub left: usize,
    /// A place in the right input.
    pub right: usize,
    /// Whether null equals null, as in `IS NOT DISTINCT FROM`.
    pub nulls_match: bool,
}

/// One term of an order. Values other than null sort as [`Value`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrderTerm {
    /// The column to compare.
    pub column: usize,
    /// Whether the highest comes first.
    pub descending: bool,
    /// Whether nulls come before all values, in either direction.
    pub nulls_first: bool,
}

/// How rows are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankFunction {
    /// 1, 2, 3, 4
    RowNumber,
    /// 1, 2, 2, 4
    Rank,
    /// 1, 2, 2, 3
    DenseRank,
}

/// A column that tells where a row came from.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The words before its value, such as `the table "orders", key`.
    pub label: String,
    /// Its place, as in the operator's expressions.
    pub column: usize,
}

/// The aggregator of `percentile_cont(fraction)` over a column of numbers.
pub fn percentile(column: usize, fraction: keyfold_rows::Number<'static>) -> Aggregator {
    Aggregator::percentile(column, fraction)
}
