//! Evaluates a query by its definition: nested loops, and each subquery again for each row.

mod aggregate;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::ast::{
    Body, Expr, From, Join, JoinKind, Query, RankFunction, Select, SetOperator, SortKey, Source,
};
use super::database::Database;
use super::functions::is_in;
use super::generate::Reach;
use super::oracle::Oracle;
use super::value::{Row, Value};

/// The naive evaluator, with the rows of each table.
#[derive(Debug, Default)]
pub struct Naive {
    tables: BTreeMap<String, Vec<Rc<Row>>>,
}

/// A row of a FROM: a row of each numbered table in it. A table that an outer join padded is left out.
type Joined = Vec<(usize, Rc<Row>)>;

/// Where an expression is evaluated.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    /// After GROUP BY, any row of the group.
    row: &'a [(usize, Rc<Row>)],
    group: &'a [Joined],
    outer: Option<&'a Place<'a>>,
}

impl<'a> Place<'a> {
    fn at(&'a self, row: &'a [(usize, Rc<Row>)]) -> Self {
        Self { row, group: &[], outer: Some(self) }
    }

    fn column(&self, source: usize, index: usize) -> Value {
        match self.row.iter().find(|(id, _)| *id == source) {
            Some((_, row)) => row[index].clone(),
            None => self.outer.map_or(Value::Null, |outer| outer.column(source, index)),
        }
    }
}

impl Oracle for Naive {
    fn reach(&self) -> Reach {
        Reach::Naive
    }

    fn load(&mut self, database: &Database) {
        let tables = database.tables.iter();
        self.tables = tables
            .map(|table| (table.name.clone(), table.rows().into_values().cloned().map(Rc::new).collect()))
            .collect();
    }

    fn answer(&mut self, query: &Query) -> Result<Vec<Row>, String> {
        Ok(self.query(query, &Place::default()))
    }
}

impl Naive {
    fn query(&self, query: &Query, outer: &Place<'_>) -> Vec<Row> {
        // An ORDER BY key that is not in the result goes after it for now.
        let hidden = query.order.iter().map(|key| &key.expr).find(|key| !matches!(key, Expr::Output { .. }));
        let mut rows = match &query.body {
            Body::Select(select) => self.select(select, hidden, outer),
            Body::Values(rows) => rows.iter().map(|row| self.values(row, outer)).collect(),
            Body::SetOperation { operator, all, sides } => {
                combine(*operator, *all, sides.each_ref().map(|side| self.query(side, outer)))
            }
        };
        let width = query.types.len();
        let columns = Vec::from_iter(query.order.iter().map(|key| match key.expr {
            Expr::Output { index, .. } => index,
            _ => width,
        }));
        rows.sort_by(|left, right| compare(&query.order, columns.iter().map(|&at| (&left[at], &right[at]))));
        rows.iter_mut().for_each(|row| row.truncate(width));
        rows.into_iter().skip(query.offset.unwrap_or(0)).take(query.limit.unwrap_or(usize::MAX)).collect()
    }

    fn select(&self, select: &Select, hidden: Option<&Expr>, outer: &Place<'_>) -> Vec<Row> {
        let mut rows = self.from(&select.from, outer);
        rows.retain(|row| self.holds(&select.filter, &outer.at(row)));
        let groups: Vec<Vec<Joined>> = match &select.group_by {
            None => rows.into_iter().map(|row| vec![row]).collect(),
            Some(keys) if keys.is_empty() => vec![rows],
            Some(keys) => {
                let mut groups = BTreeMap::<_, Vec<_>>::new();
                for row in rows {
                    groups.entry(self.values(keys, &outer.at(&row))).or_default().push(row);
                }
                groups.into_values().collect()
            }
        };
        let places =
            groups.iter().map(|group| Place { group, ..outer.at(group.first().map_or(&[], Vec::as_slice)) });
        let places = Vec::from_iter(places.filter(|place| self.holds(&select.having, place)));
        let mut rows = vec![Row::new(); places.len()];
        for item in select.items.iter().chain(hidden) {
            let column = match item {
                Expr::Rank { function, partition, order } => self.ranks(*function, partition, order, &places),
                _ => places.iter().map(|place| self.value(item, place)).collect(),
            };
            rows.iter_mut().zip(column).for_each(|(row, cell)| row.push(cell));
        }
        if select.distinct { distinct(rows) } else { rows }
    }

    fn from(&self, from: &From, outer: &Place<'_>) -> Vec<Joined> {
        let (id, query) = match from {
            From::Join(join) => return self.join(join, outer),
            From::Source { id, source: Source::Table(name), .. } => {
                return self.tables[name].iter().map(|row| vec![(*id, Rc::clone(row))]).collect();
            }
            From::Source { id, source: Source::Named(named), .. } => (id, &named.query),
            From::Source { id, source: Source::Subquery(query), .. } => (id, &**query),
        };
        self.query(query, outer).into_iter().map(|row| vec![(*id, Rc::new(row))]).collect()
    }

    fn join(&self, join: &Join, outer: &Place<'_>) -> Vec<Joined> {
        let (lefts, rights) = (self.from(&join.left, outer), self.from(&join.right, outer));
        let (mut rows, mut has_partner) = (Vec::new(), vec![false; rights.len()]);
        for left in lefts {
            let before = rows.len();
            for (right, has_partner) in rights.iter().zip(&mut has_partner) {
                if self.holds(&join.on, &outer.at(&left).at(right)) {
                    rows.push([&left[..], right].concat());
                    *has_partner = true;
                }
            }
            if rows.len() == before && matches!(join.kind, JoinKind::Left | JoinKind::Full) {
                rows.push(left);
            }
        }
        if matches!(join.kind, JoinKind::Right | JoinKind::Full) {
            rows.extend(rights.into_iter().zip(has_partner).filter(|(_, has)| !has).map(|(right, _)| right));
        }
        rows
    }

    fn ranks(
        &self,
        function: RankFunction,
        partition: &[Expr],
        order: &[SortKey],
        places: &[Place<'_>],
    ) -> Row {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for (index, place) in places.iter().enumerate() {
            let keys = Row::from_iter(order.iter().map(|key| self.value(&key.expr, place)));
            partitions.entry(self.values(partition, place)).or_default().push((keys, index));
        }
        let mut ranks = vec![Value::Null; places.len()];
        for mut rows in partitions.into_values() {
            rows.sort_by(|left, right| compare(order, left.0.iter().zip(&right.0)));
            let mut before = 0;
            for (dense, ties) in rows.chunk_by(|left, right| left.0 == right.0).enumerate() {
                for (tie, (_, index)) in ties.iter().enumerate() {
                    let rank = match function {
                        RankFunction::Rank => before,
                        RankFunction::DenseRank => dense,
                        RankFunction::RowNumber => before + tie,
                    };
                    ranks[*index] = Value::Number((rank + 1).into());
                }
                before += ties.len();
            }
        }
        ranks
    }

    fn holds(&self, condition: &Option<Expr>, place: &Place<'_>) -> bool {
        condition.as_ref().is_none_or(|condition| self.value(condition, place).truth() == Some(true))
    }

    fn values(&self, exprs: &[Expr], place: &Place<'_>) -> Row {
        exprs.iter().map(|expr| self.value(expr, place)).collect()
    }

    fn value(&self, expr: &Expr, place: &Place<'_>) -> Value {
        match expr {
            Expr::Column { source, index, .. } => place.column(*source, *index),
            Expr::Merged { value, .. } => self.value(value, place),
            Expr::Literal(value, _) | Expr::Untyped(value, _) => value.clone(),
            Expr::Word(word) => Value::Text((*word).into()),
            Expr::Call { function, arguments, .. } => {
                let meaning = function.meaning.expect("the query was made for the naive evaluator");
                meaning(&self.values(arguments, place)).unwrap_or(Value::Null)
            }
            Expr::Scalar(query) => self.query(query, place).concat().pop().unwrap_or(Value::Null),
            Expr::Exists(query) => Value::Boolean(!self.query(query, place).is_empty()),
            Expr::In { needle, query, negated } => {
                let found = is_in(&self.value(needle, place), self.query(query, place).iter().flatten());
                found.map(|found| found != *negated).into()
            }
            Expr::Aggregate(call) => {
                let places = place.group.iter().map(|row| Place { row, ..*place });
                let places = places.filter(|place| self.holds(&call.filter, place));
                let rows = places.map(|place| self.values(&call.arguments, &place));
                let rows = Vec::from_iter(rows.filter(|row| !row.contains(&Value::Null)));
                aggregate::of(call.function, &if call.distinct { distinct(rows) } else { rows })
                    .unwrap_or(Value::Null)
            }
            Expr::Output { .. } | Expr::Rank { .. } => unreachable!("these are not inside expressions"),
        }
    }
}

fn distinct(rows: Vec<Row>) -> Vec<Row> {
    BTreeSet::from_iter(rows).into_iter().collect()
}

fn combine(operator: SetOperator, all: bool, sides: [Vec<Row>; 2]) -> Vec<Row> {
    let mut counts = BTreeMap::<Row, [usize; 2]>::new();
    for (side, rows) in sides.into_iter().enumerate() {
        rows.into_iter().for_each(|row| counts.entry(row).or_default()[side] += 1);
    }
    let most = if all { usize::MAX } else { 1 };
    let copies = |[left, right]: [usize; 2]| match operator {
        SetOperator::Union => (left + right).min(most),
        SetOperator::Intersect => left.min(right).min(most),
        SetOperator::Except => left.min(most).saturating_sub(right),
    };
    counts.into_iter().flat_map(|(row, counts)| vec![row; copies(counts)]).collect()
}

fn compare<'a>(keys: &[SortKey], pairs: impl Iterator<Item = (&'a Value, &'a Value)>) -> Ordering {
    let mut orders = keys.iter().zip(pairs).map(|(key, (left, right))| {
        let has_null = left.is_null() || right.is_null();
        let is_reversed = key.nulls_first.filter(|_| has_null).unwrap_or(key.descending);
        if is_reversed { right.cmp(left) } else { left.cmp(right) }
    });
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
