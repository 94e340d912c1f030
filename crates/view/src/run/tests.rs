//! The operators that hold rows, against naive models, on several threads and under tiny budgets.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use keyfold_group::{Aggregator, Function};
use keyfold_rows::{Number, Value, Vector};
use quickcheck::QuickCheck;

use super::*;
use crate::batch::WeightedBatch;
use crate::operator::{Arrival, Sink, map_shares};
use crate::operators::{BulkRank, Ranks, open_aggregate, open_order, slice};
use crate::{OrderTerm, RankFunction};

type Row = Vec<Value<'static>>;

const WIDTH: usize = 4;

/// Gives each sink one of its batches in a step.
struct Dealer(Vec<Vec<Row>>);

impl Operator for Dealer {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let batches = self.0.split_off(self.0.len().saturating_sub(sinks.len()));
        map_shares(batches.into_iter().zip(sinks), true, |(rows, sink)| {
            let column = |column: usize| Vector::from_iter(rows.iter().map(|row| row[column].clone()));
            let vectors = Vec::from_iter((0..WIDTH).map(column));
            sink(&WeightedBatch::of_results(rows.len(), &Vec::from_iter(vectors.iter().map(Vector::column))))
        })?;
        Ok(if self.0.is_empty() { StepOutcome::Commit } else { StepOutcome::Busy })
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(usize::MAX)
    }
}

struct Case {
    random: fastrand::Rng,
    rows: Vec<Row>,
    execution: Execution,
}

impl Case {
    /// The last column holds only numbers and nulls.
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let len = [0, 1, 20, 20, 300, 300, 300, 2500][random.usize(..8)];
        let styles: [_; WIDTH] = std::array::from_fn(|column| {
            (random.u8(..if column == WIDTH - 1 { 3 } else { 7 }), [2, 12, 5000][random.usize(..3)])
        });
        let mut row = || styles.map(|(style, spread)| value(&mut random, style, spread)).to_vec();
        let rows = (0..len).map(|_| row()).collect();
        let budget = Budget::new([0, 1 << 20, 1 << 30][random.usize(..3)]);
        Self { rows, execution: Execution::new(&budget).with_threads(random.usize(1..4)), random }
    }

    fn input(&mut self) -> Box<dyn Operator> {
        let size = [7, 200, 1000][self.random.usize(..3)];
        Box::new(Dealer(self.rows.chunks(size).map(<[Row]>::to_vec).collect()))
    }

    fn terms(&mut self, columns: impl IntoIterator<Item = usize>) -> Vec<OrderTerm> {
        let term =
            |column| OrderTerm { column, descending: self.random.bool(), nulls_first: self.random.bool() };
        columns.into_iter().map(term).collect()
    }

    fn shuffled_columns(&mut self) -> Vec<usize> {
        let mut columns = Vec::from_iter(0..WIDTH);
        self.random.shuffle(&mut columns);
        columns
    }

    fn run(&self, root: Box<dyn Operator>, width: usize) -> Vec<String> {
        let labels = labels(&vec![String::new(); width]);
        let rows = Rows::new(PlanRows::new(root, labels, self.execution.clone()));
        let lines = rows.map(|row| String::from_utf8(row.unwrap().1.into()).unwrap()).collect();
        assert_eq!(self.execution.budget.used(Share::Queries), 0);
        lines
    }
}

fn value(random: &mut fastrand::Rng, style: u8, spread: i64) -> Value<'static> {
    let n = random.i64(-spread / 2..spread);
    let number = |text: String| Number::parse(&text).unwrap().into_owned().into();
    match style {
        0 => n.into(),
        _ if random.u8(..8) == 0 => Value::Null,
        1 => Number::from_scaled(i128::from(n) * 10, random.u32(..3)).into(),
        // Neighbours that one float stands for.
        2 => number(format!(
            "9007199254740{:04}{}",
            n.abs(),
            ["", ".0", ".000000000000000000001"][random.usize(..3)]
        )),
        3 => format!("{n}\0é").into(),
        4 => format!("{}{n}", "long ".repeat(40)).into(),
        5 => [Value::Bool(n > 0), Value::Json(format!("[{n}]").into()), number(format!("{n}e{}", n * 400))]
            [random.usize(..3)]
        .clone(),
        _ => {
            let style = random.u8(..6);
            value(random, style, spread)
        }
    }
}

fn compare(terms: &[OrderTerm], left: &Row, right: &Row) -> Ordering {
    let by_term = |term: &OrderTerm| {
        let (left, right) = (&left[term.column], &right[term.column]);
        let is_reversed = if left.is_null() || right.is_null() { !term.nulls_first } else { term.descending };
        if is_reversed { right.cmp(left) } else { left.cmp(right) }
    };
    terms.iter().map(by_term).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

fn print<'a>(row: impl IntoIterator<Item = &'a Value<'static>>) -> String {
    format!("{{{}}}", Vec::from_iter(row.into_iter().map(|value| format!(r#""":{value}"#))).join(","))
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// The seeds are the same in every run.
fn check(tests: u64, property: fn(u64) -> bool) {
    QuickCheck::new().rng(quickcheck::Gen::from_size_and_seed(100, 7)).tests(tests).quickcheck(property);
}

#[test]
fn an_order_gives_a_slice_of_the_sorted_rows() {
    check(100, |seed| {
        let mut case = Case::new(seed);
        let columns = case.shuffled_columns();
        let (terms, width) = (case.terms(columns), case.random.usize(..=WIDTH));
        let offset = [0, 0, 0, 3, 250, u64::MAX][case.random.usize(..6)];
        let limit =
            [None, Some(0), Some(1), Some(10), Some(10), Some(900), Some(u64::MAX)][case.random.usize(..7)];
        if case.random.bool() {
            case.rows.sort_by(|left, right| compare(&terms, left, right));
        }
        let root =
            open_order(case.input(), terms.clone(), slice(offset, limit), width, None, &case.execution)
                .unwrap();
        case.rows.sort_by(|left, right| compare(&terms, left, right));
        let wanted = case.rows.iter().skip(offset as usize).take(limit.unwrap_or(u64::MAX) as usize);
        case.run(root, width) == Vec::from_iter(wanted.map(|row| print(&row[..width])))
    });
}

#[test]
fn a_limit_with_no_order_gives_so_many_of_the_rows() {
    check(30, |seed| {
        let mut case = Case::new(seed);
        let (offset, limit) = (case.random.usize(..30), case.random.usize(..400));
        let root = open_order(
            case.input(),
            Vec::new(),
            offset as u64..(offset + limit) as u64,
            WIDTH,
            None,
            &case.execution,
        )
        .unwrap();
        let (given, all) = (sorted(case.run(root, WIDTH)), sorted(case.rows.iter().map(print).collect()));
        let mut rest = all.iter();
        given.len() == limit.min(all.len().saturating_sub(offset))
            && given.iter().all(|line| rest.any(|other| other == line))
    });
}

#[test]
fn ranks_are_those_of_each_sorted_partition() {
    check(100, |seed| {
        let mut case = Case::new(seed);
        let (mut partition, split) = (case.shuffled_columns(), case.random.usize(..3));
        let mut terms = case.terms(partition.split_off(split));
        let ties = terms.split_off(case.random.usize(..3));
        let functions = [RankFunction::RowNumber, RankFunction::Rank, RankFunction::DenseRank];
        let function = functions[case.random.usize(..3)];
        let most = [None, Some(0), Some(1), Some(2), Some(5), Some(200)][case.random.usize(..6)];
        let mut partitions = BTreeMap::<Row, Vec<Row>>::new();
        for row in &case.rows {
            let key = partition.iter().map(|&column| row[column].clone()).collect();
            partitions.entry(key).or_default().push(row.clone());
        }
        let mut expected = Vec::new();
        for mut rows in partitions.into_values() {
            rows.sort_by(|left, right| {
                compare(&terms, left, right).then_with(|| compare(&ties, left, right))
            });
            let mut before = 0;
            for (dense, peers) in (1..).zip(rows.chunk_by(|left, right| compare(&terms, left, right).is_eq()))
            {
                for (number, row) in (before + 1..).zip(peers) {
                    let rank = [number, before + 1, dense][function as usize];
                    let is_wanted = most.is_none_or(|most| rank as u64 <= most);
                    expected.extend(is_wanted.then(|| print(row.iter().chain([&Value::from(rank)]))));
                }
                before += peers.len() as i64;
            }
        }
        let ranks = Ranks { function, partition, terms, ties, most, width: WIDTH };
        let root = BulkRank::new(case.input(), ranks, &case.execution);
        sorted(case.run(Box::new(root), WIDTH + 1)) == sorted(expected)
    });
}

#[test]
fn groups_reach_an_aggregate_above() {
    check(50, |seed| {
        let mut case = Case::new(seed);
        let keys = case.random.usize(..WIDTH);
        let mut groups = BTreeMap::<Row, (i64, Value<'static>)>::new();
        groups.extend((keys == 0).then(Default::default));
        for row in &case.rows {
            let (count, highest) = groups.entry(row[..keys].to_vec()).or_default();
            (*count, *highest) = (*count + 1, highest.clone().max(row[WIDTH - 1].clone()));
        }
        let expected = groups
            .iter()
            .map(|(key, (count, highest))| print(key.iter().chain([&(*count).into(), highest, highest])));
        let cells = vec![
            Aggregator::Rows,
            Aggregator::Of(Function::Max, WIDTH - 1),
            crate::percentile(WIDTH - 1, 1.into()),
        ];
        let counted = open_aggregate(case.input(), keys, cells, Vec::new(), &case.execution).unwrap();
        let distinct = open_aggregate(counted, keys + 3, Vec::new(), Vec::new(), &case.execution).unwrap();
        sorted(case.run(distinct, keys + 3)) == sorted(expected.collect())
    });
}
