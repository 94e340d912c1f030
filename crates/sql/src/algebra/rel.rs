//! The operators of the algebra.

use keyfold_group::Function;
use keyfold_rows::{Expr, Number, Value};
use keyfold_view::{JoinKind, OrderTerm, RankFunction, ScanColumn, Source};

use super::columns::{ColumnId, ColumnSet};
use super::exprs::columns_of;

/// A relation: an operator and its inputs.
///
/// An expression may read a column that no input gives. That is a *free* column, of a query around this one.
#[derive(Clone, Debug)]
pub(crate) struct Rel {
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Rel>,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// `table` tells one mention of a source from another. The first column is the key.
    Scan {
        source: Source,
        table: usize,
        columns: Vec<(ColumnId, ScanColumn)>,
    },
    Values {
        columns: Vec<ColumnId>,
        rows: Vec<Vec<Value<'static>>>,
    },
    /// The rows for which all the conditions are true.
    Filter(Vec<Expr>),
    /// The input's columns, and these too.
    Map(Vec<(ColumnId, Expr)>),
    Join(Join),
    /// Each key is a column that it gives, and the one that it reads for that.
    Aggregate {
        keys: Vec<(ColumnId, ColumnId)>,
        calls: Vec<(ColumnId, Call)>,
    },
    Order {
        terms: Vec<OrderTerm>,
        offset: u64,
        limit: Option<u64>,
    },
    Rank(Rank),
    /// `sources` has, for each input, the columns that become `columns`.
    Union {
        columns: Vec<ColumnId>,
        sources: Vec<Vec<ColumnId>>,
    },
}

/// It is *dependent* if its right input has free columns that its left gives.
#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub(crate) kind: JoinKind,
    pub(crate) on: Vec<Expr>,
    /// What a mark join adds.
    pub(crate) mark: Option<ColumnId>,
    /// These two are set when joins are ordered.
    pub(crate) holds_left: bool,
    pub(crate) rows: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Call<Argument = ColumnId> {
    Rows,
    Of(Function, Argument),
    Percentile(Number<'static>, Argument),
}

#[derive(Clone, Debug)]
pub(crate) struct Rank {
    pub(crate) output: ColumnId,
    pub(crate) function: RankFunction,
    pub(crate) partition: Vec<ColumnId>,
    pub(crate) terms: Vec<OrderTerm>,
    pub(crate) ties: Vec<OrderTerm>,
    pub(crate) most: Option<u64>,
}

impl Rank {
    /// Numbers the rows of each partition.
    pub(crate) fn row_number(output: ColumnId, partition: Vec<ColumnId>, terms: Vec<OrderTerm>) -> Self {
        Self { output, function: RankFunction::RowNumber, partition, terms, ties: Vec::new(), most: None }
    }
}

impl Join {
    pub(crate) fn new(kind: JoinKind, on: Vec<Expr>) -> Self {
        Self { kind, on, mark: None, holds_left: false, rows: 1.0 }
    }

    pub(crate) fn gives_right(&self) -> bool {
        !matches!(self.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark)
    }
}

impl<Argument> Call<Argument> {
    pub(crate) fn argument(&self) -> Option<&Argument> {
        if let Self::Of(_, argument) | Self::Percentile(_, argument) = self { Some(argument) } else { None }
    }

    pub(crate) fn map<New>(self, change: impl FnOnce(Argument) -> New) -> Call<New> {
        match self {
            Self::Rows => Call::Rows,
            Self::Of(function, argument) => Call::Of(function, change(argument)),
            Self::Percentile(fraction, argument) => Call::Percentile(fraction, change(argument)),
        }
    }

    /// Whether it is 0 over no rows, rather than null.
    pub(crate) fn is_count(&self) -> bool {
        matches!(self, Self::Rows | Self::Of(Function::Count | Function::Distinct, _))
    }
}

impl Op {
    pub(crate) fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Filter(conditions) | Self::Join(Join { on: conditions, .. }) => conditions.iter().collect(),
            Self::Map(values) => values.iter().map(|(_, value)| value).collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Filter(conditions) | Self::Join(Join { on: conditions, .. }) => {
                conditions.iter_mut().collect()
            }
            Self::Map(values) => values.iter_mut().map(|(_, value)| value).collect(),
            _ => Vec::new(),
        }
    }

    /// The columns that it reads itself.
    pub(crate) fn reads(&self) -> ColumnSet {
        match self {
            Self::Aggregate { keys, calls } => {
                let arguments = calls.iter().filter_map(|(_, call)| call.argument().copied());
                keys.iter().map(|&(_, read)| read).chain(arguments).collect()
            }
            Self::Order { terms, .. } => terms.iter().map(|term| term.column).collect(),
            Self::Rank(Rank { partition, terms, ties, .. }) => {
                terms.iter().chain(ties).map(|term| term.column).chain(partition.iter().copied()).collect()
            }
            Self::Union { sources, .. } => sources.iter().flatten().copied().collect(),
            _ => columns_of(self.exprs()),
        }
    }

    /// Whether a row that it is given needlessly could fail the query.
    pub(crate) fn can_fail(&self) -> bool {
        matches!(self, Self::Join(join) if join.kind == JoinKind::Single)
            || self.exprs().into_iter().any(Expr::can_fail)
    }
}

impl Rel {
    pub(crate) fn leaf(op: Op) -> Self {
        Self { op, inputs: Vec::new() }
    }

    /// One row of no columns.
    pub(crate) fn unit() -> Self {
        Self::leaf(Op::Values { columns: Vec::new(), rows: vec![Vec::new()] })
    }

    pub(crate) fn then(self, op: Op) -> Self {
        Self { op, inputs: vec![self] }
    }

    pub(crate) fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Op::Filter(conditions)) }
    }

    pub(crate) fn map(self, values: Vec<(ColumnId, Expr)>) -> Self {
        if values.is_empty() { self } else { self.then(Op::Map(values)) }
    }

    pub(crate) fn join(self, join: Join, right: Self) -> Self {
        Self { op: Op::Join(join), inputs: vec![self, right] }
    }

    /// One row for each value of `columns`, of which there is at least one.
    pub(crate) fn distinct(self, columns: &[ColumnId]) -> Self {
        let keys = ColumnSet::from_iter(columns.iter().copied()).into_iter().map(|id| (id, id)).collect();
        self.then(Op::Aggregate { keys, calls: Vec::new() })
    }

    /// The inputs of an operator that has just so many.
    pub(crate) fn split<const INPUTS: usize>(inputs: Vec<Self>) -> [Self; INPUTS] {
        inputs.try_into().unwrap_or_else(|_| unreachable!("an operator has its number of inputs"))
    }

    pub(crate) fn map_inputs(self, change: impl FnMut(Self) -> Self) -> Self {
        Self { op: self.op, inputs: self.inputs.into_iter().map(change).collect() }
    }

    pub(crate) fn try_map_inputs<E>(self, change: impl FnMut(Self) -> Result<Self, E>) -> Result<Self, E> {
        Ok(Self { op: self.op, inputs: self.inputs.into_iter().map(change).collect::<Result<_, _>>()? })
    }

    /// Its operator, and all that are beneath it.
    pub(crate) fn ops(&self) -> impl Iterator<Item = &Op> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let rel = unvisited.pop()?;
            unvisited.extend(&rel.inputs);
            Some(&rel.op)
        })
    }

    pub(crate) fn visit_ops(&mut self, mut visit: impl FnMut(&mut Op)) {
        let mut unvisited = vec![self];
        while let Some(Self { op, inputs }) = unvisited.pop() {
            visit(op);
            unvisited.extend(inputs);
        }
    }

    /// How many operators it has, and how many lie above one another.
    pub(crate) fn size(&self) -> (usize, usize) {
        let (mut operators, mut height, mut unvisited) = (0, 0, vec![(self, 1)]);
        while let Some((rel, depth)) = unvisited.pop() {
            (operators, height) = (operators + 1, height.max(depth));
            unvisited.extend(rel.inputs.iter().map(|input| (input, depth + 1)));
        }
        (operators, height)
    }

    /// The columns that it gives.
    pub(crate) fn outputs(&self) -> ColumnSet {
        let (mut found, mut unvisited) = (ColumnSet::new(), vec![self]);
        while let Some(Self { op, inputs }) = unvisited.pop() {
            let passed_on = match op {
                Op::Aggregate { .. } | Op::Union { .. } => 0,
                Op::Join(join) if !join.gives_right() => 1,
                _ => inputs.len(),
            };
            unvisited.extend(&inputs[..passed_on]);
            match op {
                Op::Scan { columns, .. } => found.extend(columns.iter().map(|(id, _)| id)),
                Op::Values { columns, .. } | Op::Union { columns, .. } => found.extend(columns),
                Op::Map(values) => found.extend(values.iter().map(|(id, _)| id)),
                Op::Join(join) => found.extend(join.mark),
                Op::Aggregate { keys, calls } => {
                    found.extend(keys.iter().map(|(id, _)| id).chain(calls.iter().map(|(id, _)| id)));
                }
                Op::Rank(rank) => found.extend([rank.output]),
                Op::Filter(_) | Op::Order { .. } => {}
            }
        }
        found
    }

    /// The columns that it reads of the queries around it.
    pub(crate) fn free_columns(&self) -> ColumnSet {
        let mut free = columns_of(self.op.exprs());
        if let (Op::Join(_), [_, right]) = (&self.op, &self.inputs[..]) {
            free.append(&mut right.free_columns());
        }
        for input in self.inputs.iter().filter(|_| !free.is_empty()).collect::<Vec<_>>() {
            free = &free - &input.outputs();
        }
        let independent = if matches!(self.op, Op::Join(_)) { &self.inputs[..1] } else { &self.inputs };
        free.extend(independent.iter().flat_map(Self::free_columns));
        free
    }
}
