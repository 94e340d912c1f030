//! A join in terms of the input that it holds and the input that probes it.

use std::sync::atomic::AtomicUsize;

use keyfold_rows::{Column, Expr, RowError, Value, Vector};
use keyfold_table::{Error, Result};

use crate::execution::Execution;
use crate::operator::Sink;
use crate::operators::columnar::{PerColumn, emit, lend, place_in, renumber};
use crate::{Join, JoinKind, Origin};

/// Where a column comes from. Each side has only the columns that are needed, and its keys come first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    Held(usize),
    Probe(usize),
    Mark,
}

/// Which rows of one side are given without a partner, once it is known whether they have any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alone {
    None,
    Unmatched,
    Matched,
    All,
}

impl Alone {
    #[inline]
    pub(super) fn includes(self, is_matched: bool) -> bool {
        self == Self::All || self == if is_matched { Self::Matched } else { Self::Unmatched }
    }
}

/// What every phase and thread of a join shares.
pub(super) struct JoinShape {
    pub(super) kind: JoinKind,
    pub(super) holds_left: bool,
    /// For each key.
    pub(super) nulls_match: Vec<bool>,
    /// The columns that are read of the held input.
    pub(super) held_columns: Vec<usize>,
    pub(super) probe_columns: Vec<usize>,
    pub(super) held_alone: Alone,
    pub(super) probe_alone: Alone,
    pub(super) output: Vec<Slot>,
    /// Its columns are places in `tested`.
    residual: Expr,
    tested: Vec<Slot>,
    /// Their columns are places in `named`.
    origins: Vec<Origin>,
    named: Vec<Slot>,
    pub(super) execution: Execution,
    pub(super) spilled_bytes: AtomicUsize,
}

/// Some rows of one side.
#[derive(Clone, Copy)]
pub(super) enum Picked<'a> {
    All(&'a [Column<'a>]),
    Rows(&'a [Column<'a>], &'a [usize]),
    Nulls,
}

/// Rows of both sides, abreast.
#[derive(Clone, Copy)]
pub(super) struct Joined<'a> {
    pub(super) len: usize,
    pub(super) held: Picked<'a>,
    pub(super) probe: Picked<'a>,
    /// Only for a mark join.
    pub(super) marks: &'a [bool],
}

impl JoinShape {
    pub(super) fn new(
        join: Join,
        left_width: usize,
        mut origins: Vec<Origin>,
        execution: &Execution,
    ) -> Self {
        let Join { kind, keys, mut residual, holds_left, output } = join;
        let (mut left, mut right): (Vec<_>, Vec<_>) = keys.iter().map(|key| (key.left, key.right)).unzip();
        let mut slot = |column: usize| {
            let (is_left, place) = match column.checked_sub(left_width) {
                None => (true, place_in(&mut left, column)),
                Some(column) => (false, place_in(&mut right, column)),
            };
            if is_left == holds_left { Slot::Held(place) } else { Slot::Probe(place) }
        };
        let is_mark = |column| kind == JoinKind::Mark && column >= left_width;
        let output = output.iter().map(|&at| if is_mark(at) { Slot::Mark } else { slot(at) }).collect();
        let tested = renumber(std::slice::from_mut(&mut residual)).into_iter().map(&mut slot).collect();
        origins
            .retain(|origin| residual.can_fail() || (kind == JoinKind::Single && origin.column < left_width));
        let named = origins.iter().map(|origin| slot(origin.column)).collect();
        origins.iter_mut().enumerate().for_each(|(place, origin)| origin.column = place);
        let left_alone = match kind {
            JoinKind::Inner => Alone::None,
            JoinKind::Left | JoinKind::Full | JoinKind::Single | JoinKind::Anti => Alone::Unmatched,
            JoinKind::Semi => Alone::Matched,
            JoinKind::Mark => Alone::All,
        };
        let right_alone = if kind == JoinKind::Full { Alone::Unmatched } else { Alone::None };
        let (left, right) = ((left, left_alone), (right, right_alone));
        let ((held_columns, held_alone), (probe_columns, probe_alone)) =
            if holds_left { (left, right) } else { (right, left) };
        Self {
            kind,
            holds_left,
            nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
            held_columns,
            probe_columns,
            held_alone,
            probe_alone,
            output,
            residual,
            tested,
            origins,
            named,
            execution: execution.clone(),
            spilled_bytes: 0.into(),
        }
    }

    pub(super) fn keys(&self) -> usize {
        self.nulls_match.len()
    }

    /// Whether it gives pairs. If not, one match is all that a left row needs.
    pub(super) fn gives_pairs(&self) -> bool {
        !matches!(self.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark)
    }

    pub(super) fn has_residual(&self) -> bool {
        !self.residual.conjuncts().is_empty()
    }

    /// Sets `passing` to those of `pairs` for which the residual is true.
    pub(super) fn test(&self, pairs: Joined<'_>, passing: &mut Vec<usize>) -> Result<()> {
        passing.clear();
        passing.extend(0..pairs.len);
        let tested = pairs.gather(&self.tested);
        self.residual.filter(&lend(&tested), passing).map_err(|error| self.row_error(&error, pairs))
    }

    pub(super) fn row_error(&self, error: &RowError, rows: Joined<'_>) -> Error {
        self.execution.row_error(error, &self.origins, &lend(&rows.gather(&self.named)))
    }

    pub(super) fn give(&self, rows: Joined<'_>, sink: Sink<'_>) -> Result<()> {
        if rows.len == 0 { Ok(()) } else { emit(rows.len, &rows.gather(&self.output), sink) }
    }
}

impl<'a> Joined<'a> {
    fn gather(self, slots: &[Slot]) -> PerColumn<Vector<'a>> {
        let pick = |side, column: usize| match side {
            Picked::All(columns) => Vector::from(columns[column]),
            Picked::Rows(columns, rows) => columns[column].take(rows),
            Picked::Nulls => Vector::Numbers {
                mantissas: vec![0; self.len].into(),
                scale: 0,
                nulls: Some(vec![true; self.len].into()),
            },
        };
        let vectors = slots.iter().map(|&slot| match slot {
            Slot::Held(column) => pick(self.held, column),
            Slot::Probe(column) => pick(self.probe, column),
            Slot::Mark => Vector::Values(self.marks.iter().map(|&mark| Value::Bool(mark)).collect()),
        });
        vectors.collect()
    }
}
