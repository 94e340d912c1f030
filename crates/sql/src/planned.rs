//! A query that is ready to run.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::Poll;

use keyfold_rows::Type;
use keyfold_rows::sql::{self, ast};
use keyfold_runtime::Budget;
use keyfold_table::{Error, ErrorKind, Pair, Result, RowSource, Rows};
use keyfold_view::{Plan, Progress};

use crate::algebra::{ColumnId, Columns, Rel};
use crate::bind::Binder;
use crate::catalog::{Binding, Catalog, Context, Inference, QueryTypes};
use crate::failure::Outcome;
use crate::lower::Lowering;
use crate::rewrite::{rewrite, with_stack_for};

/// A query that is ready to run.
#[derive(Debug)]
pub struct Planned {
    /// The name and type of each column. A name that repeats has been given a suffix, as in `id`, `id_1`.
    pub columns: Vec<(String, Type)>,
    /// What its names were bound to.
    pub binding: Binding,
    /// The tables and views that it names itself.
    pub dependencies: Vec<String>,
    /// What the catalog [asked](Catalog::inference) to have inferred.
    pub types: QueryTypes,
    query: Rewritten,
}

#[derive(Clone, Debug)]
struct Rewritten {
    rel: Rel,
    columns: Columns,
    outputs: Vec<(String, ColumnId)>,
}

/// Binds `query` to the tables of `catalog`, and plans it.
pub fn plan(query: &ast::Query, catalog: &mut dyn Catalog, context: Context<'_>) -> Result<Planned> {
    try_plan(query, Binder::new(catalog, context)).map_err(|failure| failure.into_error(context.text))
}

fn try_plan(query: &ast::Query, mut binder: Binder<'_>) -> Outcome<Planned> {
    let mut bound = binder.query(query)?;
    let types = Vec::from_iter(bound.outputs.iter().map(|(_, output)| output.ty));
    bound.outputs = bound.outputs.into_iter().map(|(name, output)| (name, sql::presented(output))).collect();
    let (mut rel, mut outputs) = binder.materialize(bound);
    binder.complete_scans(&mut rel);
    make_unique(&mut outputs);
    let inferred = match binder.catalog.inference() {
        Inference::Nothing => QueryTypes::default(),
        _ => binder.types_of(&rel, &outputs)?,
    };
    let Binder { mut columns, unit, .. } = binder;
    let rel = rewrite(rel, &outputs.iter().map(|&(_, id)| id).collect(), &mut columns)?;
    let types = types.into_iter().map(|ty| if ty == Type::Unknown { Type::Text } else { ty });
    Ok(Planned {
        columns: outputs.iter().map(|(name, _)| name.clone()).zip(types).collect(),
        binding: unit.binding,
        dependencies: unit.dependencies,
        types: inferred,
        query: Rewritten { rel, columns, outputs },
    })
}

/// A row is a JSON object, whose fields need names of their own.
fn make_unique(outputs: &mut [(String, ColumnId)]) {
    let (mut taken, mut seen) =
        (HashSet::<String>::from_iter(outputs.iter().map(|(name, _)| name.clone())), HashSet::new());
    let mut suffixes = std::collections::HashMap::<String, usize>::new();
    for (name, _) in outputs {
        if !seen.insert(name.clone()) {
            let suffix = suffixes.entry(name.clone()).or_default();
            *name = std::iter::repeat_with(|| {
                *suffix += 1;
                format!("{name}_{suffix}")
            })
            .find(|candidate| taken.insert(candidate.clone()))
            .unwrap_or_default();
        }
    }
}

impl Planned {
    /// Runs it. Each row has an empty key, and a JSON object of the columns as its value.
    pub fn run(self, budget: &Budget, progress: Arc<Progress>) -> Result<Rows> {
        if !self.query.rel.ops().any(|op| op.can_fail()) {
            return self.query.lower(false)?.run(budget, progress);
        }
        let mut tracer = Tracer {
            query: Some(self.query.clone()),
            budget: budget.clone(),
            progress: progress.clone(),
            found: None,
        };
        let rows = self.query.lower(false)?.run(budget, progress).map_err(|error| tracer.name_row(error))?;
        Ok(Rows::new(TracedRows { rows, tracer }))
    }

    /// Its operators.
    pub fn into_plan(self) -> Result<Plan> {
        self.query.lower(false)
    }

    /// The lines of EXPLAIN.
    pub fn explain(self) -> Result<Vec<String>> {
        self.query.lower(false)?.explain()
    }

    /// Runs it, and gives the lines of EXPLAIN ANALYZE.
    pub fn analyze(self, budget: &Budget, progress: Arc<Progress>) -> Result<Vec<String>> {
        self.query.lower(false)?.analyze(budget, progress)
    }
}

impl Rewritten {
    fn lower(self, is_traced: bool) -> Result<Plan> {
        let mut lowering = Lowering { columns: self.columns, is_traced };
        with_stack_for(self.rel, |rel| Ok(lowering.plan(rel, &self.outputs)))
            .map_err(|failure| failure.into_error(""))
    }
}

/// Names a row that could not be evaluated. Carrying keys along would slow every query, so only one that has failed is
/// run again with them.
struct Tracer {
    /// Until it has been run again.
    query: Option<Rewritten>,
    budget: Budget,
    progress: Arc<Progress>,
    found: Option<Error>,
}

impl Tracer {
    fn name_row(&mut self, error: Error) -> Error {
        if let Some(query) = self.query.take().filter(|_| self.progress.has_failed_row()) {
            let run = || {
                let mut rows = query.lower(true)?.run(&self.budget, Arc::default())?;
                while rows.next_row()?.is_some() {}
                Result::<()>::Ok(())
            };
            self.found = run().err().filter(|again| again.kind() == ErrorKind::Invalid);
        }
        self.found.clone().unwrap_or(error)
    }
}

struct TracedRows {
    rows: Rows,
    tracer: Tracer,
}

impl RowSource for TracedRows {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        self.rows.next_row().map_err(|error| self.tracer.name_row(error))
    }

    fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        self.rows.next_row_or_pause().map_err(|error| self.tracer.name_row(error))
    }
}
