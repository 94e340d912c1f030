//! Joins against nested loops, with columns in every form, on several threads and under tiny budgets.

use std::sync::atomic::AtomicUsize;

use keyfold_rows::{Column, Number, Op, Value, Vector};
use keyfold_runtime::{Budget, CancelToken, Share};
use quickcheck::QuickCheck;

use super::*;
use crate::JoinKey;
use crate::operator::map_shares;
use crate::operators::columnar::emit;
use crate::operators::{Union, Values};

type Row = Vec<Value<'static>>;

/// Two columns for keys, one for the residual, and one that tells the rows apart.
const WIDTH: usize = 4;
const KINDS: [JoinKind; 7] = {
    use JoinKind::*;
    [Inner, Left, Full, Single, Semi, Anti, Mark]
};

/// Gives each sink a few batches in a step, without the rows that it was told are of no use.
struct Input {
    batches: Vec<(Vec<Row>, u64)>,
    filters: Vec<(usize, Arc<KeyFilter>)>,
    given: Arc<AtomicUsize>,
}

impl Input {
    fn new(rows: &[Row], batch_rows: usize, random: &mut fastrand::Rng) -> Box<Self> {
        let batches = rows.chunks(batch_rows).map(|rows| (rows.to_vec(), random.u64(..))).collect();
        Box::new(Self { batches, filters: Vec::new(), given: Arc::default() })
    }
}

impl Operator for Input {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let batches = self.batches.split_off(self.batches.len().saturating_sub(sinks.len() * 3));
        map_shares(batches.chunks(3).zip(sinks), true, |(batches, sink)| {
            batches.iter().try_for_each(|(rows, seed)| {
                let column =
                    |at: usize| vector(rows.iter().map(|row| row[at].clone()).collect(), seed >> (at * 8));
                let vectors = Vec::from_iter((0..WIDTH).map(column));
                let mut kept = Vec::from_iter(0..rows.len());
                for (at, keys) in &self.filters {
                    let rows = std::mem::take(&mut kept);
                    keys.select(vectors[*at].take(&rows).column(), &rows, &mut kept);
                }
                self.given.fetch_add(kept.len(), Relaxed);
                emit(kept.len(), &Vec::from_iter(vectors.iter().map(|vector| vector.take(&kept))), sink)
            })
        })?;
        Ok(if self.batches.is_empty() { StepOutcome::Commit } else { StepOutcome::Busy })
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(4)
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        self.filters.push((column, keys.clone()));
    }
}

/// One of the forms that can hold `values`.
fn vector(values: Vec<Value<'static>>, choice: u64) -> Vector<'static> {
    match (choice % 4, Vector::from_iter(values.clone())) {
        (0, _) => Vector::Values(values.into()),
        (1, Vector::Numbers { mantissas, scale, nulls })
            if scale < 9 && mantissas.iter().all(|mantissa| mantissa.checked_mul(100).is_some()) =>
        {
            Vector::Numbers {
                mantissas: mantissas.iter().map(|it| it * 100).collect(),
                scale: scale + 2,
                nulls,
            }
        }
        (1, Vector::Texts { bytes, spans, nulls }) => {
            let code = |value| values.iter().position(|other| other == value).unwrap() as u16;
            Vector::CodedTexts { bytes, spans, codes: values.iter().map(code).collect(), nulls }
        }
        (_, narrowest) => narrowest,
    }
}

fn value(random: &mut fastrand::Rng, style: u8, spread: i64) -> Value<'static> {
    let n = random.i64(0..spread) - 1;
    match style {
        0 => n.into(),
        1 => (n * 1_000_003).into(),
        _ if random.u8(..8) == 0 => Value::Null,
        2 => n.into(),
        3 => Number::from_scaled(i128::from(n) * 10, random.u32(..3)).into(),
        4 => [i64::MIN + 1 + n, i64::MAX - 1 - n, n][random.usize(..3)].into(),
        5 => n.to_string().repeat(n as usize % 3).into(),
        6 => {
            let long = |text: String| Number::parse(&text).unwrap().into_owned().into();
            let zeros = "0".repeat(25);
            let others = [Value::Bool(n > 0), Value::Json(n.to_string().into()), long(format!("{n}e30"))];
            let padded = [long(format!("{n}.{zeros}")), long(format!("{}.{zeros}", i64::MAX - 1 - n))];
            random.choice(Vec::from_iter(others.into_iter().chain(padded))).unwrap()
        }
        _ => {
            let style = random.u8(..7);
            value(random, style, spread)
        }
    }
}

fn execution(budget: usize, threads: usize) -> Execution {
    Execution::new(&Budget::new(budget)).with_threads(threads)
}

fn check(tests: u64, property: fn(u64)) {
    QuickCheck::new().rng(quickcheck::Gen::from_size_and_seed(100, 7)).tests(tests).quickcheck(property);
}

fn step(operator: &mut dyn Operator, threads: usize, rows: &mut Vec<Row>) -> Result<StepOutcome> {
    let rows = parking_lot::Mutex::new(rows);
    let take = |batch: &WeightedBatch<'_>| {
        assert!(batch.len <= 4096);
        let row = |row| batch.typed().iter().map(|column| column.value(row).into_owned()).collect();
        rows.lock().extend((0..batch.len).map(row));
        Ok(())
    };
    step_with(operator, Arrival::Nothing, std::iter::repeat_n(take, threads))
}

fn run(operator: &mut dyn Operator, threads: usize) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    while step(operator, threads, &mut rows)? == StepOutcome::Busy {}
    rows.sort();
    Ok(rows)
}

/// `None` if a single join must fail.
fn nested_loops(join: &Join, left: &[Row], right: &[Row]) -> Option<Vec<Row>> {
    let is_match = |left: &Row, right: &Row| {
        let agrees = |key: &JoinKey| {
            left[key.left] == right[key.right] && (key.nulls_match || !left[key.left].is_null())
        };
        join.keys.iter().all(agrees)
            && (join.residual == Expr::TRUE || (!left[2].is_null() && left[2] < right[2]))
    };
    let (nulls, mut rows, mut right_matched) =
        (vec![Value::Null; WIDTH], Vec::new(), vec![false; right.len()]);
    let mut give = |left: &Row, right: &Row, mark: bool| {
        let cell = |&at: &usize| left.iter().chain(right).nth(at).cloned().unwrap_or(mark.into());
        rows.push(join.output.iter().map(cell).collect::<Row>());
    };
    for left in left {
        let matches = Vec::from_iter((0..right.len()).filter(|&row| is_match(left, &right[row])));
        matches.iter().for_each(|&row| right_matched[row] = true);
        match (join.kind, matches.len()) {
            (JoinKind::Single, 2..) => return None,
            (JoinKind::Inner | JoinKind::Semi, 0) | (JoinKind::Anti, 1..) => {}
            (JoinKind::Semi | JoinKind::Mark, count) | (_, count @ 0) => give(left, &nulls, count > 0),
            _ => matches.iter().for_each(|&row| give(left, &right[row], true)),
        }
    }
    for (right, matched) in right.iter().zip(right_matched) {
        if join.kind == JoinKind::Full && !matched {
            give(&nulls, right, false);
        }
    }
    rows.sort();
    Some(rows)
}

fn plan(kind: JoinKind, holds_left: bool, keys: usize, has_residual: bool, output: &[usize]) -> Join {
    let keys = (0..keys).map(|key| JoinKey { left: key, right: key, nulls_match: false }).collect();
    let less = Expr::Compare(Expr::Column(2).into(), Op::Lt, Expr::Column(WIDTH + 2).into());
    Join {
        kind,
        keys,
        residual: if has_residual { less } else { Expr::TRUE },
        holds_left,
        output: output.into(),
    }
}

fn visible_columns(kind: JoinKind) -> Vec<usize> {
    match kind {
        JoinKind::Semi | JoinKind::Anti => (0..WIDTH).collect(),
        JoinKind::Mark => (0..WIDTH).chain([2 * WIDTH]).collect(),
        _ => (0..2 * WIDTH).collect(),
    }
}

#[test]
fn a_join_gives_what_nested_loops_do() {
    check(1500, |seed| {
        let random = &mut fastrand::Rng::with_seed(seed);
        let kind = KINDS[random.usize(..7)];
        let mut output = visible_columns(kind);
        random.shuffle(&mut output);
        output.truncate(random.usize(..10));
        let mut join =
            plan(kind, random.bool(), [0, 1, 1, 1, 2, 2][random.usize(..6)], random.bool(), &output);
        for key in &mut join.keys {
            (key.nulls_match, key.right) = (random.bool(), key.right * usize::from(random.u8(..8) > 0));
        }
        let mut styles = [(); 2].map(|()| (random.u8(..8), [1, 4, 60, 1000][random.usize(..4)]));
        // Long rows make a few of them spill.
        let padding = "x".repeat([0, 0, 1500, 9000][random.usize(..4)]);
        let [left, right] = [(); 2].map(|()| {
            styles[0].0 = if random.u8(..5) == 0 { random.u8(..8) } else { styles[0].0 };
            let len = [0, 1, 6, 30, 30, 70][random.usize(..6)];
            let row = |row: i64| {
                let [first, second] = styles.map(|(style, spread)| value(random, style, spread));
                let name = if padding.is_empty() { row.into() } else { format!("{row}{padding}").into() };
                vec![first, second, value(random, 2, 10), name]
            };
            Vec::from_iter((0..len).map(row))
        });
        let execution = execution([0, 0, 1 << 19, 1 << 30][random.usize(..4)], random.usize(1..4));
        let input = |rows: &Vec<Row>| Input::new(rows, random.usize(1..40), random) as Box<dyn Operator>;
        let inputs = [&left, &right].map(input).into();
        let mut operator = HashJoin::new(inputs, WIDTH, join.clone(), Vec::new(), &execution);
        let mut wanted = nested_loops(&join, &left, &right);

        // It may give any of the rows that are of no use, but must make up none.
        let mut useful = None;
        if random.bool() && !output.is_empty() {
            let column = random.usize(..output.len());
            let all = wanted.iter().flatten().map(|row| row[column].clone());
            let keys = Vec::from_iter(all.filter(|key| random.bool() && !key.is_null()));
            let filter =
                KeyFilter::new(Vector::from_iter(keys.clone()).column(), keys.len(), &Budget::new(1 << 30));
            operator.narrow(column, &filter.unwrap().unwrap().into());
            useful = Some((column, std::collections::BTreeSet::from_iter(keys)));
        }
        let mut found = run(&mut operator, execution.threads());
        if let (Some((column, keys)), Ok(found), Some(wanted)) = (useful, &mut found, &mut wanted) {
            assert!(found.iter().all(|row| wanted.binary_search(row).is_ok()), "{join:?}");
            [found, wanted].into_iter().for_each(|rows| rows.retain(|row| keys.contains(&row[column])));
        }
        match found {
            Ok(found) => {
                assert!(Some(found) == wanted && execution.budget.used(Share::Queries) == 0, "{join:?}")
            }
            Err(error) => {
                assert!(wanted.is_none() && error.to_string().contains("more than one row"), "{error}")
            }
        }
    });
}

fn numbered(len: i64, key: impl Fn(i64) -> i64) -> Vec<Row> {
    (0..len).map(|row| vec![key(row).into(), Value::Null, row.into(), row.into()]).collect()
}

fn open(join: Join, [left, right]: [&[Row]; 2], batch_rows: usize, execution: &Execution) -> HashJoin {
    let random = &mut fastrand::Rng::with_seed(1);
    let inputs = [left, right].map(|rows| Input::new(rows, batch_rows, random) as Box<dyn Operator>);
    HashJoin::new(inputs.into(), WIDTH, join, Vec::new(), execution)
}

#[test]
fn a_join_that_explodes_gives_its_rows_over_many_steps() {
    let (left, right) = (numbered(600, |_| 0), numbered(500, |_| 0));
    for (budget, threads) in [(1 << 30, 1), (0, 2)] {
        let join = plan(JoinKind::Inner, false, 0, false, &[3, WIDTH + 3]);
        let mut operator = open(join, [&left, &right], 250, &execution(budget, threads));
        let (mut seen, mut rows, mut outcome) = (vec![0; 600 * 500], Vec::new(), StepOutcome::Busy);
        while outcome == StepOutcome::Busy {
            outcome = step(&mut operator, threads, &mut rows).unwrap();
            assert!(rows.len() < 70_000 * threads);
            let number = |value: &Value<'_>| value.as_number().unwrap().as_i64().unwrap() as usize;
            rows.drain(..).for_each(|row| seen[number(&row[0]) * 500 + number(&row[1])] += 1);
        }
        assert!(seen.iter().all(|&times| times == 1));
    }
}

/// A step tries a bounded number of pairs, so the steps tell how many were tried.
#[test]
fn one_match_is_enough_however_many_rows_share_a_key() {
    let (left, mut right) = (numbered(10_000, |_| 7), numbered(10_000, |_| 7));
    right.iter_mut().for_each(|row| row[2] = 10_000.into());
    for (holds_left, has_residual) in [(false, false), (false, true), (true, false), (true, true)] {
        let join = plan(JoinKind::Semi, holds_left, 1, has_residual, &[3]);
        let (mut operator, mut rows) =
            (open(join, [&left, &right], 2000, &execution(1 << 30, 1)), Vec::new());
        assert!((0..20).any(|_| step(&mut operator, 1, &mut rows).unwrap() == StepOutcome::Commit));
        assert_eq!(rows.len(), 10_000);
    }
}

#[test]
fn a_large_join_is_the_same_in_memory_and_spilled() {
    let (left, right) = (numbered(70_000, |row| row / 2 * 1009), numbered(500, |row| row * 100 * 1009));
    let partner = |row: i64| if row / 2 % 100 == 0 { (row / 200).into() } else { Value::Null };
    let wanted = Vec::from_iter((0..70_000).map(|row| vec![row.into(), partner(row)]));
    for budget in [1 << 30, 1 << 19] {
        let join = plan(JoinKind::Left, true, 1, false, &[3, WIDTH + 3]);
        let mut operator = open(join, [&left, &right], 2000, &execution(budget, 2));
        assert!(run(&mut operator, 2).unwrap() == wanted);
        let (held, spilled) = operator.state_bytes();
        assert!((1..budget / 2).contains(&held) && (spilled > 0) == (budget < 1 << 30));
    }
}

#[test]
fn the_probe_input_is_told_the_keys_through_selects_and_unions() {
    let (execution, random) = (execution(1 << 30, 1), &mut fastrand::Rng::with_seed(1));
    for keys in [0, 3] {
        let probe = Input::new(&numbered(100, |row| row * 2), 10, random);
        let (given, union) = (probe.given.clone(), Box::new(Union::new(vec![probe])));
        let select =
            Select::new(union, Expr::TRUE, vec![Expr::Column(3), Expr::Column(0)], Vec::new(), &execution);
        let mut join = plan(JoinKind::Inner, false, 1, false, &[0]);
        join.keys[0].left = 1;
        let inputs: Vec<Box<dyn Operator>> =
            vec![Box::new(select), Box::new(Values::new(numbered(keys, |row| row * 20)))];
        let rows = run(&mut HashJoin::new(inputs, 2, join, Vec::new(), &execution), 1).unwrap();
        assert_eq!(rows, Vec::from_iter((0..keys).map(|row| vec![Value::from(row * 10)])));
        assert_eq!(given.load(Relaxed), rows.len());
    }
}

#[test]
fn a_second_match_names_the_left_row() {
    let (execution, random) = (execution(1 << 30, 1), &mut fastrand::Rng::with_seed(1));
    for holds_left in [false, true] {
        let inputs =
            [numbered(9, |row| row), numbered(2, |_| 5)].map(|rows| Input::new(&rows, 4, random) as _);
        let origins =
            [("left", 3), ("right", 7)].map(|(label, column)| Origin { label: label.into(), column });
        let join = plan(JoinKind::Single, holds_left, 1, false, &[]);
        let error =
            run(&mut HashJoin::new(inputs.into(), WIDTH, join, origins.into(), &execution), 1).unwrap_err();
        assert_eq!(error.to_string(), "a subquery that is used as a value gave more than one row, at left 5");
    }
}

#[test]
fn a_join_is_cancelled_in_mid_step() {
    let (rows, token, mut batches) = (numbered(300, |_| 0), CancelToken::new(), 0);
    let mut operator =
        open(plan(JoinKind::Inner, false, 0, false, &[]), [&rows; 2], 300, &execution(1 << 30, 1));
    let mut cancel = |_: &WeightedBatch<'_>| {
        token.cancel();
        batches += 1;
        Ok(())
    };
    assert!(
        token
            .run(|| (0..9).try_for_each(|_| operator.step(Arrival::Nothing, &mut [&mut cancel]).map(drop)))
            .is_err()
    );
    assert_eq!(batches, 1);
}

#[test]
fn a_key_filter_keeps_its_values_and_few_others() {
    check(200, |seed| {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (style, spread) = (random.u8(..8), [3, 200, 100_000][random.usize(..3)]);
        let [keys, probes] = [random.usize(..100), 300]
            .map(|len| Vec::from_iter((0..len).map(|_| value(random, style, spread))));
        let held = vector(keys.clone(), random.u64(..));
        let filter = KeyFilter::new(held.column(), keys.len(), &Budget::new(1 << 30)).unwrap().unwrap();
        let sorted = std::collections::BTreeSet::from_iter(keys.iter().filter(|key| !key.is_null()).cloned());
        assert!(filter.listed().unwrap().iter().eq(&sorted));
        assert_eq!(filter.bounds().map(|[least, most]| (least, most)), sorted.first().zip(sorted.last()));

        let probes = [probes, keys].concat();
        let (probed, mut kept) = (vector(probes.clone(), random.u64(..)), Vec::new());
        let column: Column<'_> = probed.column();
        filter.select(column, &Vec::from_iter(0..probes.len()), &mut kept);
        let (wanted, others): (Vec<_>, Vec<_>) = kept.iter().partition(|&&row| sorted.contains(&probes[row]));
        assert_eq!(wanted, Vec::from_iter((0..probes.len()).filter(|&row| sorted.contains(&probes[row]))));
        let others = std::collections::BTreeSet::from_iter(others.into_iter().map(|row: usize| &probes[row]));
        assert!(others.len() < 20 && !others.contains(&Value::Null));
    });
}

#[test]
fn a_select_keeps_the_weights_of_the_rows_that_pass() {
    struct Changes;

    impl Operator for Changes {
        fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
            let columns = [Column::Numbers { mantissas: &[5, 1, 7], scale: 0, nulls: None }];
            sinks[0](&WeightedBatch { weights: &[-1, -1, 1], ..WeightedBatch::of_results(3, &columns) })?;
            Ok(StepOutcome::Commit)
        }
    }

    let condition = Expr::Compare(Expr::Column(0).into(), Op::Gt, Expr::literal(2).into());
    let values = vec![Expr::literal("a"), Expr::Column(0)];
    let (mut select, mut rows) =
        (Select::new(Box::new(Changes), condition, values, Vec::new(), &execution(0, 1)), Vec::new());
    let mut take = |batch: &WeightedBatch<'_>| {
        rows.extend(
            (0..batch.len)
                .map(|row| format!("{} {} {}", batch.value(row, 0), batch.value(row, 1), batch.weights[row])),
        );
        Ok(())
    };
    select.step(Arrival::Nothing, &mut [&mut take]).unwrap();
    assert_eq!(rows, [r#""a" 5 -1"#, r#""a" 7 1"#]);
}
