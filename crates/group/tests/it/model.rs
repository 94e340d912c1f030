//! Random batches, threads, budgets, orders and limits, against a naive model.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use keyfold_group::{
    Aggregator, Cell, CellError, Column, Datum, Function, GroupState, Grouping, Number, RowSerde, Sort,
    SortColumn, Value,
};
use num_bigint::BigInt;
use quickcheck::{Gen, QuickCheck};

use crate::{line, lines};

type Row = Vec<Datum<'static>>;

/// What a column holds.
#[derive(Clone, Copy)]
enum Kind {
    SmallIntegers,
    AnyIntegers,
    Decimals,
    Floats,
    WildFloats,
    Texts,
    /// Texts of 8 to 15 bytes that differ in few bits.
    Codes,
    ShortTexts,
    /// Texts by dictionary.
    CodedTexts,
    Booleans,
    Mixed,
}

const KINDS: [Kind; 11] = {
    use Kind::*;
    [
        SmallIntegers,
        AnyIntegers,
        Decimals,
        Floats,
        WildFloats,
        Texts,
        Codes,
        ShortTexts,
        CodedTexts,
        Booleans,
        Mixed,
    ]
};

/// A column of one batch, in each form that it might be lent in.
#[derive(Default)]
struct Made {
    integers: Vec<i64>,
    scale: u8,
    floats: Vec<f64>,
    booleans: Vec<bool>,
    bytes: Vec<u8>,
    spans: Vec<[u32; 2]>,
    codes: Vec<u16>,
    values: Vec<Value<'static>>,
    nulls: Option<Vec<bool>>,
    data: Vec<Datum<'static>>,
}

impl Made {
    /// `variety` bounds how many different values there are.
    fn new(kind: Kind, rows: usize, variety: u64, random: &mut Rng) -> Self {
        let mut made =
            Self { scale: if let Kind::Decimals = kind { random.u8(..=18) } else { 0 }, ..Self::default() };
        (0..rows).for_each(|_| made.push(kind, &mut Rng::with_seed(random.u64(..variety))));
        made.nulls = random.bool().then(|| (0..rows).map(|_| random.u8(..5) == 0).collect());
        for (datum, _) in made.data.iter_mut().zip(made.nulls.iter().flatten()).filter(|(_, null)| **null) {
            *datum = Datum::NULL;
        }
        made
    }

    fn push(&mut self, kind: Kind, random: &mut Rng) {
        let text = |random: &mut Rng| -> String {
            (0..random.usize(..24) >> random.u32(..3))
                .map(|_| ['\0', '\x01', 'a', 'é'][random.usize(..4)])
                .collect()
        };
        let datum = match kind {
            Kind::SmallIntegers | Kind::AnyIntegers | Kind::Decimals => {
                let shift = if let Kind::SmallIntegers = kind { 55 } else { random.u32(..64) };
                let units = *self.integers.push_mut(random.i64(..) >> shift);
                Value::from(Number::from_scaled(units.into(), self.scale.into())).into()
            }
            Kind::Floats => (*self.floats.push_mut((random.f64() - 0.3) * 1e3)).into(),
            Kind::WildFloats => {
                let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 5e-324]
                    .get(random.usize(..200))
                    .copied();
                (*self.floats.push_mut(special.unwrap_or(f64::from_bits(random.u64(..))))).into()
            }
            Kind::Booleans => Value::from(*self.booleans.push_mut(random.bool())).into(),
            Kind::Texts | Kind::Codes | Kind::ShortTexts => {
                let text = match kind {
                    Kind::Codes => format!("code-{:03}{}", random.u16(..300), "\0".repeat(random.usize(..8))),
                    Kind::ShortTexts => text(random).chars().take(3).collect(),
                    _ => text(random),
                };
                let start = self.bytes.len() as u32;
                self.bytes.extend(text.bytes());
                self.spans.push([start, self.bytes.len() as u32]);
                Value::from(text).into()
            }
            Kind::CodedTexts => {
                if self.spans.is_empty() || (self.spans.len() < 300 && random.bool()) {
                    let start = self.bytes.len() as u32;
                    self.bytes.extend(text(random).bytes());
                    self.spans.push([start, self.bytes.len() as u32]);
                }
                let [start, end] =
                    self.spans[usize::from(*self.codes.push_mut(random.u16(..self.spans.len() as u16)))];
                Value::from(String::from_utf8(self.bytes[start as usize..end as usize].into()).unwrap())
                    .into()
            }
            Kind::Mixed => {
                let long = format!("{}e{}", random.i128(..) >> random.u32(..128), random.i32(-30..30));
                let value = match random.u8(..40) {
                    0 => Value::Null,
                    1 => Value::Bool(random.bool()),
                    2 => text(random).into(),
                    3 => Value::Json(format!("[{}]", random.u8(..3)).into()),
                    4..20 => random.i64(-3..3).into(),
                    _ => Number::parse(&long).unwrap().into_owned().into(),
                };
                self.values.push_mut(value).clone().into()
            }
        };
        self.data.push(datum);
    }

    fn column(&self, kind: Kind) -> Column<'_> {
        let column = match kind {
            Kind::SmallIntegers | Kind::AnyIntegers | Kind::Decimals => {
                Column::decimals(&self.integers, self.scale)
            }
            Kind::Floats | Kind::WildFloats => Column::floats(&self.floats),
            Kind::Booleans => Column::booleans(&self.booleans),
            Kind::Texts | Kind::Codes | Kind::ShortTexts => Column::texts(&self.bytes, &self.spans),
            Kind::CodedTexts => Column::coded_texts(&self.bytes, &self.spans, &self.codes),
            Kind::Mixed => Column::values(&self.values),
        };
        column.with_nulls(self.nulls.as_deref())
    }
}

fn value_of(datum: &Datum<'_>) -> Value<'static> {
    datum.with_value(|value| value.clone().into_owned())
}

/// Every finite float is a whole number of these decimal places.
const PLACES: u32 = 1074;

/// A sum or mean by way of decimal text, which the standard library rounds.
fn naive_sum(values: &[&Datum<'static>], average: bool) -> Cell<'static> {
    let (mut total, mut special, mut any_float) = (BigInt::ZERO, 0.0, false);
    let unit = BigInt::from(10).pow(PLACES);
    for value in values {
        match value {
            Datum::Float(float) if !float.is_finite() => special += float,
            Datum::Float(float) => {
                let (mantissa, exponent, sign) = num_traits::Float::integer_decode(*float);
                total += (&unit * mantissa * sign) << (exponent + 1100) >> 1100;
            }
            Datum::Value(Value::Number(number)) => number.with_digits(|digits| {
                let units = digits.iter().fold(BigInt::ZERO, |units, digit| units * 10 + digit);
                let sign = if digits.is_negative() { -1 } else { 1 };
                total += units * sign * &unit * BigInt::from(10).pow((digits.exponent() + 40) as u32)
                    / BigInt::from(10).pow(40);
            }),
            Datum::Value(_) => return Err(CellError::NotANumber),
        }
        any_float |= matches!(value, Datum::Float(_));
    }
    if special != 0.0 {
        return Ok(special.into());
    }
    let total = total * 10_u64.pow(18) / if average { values.len() } else { 1 };
    let text = format!("{total}e-{}", PLACES + 18);
    Ok(match average || any_float {
        true => text.parse::<f64>().unwrap().into(),
        false => Value::from(Number::parse(&text).unwrap().into_owned()).into(),
    })
}

fn naive_cell(aggregator: &Aggregator, rows: &[Row]) -> Cell<'static> {
    let &Aggregator::Of(function, column) = aggregator else { return Ok((rows.len() as i64).into()) };
    let values: Vec<_> = rows.iter().map(|row| &row[column]).filter(|datum| !datum.is_null()).collect();
    match function {
        Function::Count => Ok((values.len() as i64).into()),
        Function::Distinct => Ok((BTreeSet::from_iter(values.into_iter().map(value_of)).len() as i64).into()),
        _ if values.is_empty() => Ok(Datum::NULL),
        Function::Min => Ok(values.into_iter().min().unwrap().clone()),
        Function::Max => Ok(values.into_iter().max().unwrap().clone()),
        Function::Sum | Function::Avg => naive_sum(&values, function == Function::Avg),
    }
}

fn naive(
    groups: &BTreeMap<Vec<Value<'static>>, Vec<Row>>,
    aggregators: &[Aggregator],
    order: &[Sort],
) -> Vec<String> {
    let cells = |rows| Vec::from_iter(aggregators.iter().map(|aggregator| naive_cell(aggregator, rows)));
    let mut results: Vec<_> = groups.iter().map(|(key, rows)| (key, cells(rows))).collect();
    for sort in order.iter().rev() {
        results.sort_by(|left, right| {
            let (left, right) = if sort.descending { (right, left) } else { (left, right) };
            match sort.column {
                SortColumn::Key(column) => left.0[column].cmp(&right.0[column]),
                SortColumn::Cell(index) => left.1[index].cmp(&right.1[index]),
            }
        });
    }
    results.into_iter().map(|(key, cells)| line(key, cells)).collect()
}

fn any_aggregators(random: &mut Rng, columns: usize) -> Vec<Aggregator> {
    let any = |_| match Function::ALL.get(random.usize(..7)) {
        Some(&function) => Aggregator::Of(function, random.usize(..columns)),
        None => Aggregator::Rows,
    };
    (0..3).map(any).collect()
}

fn any_kind(random: &mut Rng) -> Kind {
    KINDS[random.usize(..KINDS.len())]
}

fn groupers_agree(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let key_columns = [0, 1, 1, 1, 2, 3, 4][random.usize(..7)];
    let mut kinds: Vec<Kind> = (0..key_columns + 2).map(|_| any_kind(random)).collect();
    let aggregators = any_aggregators(random, kinds.len());
    let order = Vec::from_iter((0..random.usize(..3)).map(|_| {
        let column = random.usize(..key_columns + aggregators.len());
        let column = column.checked_sub(key_columns).map_or(SortColumn::Key(column), SortColumn::Cell);
        Sort { column, descending: random.bool() }
    }));
    let limit = (random.u8(..3) == 0).then(|| random.usize(..40));
    let unordered = order.is_empty() && random.bool();
    let mut grouping = Grouping::new(aggregators.clone()).memory([0, 400_000, 1 << 30][random.usize(..3)]);
    grouping = if unordered { grouping.unordered() } else { grouping.order_by(order.clone()) };
    grouping = limit.into_iter().fold(grouping, Grouping::limit);

    let dictionary = [1500, usize::MAX][random.usize(..2)];
    let mut groupers =
        grouping.groupers((0..random.usize(1..4)).map(|_| RowSerde::new(key_columns, dictionary))).unwrap();
    let mut model = BTreeMap::from_iter((key_columns == 0).then(|| (Vec::new(), Vec::new())));
    let variety = [3, 40, 2000][random.usize(..3)];
    for _ in 0..random.usize(..6) {
        if random.u8(..3) == 0 {
            let changed = random.usize(..kinds.len());
            kinds[changed] = any_kind(random);
        }
        let rows = random.usize(..1300) >> random.u32(..6);
        let made: Vec<Made> = kinds.iter().map(|&kind| Made::new(kind, rows, variety, random)).collect();
        let (chosen, by_rows) = (random.usize(..groupers.len()), random.u8(..4) == 0);
        for row in 0..rows {
            let row: Row = made.iter().map(|made| made.data[row].clone()).collect();
            let key = row[..key_columns].iter().map(value_of).collect();
            if by_rows {
                groupers[chosen].add(&key, &row).unwrap();
            }
            model.entry(key).or_default().push(row);
        }
        if !by_rows {
            let columns: Vec<_> = made.iter().zip(&kinds).map(|(made, &kind)| made.column(kind)).collect();
            groupers[chosen].add_columns(rows, &columns[..key_columns], &columns).unwrap();
        }
    }
    let parts = grouping.finish(groupers).unwrap().into_parts();
    let (mut found, mut expected) =
        (Vec::from_iter(parts.into_iter().flat_map(lines)), naive(&model, &aggregators, &order));
    expected.truncate(limit.unwrap_or(usize::MAX));
    if unordered && limit.is_none() {
        found.sort();
        expected.sort();
    }
    assert_eq!(found.len(), expected.len(), "seed {seed}");
    found
        .iter()
        .zip(&expected)
        .for_each(|(found, expected)| assert_eq!(found, expected, "seed {seed}: {grouping:?}"));
}

fn retraction_agrees(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let aggregators = any_aggregators(random, 1);
    let mut rows = Vec::new();
    let mut state = GroupState::new(&aggregators);
    for _ in 0..4 {
        for datum in Made::new(any_kind(random), random.usize(..12), 30, random).data {
            state.add(&aggregators, rows.push_mut(vec![datum]));
        }
        for _ in 0..random.usize(..=rows.len()) {
            state.retract(&aggregators, &rows.swap_remove(random.usize(..rows.len())));
        }
        let expected = aggregators.iter().map(|aggregator| naive_cell(aggregator, &rows));
        assert_eq!(line(&[], state.cells()), line(&[], expected), "seed {seed}");
        assert_eq!(state.is_empty(), rows.is_empty());
    }
}

/// A seed, which there is no point in shrinking.
#[derive(Clone, Debug)]
struct Seed(u64);

impl quickcheck::Arbitrary for Seed {
    fn arbitrary(source: &mut Gen) -> Self {
        Self(u64::arbitrary(source))
    }
}

/// `QUICKCHECK_TESTS` asks for more than the usual 100.
fn check(property: fn(Seed)) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 7)).quickcheck(property);
}

#[test]
fn groupers_agree_with_the_model() {
    check(|Seed(seed)| groupers_agree(seed));
}

#[test]
fn retraction_agrees_with_the_model() {
    check(|Seed(seed)| retraction_agrees(seed));
}
