//! From a plan to operators.
//!
//! After a plan's own columns, a row may carry hidden ones: its *identity*, which no other row shares and which becomes
//! its key in the result, and the values that the result is ordered by.

mod clock;
mod flow;
mod join;
mod unique;

use std::time::Duration;

use keyfold_rows::{Expr, Value};
use keyfold_runtime::Budget;
use keyfold_table::{Error, Result, ScanColumn};
use keyfold_view::{Node, Plan};

pub(crate) use self::flow::{Flow, place_in};
use crate::operators::{Aggregate, Limit, Rank, Ranking, Scan, Union, Values};

/// The stack that lowering, or a step, needs for each operator above another.
const LEVEL_BYTES: usize = if cfg!(debug_assertions) { 32 << 10 } else { 8 << 10 };

/// The operators of a whole plan.
pub(crate) struct Dataflow {
    pub(crate) root: Flow,
    /// In the order of [`Step::tables`](crate::operator::Step::tables).
    pub(crate) tables: Vec<TableUse>,
    /// How often its instant should move, if it reads one.
    pub(crate) tick: Option<Duration>,
    pub(crate) operators: usize,
    height: usize,
}

pub(crate) struct TableUse {
    pub(crate) name: String,
    pub(crate) reads_stamps: bool,
}

/// Which hidden columns an operator's parent needs.
#[derive(Clone, Copy, Default)]
struct Wants {
    identity: bool,
    order: bool,
}

struct Lowering<'a> {
    budget: &'a Budget,
    tables: Vec<TableUse>,
    tick: Option<Duration>,
}

impl Dataflow {
    pub(crate) fn new(plan: Plan, budget: &Budget) -> Result<Self> {
        let (mut operators, mut height, mut level) = (0, 0, vec![&plan]);
        while !level.is_empty() {
            (operators, height) = (operators + level.len(), height + 1);
            level = level.into_iter().flat_map(|plan| &plan.inputs).collect();
        }
        let mut lowering = Lowering { budget, tables: Vec::new(), tick: None };
        let root = with_stack(height, || lowering.lower(plan, Wants { identity: true, order: true }))?;
        Ok(Self { root, tables: lowering.tables, tick: lowering.tick, operators, height })
    }

    /// Runs `work` on a stack that is deep enough to step its operators.
    pub(crate) fn with_stack<T>(&mut self, work: impl FnOnce(&mut Flow) -> T) -> T {
        with_stack(self.height, || work(&mut self.root))
    }
}

fn with_stack<T>(height: usize, work: impl FnOnce() -> T) -> T {
    let bytes = (512 << 10) + height * LEVEL_BYTES;
    stacker::maybe_grow(bytes, 2 * bytes, work)
}

impl Lowering<'_> {
    fn lower(&mut self, plan: Plan, wants: Wants) -> Result<Flow> {
        let Plan { node, mut inputs, columns, .. } = plan;
        let width = columns.len();
        let mut only_input =
            || inputs.pop().ok_or_else(|| Error::invalid("an operator of the plan has no input"));
        let flow = match node {
            Node::Scan { source, filter, columns } => {
                let table = self.table(source.name(), &columns);
                let scan = Scan::new(table, source, filter, columns, wants.identity);
                Flow::new(scan, width + usize::from(wants.identity)).numbered()
            }
            Node::Values(mut rows) => {
                (1..).zip(&mut rows).for_each(|(number, row)| row.push(Value::from(number)));
                Flow::new(Values(rows), width + 1).numbered()
            }
            Node::Select { condition, values } => {
                let input = self.lower(only_input()?, wants)?;
                self.select(input, condition, values)
            }
            Node::Join(join) => {
                let right = only_input()?;
                self.join(join, [only_input()?, right], wants)?
            }
            Node::Aggregate { key_columns, aggregators } => {
                let input = self.lower(only_input()?, Wants::default())?;
                let groups = Aggregate::new(input.operator, key_columns, &aggregators, self.budget)?;
                Flow { identity: (0..key_columns).collect(), ..Flow::new(groups, width) }
            }
            Node::Order { terms, offset, limit, width } => {
                let is_cut = offset > 0 || limit.is_some();
                let mut flow =
                    self.lower(only_input()?, Wants { identity: wants.identity || is_cut, order: false })?;
                if is_cut {
                    let slice = offset..limit.map_or(u64::MAX, |limit| offset.saturating_add(limit));
                    flow.operator = Box::new(Limit::new(flow.operator, terms.clone(), slice, self.budget));
                }
                flow.order = terms;
                flow.keeping(wants).select(Expr::TRUE, (0..width).map(Expr::Column).collect())
            }
            Node::Rank { function, partition, terms, ties, most } => {
                let mut flow = self.lower(only_input()?, Wants { identity: true, order: false })?;
                let (ranking, rank) = (Ranking { function, partition, terms, ties, most }, flow.width);
                (flow.operator, flow.width) =
                    (Box::new(Rank::new(flow.operator, ranking, self.budget)), rank + 1);
                flow.keeping(wants)
                    .select(Expr::TRUE, (0..width - 1).chain([rank]).map(Expr::Column).collect())
            }
            Node::Union => self.union(inputs, width, wants)?,
        };
        Ok(flow.keeping(wants))
    }

    fn table(&mut self, name: &str, columns: &[ScanColumn]) -> usize {
        let place = self.tables.iter().position(|table| table.name == name).unwrap_or_else(|| {
            self.tables.push(TableUse { name: name.into(), reads_stamps: false });
            self.tables.len() - 1
        });
        self.tables[place].reads_stamps |=
            columns.iter().any(|column| matches!(column, ScanColumn::Version | ScanColumn::Timestamp));
        place
    }

    /// A row's identity is the number of its input and its identity there, padded with nulls.
    fn union(&mut self, inputs: Vec<Plan>, width: usize, wants: Wants) -> Result<Flow> {
        let lower = |input| self.lower(input, Wants { order: false, ..wants });
        let flows = inputs.into_iter().map(lower).collect::<Result<Vec<_>>>()?;
        let longest = flows.iter().map(|flow| flow.identity.len()).max().unwrap_or(0);
        let whole_width = if wants.identity { width + 1 + longest } else { width };
        let branches = (1..).zip(flows).map(|(number, mut flow)| {
            let identity = std::mem::take(&mut flow.identity).into_iter().map(Expr::Column);
            let values = (0..width).map(Expr::Column).chain([Expr::literal(number)]).chain(identity);
            let values = values.chain(std::iter::repeat(Expr::literal(Value::Null))).take(whole_width);
            flow.select(Expr::TRUE, values.collect()).operator
        });
        let union = Flow::new(Union(branches.collect()), whole_width);
        Ok(Flow { identity: (width..whole_width).collect(), is_identity_never_null: true, ..union })
    }
}
