//! Chooses the order of joins, and the side that each holds in memory.
//!
//! A tree of joins is taken apart into its inputs and conditions. Inner joins can be done in any order. Any other but a
//! full one is an *attachment*: it can follow any set of inputs that has the columns that its condition reads. The
//! cheapest order is found by dynamic programming, once greedy steps have left few enough parts for that.

use keyfold_rows::Expr;
use keyfold_rows::sql::Span;
use keyfold_view::JoinKind;

use super::conditions::implied_for;
use super::estimate::{self, SOME_PASS, Spread, selectivity, share_matching};
use super::pushdown::push_filters;
use crate::algebra::exprs::{as_equality, reads_any};
use crate::algebra::{ColumnSet, Columns, Join, Op, Rel};
use crate::failure::Outcome;
use crate::limits;

/// The work of dynamic programming triples with each part.
const MOST_PARTS: usize = 9;
/// The cost of holding a row, where probing with one or giving one costs 1.
const HOLDING: f64 = 3.0;

/// Some of the inputs, a bit for each.
type InputSet = u64;

pub(super) fn order_joins(rel: Rel, columns: &Columns) -> Outcome<Rel> {
    if !(matches!(rel.op, Op::Join(_)) || matches!(rel.op, Op::Filter(_)) && can_move(&rel.inputs[0])) {
        return rel.try_map_inputs(|input| order_joins(input, columns));
    }
    let mut graph = Graph::default();
    match rel.op {
        Op::Join(join) if join.kind == JoinKind::Full => {
            let [left, right] = Rel::split(rel.inputs);
            graph.add_input(left, None)?;
            graph.add_input(right, Some((join, 1)))?;
        }
        _ => graph.take_apart(rel)?,
    }
    let (search, rels) = graph.prepare(columns)?;
    let (steps, root) = search.cheapest();
    Ok(search.build(&steps, root, &mut rels.into_iter().map(Some).collect::<Vec<_>>()))
}

fn can_move(rel: &Rel) -> bool {
    matches!(&rel.op, Op::Join(join) if join.kind != JoinKind::Full)
}

#[derive(Default)]
struct Graph {
    /// Each input, and for an attachment its join and the inputs that it must follow whatever it reads.
    inputs: Vec<(Rel, Option<(Join, InputSet)>)>,
    conditions: Vec<Expr>,
}

impl Graph {
    fn take_apart(&mut self, rel: Rel) -> Outcome<()> {
        match rel.op {
            Op::Filter(conditions) if can_move(&rel.inputs[0]) => {
                self.conditions.extend(conditions);
                rel.inputs.into_iter().try_for_each(|input| self.take_apart(input))
            }
            Op::Join(join) if join.kind == JoinKind::Inner => {
                self.conditions.extend(join.on);
                rel.inputs.into_iter().try_for_each(|input| self.take_apart(input))
            }
            Op::Join(join) if join.kind != JoinKind::Full => {
                let ([left, right], first) = (Rel::split(rel.inputs), self.inputs.len());
                self.take_apart(left)?;
                // Done early, it could fail on a row that another join would have dropped.
                let follows = (first..self.inputs.len())
                    .filter(|_| join.kind == JoinKind::Single)
                    .map(|at| 1 << at)
                    .sum();
                self.add_input(right, Some((join, follows)))
            }
            _ => self.add_input(rel, None),
        }
    }

    fn add_input(&mut self, rel: Rel, attachment: Option<(Join, InputSet)>) -> Outcome<()> {
        self.inputs.push((rel, attachment));
        limits::JOINED.check(self.inputs.len(), Span::empty())
    }

    /// Orders the joins within each input, and estimates all that the search will need.
    fn prepare(self, columns: &Columns) -> Outcome<(Search, Vec<Rel>)> {
        let Self { inputs, mut conditions } = self;
        // What each input adds to a row, and what its own join may read of it.
        let own = Vec::from_iter(inputs.iter().map(|(rel, _)| rel.outputs()));
        let given = Vec::from_iter(inputs.iter().zip(&own).map(|((_, attachment), own)| match attachment {
            Some((join, _)) if !join.gives_right() => join.mark.into_iter().collect(),
            _ => own.clone(),
        }));
        let (mut rels, mut rows, mut joins, mut unplaced) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (at, (mut rel, attachment)) in inputs.into_iter().enumerate() {
            if attachment.is_none() {
                let mut local = Vec::from_iter(
                    conditions.extract_if(.., |condition| inputs_of(condition, &given) & !(1 << at) == 0),
                );
                local.extend(conditions.iter().filter_map(|condition| implied_for(condition, &own[at])));
                if !local.is_empty() {
                    rel = push_filters(rel, local);
                }
            }
            let rel = order_joins(rel, columns)?;
            rows.push(estimate::rows(&rel, columns)?);
            rels.push(rel);
            joins.push(attachment);
        }
        let mut attachments = Vec::new();
        for (at, join) in joins.into_iter().enumerate() {
            attachments.push(
                join.map(|(mut join, follows)| -> Outcome<_> {
                    let mut readable = given.clone();
                    readable[at].clone_from(&own[at]);
                    let on = join
                        .on
                        .drain(..)
                        .map(|condition| Predicate::new(condition, &readable, &rows, columns));
                    let on = on.collect::<Outcome<Vec<_>>>()?;
                    let follows =
                        on.iter().fold(follows, |all, predicate| all | predicate.reads) & !(1 << at);
                    Ok(Attachment { join, on, follows })
                })
                .transpose()?,
            );
        }
        for condition in conditions {
            unplaced.push(Predicate::new(condition, &given, &rows, columns)?);
        }
        Ok((Search { rows, attachments, predicates: unplaced }, rels))
    }
}

fn inputs_of(value: &Expr, columns: &[ColumnSet]) -> InputSet {
    columns.iter().enumerate().filter(|(_, columns)| reads_any(value, columns)).map(|(at, _)| 1 << at).sum()
}

struct Predicate {
    condition: Expr,
    reads: InputSet,
    /// For an equality, what each side reads and its spread.
    sides: Option<[(InputSet, Spread); 2]>,
}

impl Predicate {
    fn new(condition: Expr, given: &[ColumnSet], rows: &[f64], columns: &Columns) -> Outcome<Self> {
        let side = |value: &Expr| -> Outcome<_> {
            let reads = inputs_of(value, given);
            let most_rows =
                (0..rows.len()).filter(|at| reads >> at & 1 == 1).map(|at| rows[at]).fold(1.0, f64::max);
            Ok((reads, estimate::spread(value, most_rows, columns)?))
        };
        let sides = as_equality(&condition)
            .map(|([left, right], _)| Outcome::Ok([side(left)?, side(right)?]))
            .transpose()?;
        Ok(Self { reads: inputs_of(&condition, given), sides, condition })
    }

    /// The spread on each side, if a hash join of `left` and `right` can take it as a key.
    fn as_key(&self, left: InputSet, right: InputSet) -> Option<[Spread; 2]> {
        let [one, other] = self.sides.filter(|sides| sides.iter().all(|&(reads, _)| reads != 0))?;
        let fits = |[one, other]: &[(InputSet, Spread); 2]| one.0 & !left == 0 && other.0 & !right == 0;
        [[one, other], [other, one]].into_iter().find(fits).map(|sides| sides.map(|(_, spread)| spread))
    }
}

struct Attachment {
    join: Join,
    on: Vec<Predicate>,
    follows: InputSet,
}

struct Search {
    rows: Vec<f64>,
    attachments: Vec<Option<Attachment>>,
    predicates: Vec<Predicate>,
}

/// An input, or the join of two earlier steps.
#[derive(Clone, Copy)]
struct Step {
    inputs: InputSet,
    rows: f64,
    /// A join with no condition is worse than any cost.
    cross_products: u32,
    cost: f64,
    from: Option<[usize; 2]>,
}

impl Step {
    fn is_better_than(&self, other: &Self) -> bool {
        (self.cross_products, self.cost) < (other.cross_products, other.cost)
    }
}

impl Search {
    /// Steps, and the place of the last of the cheapest order.
    fn cheapest(&self) -> (Vec<Step>, usize) {
        let leaf = |(at, &rows): (usize, _)| Step {
            inputs: 1 << at,
            rows,
            cross_products: 0,
            cost: 0.0,
            from: None,
        };
        let mut steps = Vec::from_iter(self.rows.iter().enumerate().map(leaf));
        let mut parts = Vec::from_iter(0..steps.len());
        while parts.len() > MOST_PARTS {
            let pairs = parts.iter().flat_map(|&left| parts.iter().map(move |&right| [left, right]));
            let joins = pairs
                .filter(|[left, right]| left != right)
                .filter_map(|pair| Some((pair, self.join(&steps, pair)?)));
            let added = |(pair, join): &([usize; 2], Step)| {
                (
                    join.cross_products - steps[pair[0]].cross_products - steps[pair[1]].cross_products,
                    join.rows,
                )
            };
            let best = joins.reduce(|best, next| if added(&next) < added(&best) { next } else { best });
            let (pair, join) = best.expect("the order as written is always possible");
            parts.retain(|part| !pair.contains(part));
            parts.push(steps.len());
            steps.push(join);
        }
        let mut best = vec![None; 1 << parts.len()];
        parts.iter().enumerate().for_each(|(at, &part)| best[1 << at] = Some(part));
        for set in (1..best.len()).filter(|set| !set.is_power_of_two()) {
            let subsets =
                std::iter::successors(Some(set), |&left| Some((left - 1) & set).filter(|&next| next > 0));
            let joins = subsets.filter_map(|left| self.join(&steps, [best[left]?, best[set ^ left]?]));
            if let Some(join) =
                joins.reduce(|best, next| if next.is_better_than(&best) { next } else { best })
            {
                best[set] = Some(steps.len());
                steps.push(join);
            }
        }
        (steps, best.pop().flatten().expect("the order as written is always possible"))
    }

    /// The attachment that `step` is, if it is one that is yet to be joined.
    fn attachment(&self, step: &Step) -> Option<&Attachment> {
        self.attachments[step.inputs.trailing_zeros() as usize].as_ref().filter(|_| step.from.is_none())
    }

    /// The predicates that can first be tested once `left` and `right` are joined.
    fn due(&self, left: &Step, right: &Step) -> impl Iterator<Item = &Predicate> + Clone {
        let (is_attached, left, right) = (self.attachment(right).is_some(), left.inputs, right.inputs);
        self.predicates.iter().filter(move |Predicate { reads, .. }| {
            reads & !(left | right) == 0 && reads & right != 0 && (is_attached || reads & left != 0)
        })
    }

    fn join(&self, steps: &[Step], from: [usize; 2]) -> Option<Step> {
        let [left, right] = from.map(|at| &steps[at]);
        let attachment = self.attachment(right);
        if self.attachment(left).is_some()
            || attachment.is_some_and(|attachment| attachment.follows & !left.inputs != 0)
        {
            return None;
        }
        let due = self.due(left, right);
        let (on, after) = match attachment {
            Some(attachment) => {
                (Vec::from_iter(&attachment.on), due.map(|due| selectivity(&due.condition)).product())
            }
            None => (due.collect(), 1.0),
        };
        let key = |predicate: &&Predicate| predicate.as_key(left.inputs, right.inputs);
        let tried = left.rows * right.rows * share_matching(on.iter().filter_map(key));
        let residual = on.iter().filter(|predicate| key(predicate).is_none());
        let pairs = tried * residual.map(|predicate| selectivity(&predicate.condition)).product::<f64>();
        let rows = match attachment.map(|attachment| attachment.join.kind) {
            None | Some(JoinKind::Inner) => pairs,
            Some(JoinKind::Left) => pairs.max(left.rows),
            Some(JoinKind::Full) => pairs.max(left.rows).max(right.rows),
            Some(JoinKind::Semi) => pairs.min(left.rows),
            Some(JoinKind::Anti) => (left.rows - pairs).max(left.rows * (1.0 - SOME_PASS)),
            Some(JoinKind::Single | JoinKind::Mark) => left.rows,
        };
        let is_cross_product = on.is_empty() && attachment.is_none();
        Some(Step {
            inputs: left.inputs | right.inputs,
            rows: (rows * after).clamp(1.0, 1e100),
            cross_products: left.cross_products + right.cross_products + u32::from(is_cross_product),
            cost: left.cost
                + right.cost
                + HOLDING * left.rows.min(right.rows)
                + left.rows.max(right.rows)
                + tried,
            from: Some(from),
        })
    }

    fn build(&self, steps: &[Step], at: usize, rels: &mut [Option<Rel>]) -> Rel {
        let Some(from) = steps[at].from else { return rels[at].take().expect("each input is joined once") };
        let ([left, right], [left_rel, right_rel]) =
            (from.map(|at| &steps[at]), from.map(|at| self.build(steps, at, rels)));
        let due = self.due(left, right).map(|predicate| predicate.condition.clone()).collect();
        let (join, after) = match self.attachment(right) {
            Some(Attachment { join, on, .. }) => (
                Join { on: on.iter().map(|predicate| predicate.condition.clone()).collect(), ..join.clone() },
                due,
            ),
            None => (Join::new(JoinKind::Inner, due), Vec::new()),
        };
        left_rel
            .join(Join { holds_left: left.rows < right.rows, rows: steps[at].rows, ..join }, right_rel)
            .filter(after)
    }
}
