//! From a plan to operators.
//!
//! After a plan's own columns, a row may carry hidden ones: its *identity*, which no other row shares and which becomes
//! its key in the result, the values that the result is ordered by, and its [member](crate::template).

mod clock;
mod flow;
mod join;
mod unique;

use std::ops::Range;
use std::time::Duration;

use keyfold_rows::{Expr, Value};
use keyfold_runtime::Budget;
use keyfold_table::{Error, Result, ScanColumn};
use keyfold_view::{Node, Plan};

pub(crate) use self::flow::{Flow, place_in};
use crate::operator::Input;
use crate::operators::{
    Aggregate, Limit, Rank, Ranking, Scan, ScanFilter, StoredScan, TableColumns, Union, Values,
};
use crate::template::{Template, count_scans};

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

/// A part of a plan, and the numbers of its scans.
struct Subplan {
    plan: Plan,
    scans: Range<usize>,
}

struct Lowering<'a> {
    budget: &'a Budget,
    /// See [`Template::is_own`].
    is_own: &'a [bool],
    is_stored: bool,
    tables: Vec<TableUse>,
    tick: Option<Duration>,
}

impl Dataflow {
    pub(crate) fn new(template: &Template, budget: &Budget) -> Result<Self> {
        let (mut operators, mut height, mut level) = (0, 0, vec![&template.plan]);
        while !level.is_empty() {
            (operators, height) = (operators + level.len(), height + 1);
            level = level.into_iter().flat_map(|plan| &plan.inputs).collect();
        }
        let Template { is_own, is_stored, .. } = template;
        let mut lowering = Lowering { budget, is_own, is_stored: *is_stored, tables: Vec::new(), tick: None };
        let root = with_stack(height, || {
            let whole = Subplan { plan: template.plan.clone(), scans: 0..template.is_own.len() };
            lowering.lower(whole, Wants { identity: true, order: true })
        })?;
        Ok(Self { root, tables: lowering.tables, tick: lowering.tick, operators, height })
    }

    /// Gives `visit` each operator, always in the same order.
    pub(crate) fn for_each_operator(
        &mut self,
        mut visit: impl FnMut(&mut Input) -> Result<()>,
    ) -> Result<()> {
        let mut rest = vec![&mut self.root.operator];
        while let Some(operator) = rest.pop() {
            visit(operator)?;
            rest.extend(operator.parts().0);
        }
        Ok(())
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
    fn lower(&mut self, Subplan { plan, scans }: Subplan, wants: Wants) -> Result<Flow> {
        let (width, mut next_scan) = (plan.columns.len(), scans.start);
        let mut inputs = plan.inputs.into_iter().map(|plan| {
            let start = next_scan;
            next_scan += count_scans(&plan);
            Subplan { plan, scans: start..next_scan }
        });
        let mut next_input =
            || inputs.next().ok_or_else(|| Error::invalid("an operator of the plan has no input"));
        let columns = |range: Range<usize>| range.map(Expr::Column);
        let flow = match plan.node {
            Node::Scan { source, filter, columns } => {
                let (table, whole_width) =
                    (self.table(source.name(), &columns), width + usize::from(wants.identity));
                let member = self.is_own[scans.start].then_some(whole_width);
                let columns = TableColumns::new(source, columns, wants.identity);
                let flow = match member {
                    Some(place) => {
                        Flow::new(Scan::new(table, ScanFilter::own(scans.start), columns), place + 1)
                    }
                    None if self.is_stored => {
                        Flow::new(StoredScan::new(table, filter, columns, self.budget), whole_width)
                    }
                    None => Flow::new(Scan::new(table, ScanFilter::Shared(filter), columns), whole_width),
                };
                Flow { member, ..flow.numbered(width) }
            }
            Node::Values(mut rows) => {
                (1..).zip(&mut rows).for_each(|(number, row)| row.push(Value::from(number)));
                Flow::new(Values(rows), width + 1).numbered(width)
            }
            Node::Select { condition, values } => {
                let input = self.lower(next_input()?, wants)?;
                self.select(input, condition, values)
            }
            Node::Join(join) => self.join(join, [next_input()?, next_input()?], wants)?,
            Node::Aggregate { key_columns, aggregators } => {
                let Flow { operator, member, .. } = self.lower(next_input()?, Wants::default())?;
                let groups = Aggregate::new(operator, member, key_columns, &aggregators, self.budget)?;
                let hidden = usize::from(member.is_some());
                let (identity, member) = ((0..key_columns).collect(), member.map(|_| key_columns));
                let values = columns(0..key_columns).chain(columns(key_columns + hidden..width + hidden));
                Flow { identity, member, ..Flow::new(groups, width + hidden) }
                    .select(Expr::TRUE, values.collect())
            }
            Node::Order { terms, offset, limit, width } => {
                let is_cut = offset > 0 || limit.is_some();
                let mut flow =
                    self.lower(next_input()?, Wants { identity: wants.identity || is_cut, order: false })?;
                if is_cut {
                    let slice = offset..limit.map_or(u64::MAX, |limit| offset.saturating_add(limit));
                    flow.operator =
                        Box::new(Limit::new(flow.operator, flow.member, terms.clone(), slice, self.budget));
                }
                flow.order = terms;
                flow.keeping(wants).select(Expr::TRUE, columns(0..width).collect())
            }
            Node::Rank { function, mut partition, terms, ties, most } => {
                let mut flow = self.lower(next_input()?, Wants { identity: true, order: false })?;
                partition.extend(flow.member);
                let (ranking, rank) = (Ranking { function, partition, terms, ties, most }, flow.width);
                (flow.operator, flow.width) =
                    (Box::new(Rank::new(flow.operator, rank, ranking, self.budget)), rank + 1);
                flow.keeping(wants)
                    .select(Expr::TRUE, columns(0..width - 1).chain([Expr::Column(rank)]).collect())
            }
            Node::Union => self.union(inputs.collect(), width, wants)?,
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
    fn union(&mut self, inputs: Vec<Subplan>, width: usize, wants: Wants) -> Result<Flow> {
        let lower = |input| self.lower(input, Wants { order: false, ..wants });
        let flows = inputs.into_iter().map(lower).collect::<Result<Vec<_>>>()?;
        let longest = flows.iter().map(|flow| flow.identity.len()).max().unwrap_or(0);
        let whole_width = if wants.identity { width + 1 + longest } else { width };
        let member = flows.first().and_then(|flow| flow.member).map(|_| whole_width);
        let branches = (1..).zip(flows).map(|(number, mut flow)| {
            let flow_member = flow.member.map(Expr::Column);
            let identity = std::mem::take(&mut flow.identity).into_iter().map(Expr::Column);
            let values = (0..width).map(Expr::Column).chain([Expr::literal(number)]).chain(identity);
            let values = values.chain(std::iter::repeat(Expr::literal(Value::Null))).take(whole_width);
            flow.select(Expr::TRUE, values.chain(flow_member).collect()).operator
        });
        let union = Flow::new(Union(branches.collect()), member.map_or(whole_width, |place| place + 1));
        Ok(Flow { identity: (width..whole_width).collect(), is_identity_never_null: true, member, ..union })
    }
}
