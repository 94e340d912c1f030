//! From the algebra to a plan: columns get places, and each operator gives only those that are read above it.

use keyfold_group::Aggregator;
use keyfold_rows::{Expr, Filter, Type};
use keyfold_view::{JoinKey, Node, OrderTerm, Origin, Plan, ScanColumn, Source, percentile};

use crate::algebra::exprs::{as_column, as_equality, columns_of, compare, substitute};
use crate::algebra::{Call, ColumnId, ColumnSet, Columns, Join, Op, Rank, Rel};
use crate::rewrite::split_for_scan;

pub(crate) struct Lowering {
    pub(crate) columns: Columns,
    /// Whether rows carry their keys along, so that one which cannot be evaluated can be named.
    pub(crate) is_traced: bool,
}

/// A plan, and the column at each of its places.
struct Placed {
    plan: Plan,
    layout: Vec<ColumnId>,
}

/// The words that introduce a column which tells where a row came from, and that column.
type Origins = Vec<(String, ColumnId)>;

fn place(layout: &[ColumnId], id: ColumnId) -> usize {
    layout.iter().position(|&own| own == id).expect("an input gives all that is read of it")
}

fn placed(mut value: Expr, layout: &[ColumnId]) -> Expr {
    substitute(&mut value, |id| Some(Expr::Column(place(layout, id))));
    value
}

fn placed_terms(terms: Vec<OrderTerm>, layout: &[ColumnId]) -> Vec<OrderTerm> {
    terms.into_iter().map(|term| OrderTerm { column: place(layout, term.column), ..term }).collect()
}

fn placed_origins(origins: Origins, layout: &[ColumnId]) -> Vec<Origin> {
    origins.into_iter().map(|(label, id)| Origin { label, column: place(layout, id) }).collect()
}

/// A form of `value` that is null wherever that fails, if there is one.
fn lenient(value: &Expr) -> Option<Expr> {
    match value {
        _ if !value.can_fail() => Some(value.clone()),
        Expr::Call(function, arguments) if function.is_strict() && !function.lenient().can_fail() => {
            Some(Expr::Call(function.lenient(), arguments.iter().map(lenient).collect::<Option<_>>()?))
        }
        _ => None,
    }
}

impl Lowering {
    /// The plan that gives `outputs`, under their names.
    pub(crate) fn plan(&mut self, rel: Rel, outputs: &[(String, ColumnId)]) -> Plan {
        let (names, ids): (_, Vec<_>) = outputs.iter().cloned().unzip();
        Plan { columns: names, ..self.exactly(rel, &ids).plan }
    }

    fn node(&self, node: Node, inputs: Vec<Plan>, layout: Vec<ColumnId>) -> Placed {
        let columns = layout.iter().map(|&id| self.columns.name(id).into()).collect();
        Placed { plan: Plan { node, inputs, columns, estimate: None, origins: Vec::new() }, layout }
    }

    /// Gives just `layout`, in which a column may repeat.
    fn exactly(&mut self, rel: Rel, layout: &[ColumnId]) -> Placed {
        let input = self.lower(rel, layout.iter().copied().collect());
        if input.layout == layout {
            return input;
        }
        self.select(input, Vec::new(), layout.iter().map(|&id| (id, Expr::Column(id))).collect(), Vec::new())
    }

    /// Gives at least `needed`, in any order.
    fn lower(&mut self, Rel { op, mut inputs }: Rel, needed: ColumnSet) -> Placed {
        let passed = |id: &ColumnId| (*id, Expr::Column(*id));
        match op {
            Op::Scan { source, columns, .. } => self.scan(source, Filter::all(), columns, &needed),
            Op::Values { columns, rows } => self.node(Node::Values(rows), Vec::new(), columns),
            Op::Filter(conditions) => self.filter(inputs.remove(0), conditions, needed),
            Op::Map(mut values) => {
                values.retain(|(id, _)| needed.contains(id));
                let computed = values.iter().map(|&(id, _)| id).collect();
                values.extend(needed.difference(&computed).map(passed));
                let origins = self.origins(&inputs[0]);
                let mut reads = columns_of(values.iter().map(|(_, value)| value));
                reads.extend(origins.iter().map(|(_, id)| id));
                let input = self.lower(inputs.remove(0), reads);
                self.select(input, Vec::new(), values, origins)
            }
            Op::Join(join) => self.join(join, Rel::split(inputs), &needed),
            Op::Aggregate { keys, calls } => self.aggregate(inputs.remove(0), keys, calls),
            Op::Order { terms, offset, limit } => {
                let mut layout = Vec::from_iter(needed.iter().copied());
                layout.extend(terms.iter().map(|term| term.column).filter(|id| !needed.contains(id)));
                let input = self.exactly(inputs.remove(0), &layout).plan;
                let node =
                    Node::Order { terms: placed_terms(terms, &layout), offset, limit, width: needed.len() };
                self.node(node, vec![input], needed.into_iter().collect())
            }
            Op::Rank(rank) => self.rank(inputs.remove(0), rank, needed),
            Op::Union { columns, sources } => {
                let kept = |all: &[ColumnId]| {
                    Vec::from_iter(
                        columns.iter().zip(all).filter(|(id, _)| needed.contains(id)).map(|(_, &id)| id),
                    )
                };
                let inputs = inputs
                    .into_iter()
                    .zip(sources)
                    .map(|(input, source)| self.exactly(input, &kept(&source)).plan);
                let inputs = inputs.collect();
                self.node(Node::Union, inputs, kept(&columns))
            }
        }
    }

    fn scan(
        &self,
        source: Source,
        filter: Filter,
        columns: Vec<(ColumnId, ScanColumn)>,
        needed: &ColumnSet,
    ) -> Placed {
        let (layout, columns) = columns.into_iter().filter(|(id, _)| needed.contains(id)).unzip();
        self.node(Node::Scan { source, filter, columns }, Vec::new(), layout)
    }

    fn filter(&mut self, input: Rel, mut conditions: Vec<Expr>, needed: ColumnSet) -> Placed {
        let origins = self.origins(&input);
        let reads = |conditions: &[Expr]| {
            columns_of(conditions)
                .into_iter()
                .chain(needed.iter().copied())
                .chain(origins.iter().map(|&(_, id)| id))
                .collect()
        };
        let input = match input.op {
            Op::Scan { source, columns, .. } => {
                let filter;
                (filter, conditions) = split_for_scan(&conditions, &columns);
                self.scan(source, filter, columns, &reads(&conditions))
            }
            _ => self.lower(input, reads(&conditions)),
        };
        self.select(input, conditions, needed.into_iter().map(|id| (id, Expr::Column(id))).collect(), origins)
    }

    fn select(
        &self,
        input: Placed,
        conditions: Vec<Expr>,
        values: Vec<(ColumnId, Expr)>,
        origins: Origins,
    ) -> Placed {
        let Placed { mut plan, layout: below } = input;
        let (layout, mut values): (Vec<_>, Vec<_>) =
            values.into_iter().map(|(id, value)| (id, placed(value, &below))).unzip();
        if conditions.is_empty() && layout == below {
            return Placed { plan, layout };
        }
        let (mut condition, mut origins) =
            (placed(Expr::all(conditions), &below), placed_origins(origins, &below));
        // It can do the work of a select beneath it, if that computes nothing twice.
        let computes = |values: &[Expr]| values.iter().any(|value| as_column(value).is_none());
        let is_shuffle =
            !computes(&values) && ColumnSet::from_iter(layout.iter().copied()).len() == layout.len();
        if let Node::Select { condition: own, values: sources } = &mut plan.node
            && condition == Expr::TRUE
            && (is_shuffle || !computes(sources) && !self.is_traced)
        {
            values.iter_mut().for_each(|value| substitute(value, |place| Some(sources[place].clone())));
            (condition, origins) = (std::mem::replace(own, Expr::TRUE), plan.origins);
            plan = plan.inputs.remove(0);
        }
        let mut select = self.node(Node::Select { condition, values }, vec![plan], layout);
        select.plan.origins = origins;
        select
    }

    fn join(&mut self, join: Join, sides: [Rel; 2], needed: &ColumnSet) -> Placed {
        let outputs = sides.each_ref().map(Rel::outputs);
        let origins = Vec::from_iter(sides.iter().flat_map(|side| self.origins(side)));
        let (mut keys, mut residual, mut computed) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
        let is_of = |value: &Expr, side: usize| {
            Some(columns_of([value])).is_some_and(|read| !read.is_empty() && read.is_subset(&outputs[side]))
        };
        let has_equality = join.on.iter().any(|condition| as_equality(condition).is_some());
        for condition in &join.on {
            let key = as_equality(condition).and_then(|([one, other], nulls_match)| {
                Some((
                    [[one, other], [other, one]]
                        .into_iter()
                        .find(|[left, right]| is_of(left, 0) && is_of(right, 1))?,
                    nulls_match,
                ))
            });
            let mut column_for = |value: &Expr, side: usize| {
                as_column(value).unwrap_or_else(|| {
                    let id = self.columns.add_computed(value, Type::Any);
                    computed[side].push((id, value.clone()));
                    id
                })
            };
            let Some((values, nulls_match)) = key else {
                // What one side gives alone is computed for each of its rows, and not for each pair.
                let mut early = |value: &Expr| match (0..2).find(|&side| is_of(value, side)) {
                    Some(side) if !value.can_fail() => Expr::Column(column_for(value, side)),
                    // It must fail only for a pair that no other condition turns away.
                    Some(side) if !has_equality && let Some(lenient) = lenient(value) => {
                        Expr::Coalesce(vec![Expr::Column(column_for(&lenient, side)), value.clone()])
                    }
                    _ => value.clone(),
                };
                residual.push(match condition {
                    Expr::Compare(left, op, right) => compare(early(left), *op, early(right)),
                    _ => condition.clone(),
                });
                continue;
            };
            let ids = [0, 1].map(|side| column_for(values[side], side));
            keys.push((ids, nulls_match));
        }
        let mut reads = columns_of(&residual);
        reads.extend(origins.iter().map(|&(_, id)| id));
        let mut sides = sides.into_iter().zip(computed);
        let [left, right] = [0, 1].map(|side| {
            let (rel, computed) = sides.next().expect("a join has two sides");
            let mut reads = &reads & &outputs[side];
            reads.extend(computed.iter().map(|&(id, _)| id));
            reads.extend(keys.iter().map(|(ids, _)| ids[side]));
            if side == 0 || join.gives_right() {
                reads.extend(needed & &outputs[side]);
            }
            self.exactly(rel.map(computed), &Vec::from_iter(reads))
        });
        let keys = keys.into_iter().map(|([left_id, right_id], nulls_match)| JoinKey {
            left: place(&left.layout, left_id),
            right: place(&right.layout, right_id),
            nulls_match,
        });
        let all = Vec::from_iter(left.layout.iter().chain(&right.layout).copied().chain(join.mark));
        let node = Node::Join(keyfold_view::Join {
            kind: join.kind,
            keys: keys.collect(),
            residual: placed(Expr::all(residual), &all),
            holds_left: join.holds_left,
            output: needed.iter().map(|&id| place(&all, id)).collect(),
        });
        let mut joined = self.node(node, vec![left.plan, right.plan], needed.iter().copied().collect());
        (joined.plan.estimate, joined.plan.origins) = (Some(join.rows), placed_origins(origins, &all));
        joined
    }

    fn aggregate(
        &mut self,
        input: Rel,
        keys: Vec<(ColumnId, ColumnId)>,
        calls: Vec<(ColumnId, Call)>,
    ) -> Placed {
        let (mut layout, mut read): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
        let (key_columns, mut aggregators) = (read.len(), Vec::new());
        for (id, call) in calls {
            read.extend(call.argument().copied().filter(|argument| !read.contains(argument)));
            layout.push(id);
            aggregators.push(match call.map(|argument| place(&read, argument)) {
                Call::Rows => Aggregator::Rows,
                Call::Of(function, column) => Aggregator::Of(function, column),
                Call::Percentile(fraction, column) => percentile(column, fraction),
            });
        }
        let input = self.exactly(input, &read).plan;
        self.node(Node::Aggregate { key_columns, aggregators }, vec![input], layout)
    }

    fn rank(&mut self, input: Rel, rank: Rank, mut needed: ColumnSet) -> Placed {
        needed.remove(&rank.output);
        needed.append(&mut Op::Rank(rank.clone()).reads());
        let Placed { plan, mut layout } = self.exactly(input, &Vec::from_iter(needed));
        let node = Node::Rank {
            function: rank.function,
            partition: rank.partition.into_iter().map(|id| place(&layout, id)).collect(),
            terms: placed_terms(rank.terms, &layout),
            ties: placed_terms(rank.ties, &layout),
            most: rank.most,
        };
        layout.push(rank.output);
        self.node(node, vec![plan], layout)
    }

    /// The columns of `rel` that name its rows: the keys of its tables, or of its groups.
    fn origins(&self, rel: &Rel) -> Origins {
        match &rel.op {
            _ if !self.is_traced => Vec::new(),
            Op::Scan { source, columns, .. } => {
                let (kind, key) = if source.is_file() { ("file", "") } else { ("table", " key") };
                vec![(format!("the {kind} {:?},{key}", source.name()), columns[0].0)]
            }
            Op::Aggregate { keys, .. } => keys
                .iter()
                .map(|&(id, _)| (format!("the group whose {} is", self.columns.name(id)), id))
                .collect(),
            Op::Values { .. } | Op::Union { .. } => Vec::new(),
            Op::Join(join) if !join.gives_right() => self.origins(&rel.inputs[0]),
            _ => rel.inputs.iter().flat_map(|input| self.origins(input)).collect(),
        }
    }
}
