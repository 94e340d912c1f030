//! The tree of a random query. Names are already resolved: each table in a FROM has a number of its own.

use std::rc::Rc;

use super::functions::Function;
use super::value::{Type, Value};

/// A whole query, or a subquery.
#[derive(Clone, Debug)]
pub struct Query {
    pub(super) with: Vec<Rc<Named>>,
    pub(super) body: Body,
    pub(super) order: Vec<SortKey>,
    pub(super) limit: Option<usize>,
    pub(super) offset: Option<usize>,
    pub(super) types: Vec<Type>,
    /// A bound that keeps the work of the queries around it small.
    pub(super) most_rows: usize,
}

impl Query {
    /// The types of its columns.
    pub fn types(&self) -> &[Type] {
        &self.types
    }
}

/// A query of a WITH.
#[derive(Debug)]
pub(super) struct Named {
    pub(super) name: String,
    pub(super) query: Query,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    SetOperation { operator: SetOperator, all: bool, sides: Box<[Query; 2]> },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug)]
pub(super) struct Select {
    pub(super) distinct: bool,
    pub(super) items: Vec<Expr>,
    /// Whether the items are written as `*`.
    pub(super) is_star: bool,
    pub(super) from: From,
    pub(super) filter: Option<Expr>,
    /// It has no keys if the query has aggregates and no GROUP BY.
    pub(super) group_by: Option<Vec<Expr>>,
    pub(super) having: Option<Expr>,
}

impl Select {
    pub(super) fn new(items: Vec<Expr>, from: From, filter: Option<Expr>) -> Self {
        Self { distinct: false, items, is_star: false, from, filter, group_by: None, having: None }
    }
}

#[derive(Clone, Debug)]
pub(super) enum From {
    Source { id: usize, source: Source, first_column: String },
    Join(Box<Join>),
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    Table(String),
    Named(Rc<Named>),
    Subquery(Box<Query>),
}

#[derive(Clone, Debug)]
pub(super) struct Join {
    pub(super) kind: JoinKind,
    pub(super) left: From,
    pub(super) right: From,
    pub(super) on: Option<Expr>,
    /// If there are any, they are written in place of `on`, which means the same.
    pub(super) using: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Cross,
    Comma,
}

#[derive(Clone, Debug)]
pub(super) struct SortKey {
    pub(super) expr: Expr,
    pub(super) descending: bool,
    pub(super) nulls_first: Option<bool>,
}

#[derive(Clone, Debug)]
pub(super) enum Expr {
    Column {
        source: usize,
        index: usize,
        name: String,
    },
    /// The one column that USING makes of two.
    Merged {
        name: String,
        value: Box<Expr>,
    },
    /// In ORDER BY, a column of the result, by its name or else its position.
    Output {
        index: usize,
        name: Option<String>,
    },
    Literal(Value, Type),
    /// A literal that is written without its type, which it takes from what is beside it.
    Untyped(Value, Type),
    /// A piece of a function's text, such as a pattern or a unit of time.
    Word(&'static str),
    /// `of` is the type of the arguments that can be of several.
    Call {
        function: &'static Function,
        of: Type,
        arguments: Vec<Expr>,
    },
    Scalar(Box<Query>),
    Exists(Box<Query>),
    In {
        needle: Box<Expr>,
        query: Box<Query>,
        negated: bool,
    },
    Aggregate(Box<Aggregate>),
    Rank {
        function: RankFunction,
        partition: Vec<Expr>,
        order: Vec<SortKey>,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Aggregate {
    pub(super) function: AggregateFunction,
    pub(super) arguments: Vec<Expr>,
    pub(super) distinct: bool,
    pub(super) filter: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AggregateFunction {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    Median,
    Percentile(f64),
    Spread { is_sample: bool, is_root: bool },
    Corr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RankFunction {
    Rank,
    DenseRank,
    RowNumber,
}
