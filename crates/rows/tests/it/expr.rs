//! Random conditions, checked against a naive model.

use std::cmp::Ordering;
use std::mem::discriminant;
use std::ops::RangeBounds;

use keyfold_rows::{
    Batcher, Column, Comparison, Expr, FieldRange, Fields, Filter, Op, RowBatch, Side, Value, field,
};
use keyfold_wire::{Number, Predicate, Reader};
use quickcheck::{Gen, QuickCheck};

const KEYS: [&str; 6] = ["", "a", "a\0", "a1", "b", "b1"];
const NAMES: [&str; 3] = ["x", "y", "o.z"];
const OPS: [(&str, Op); 6] =
    [("=", Op::Eq), ("!=", Op::Ne), ("<", Op::Lt), ("<=", Op::Le), (">", Op::Gt), (">=", Op::Ge)];
/// A batch draws on one of these, so that every form of column comes up.
const VALUES: [&[&str]; 4] = [
    &["1", "2", "-3", "null"],
    &["1.0", "1.25", "2"],
    &[r#""1""#, r#""2""#, r#""a""#, r#""""#, "null"],
    &["1", r#""1.0""#, "true", "false", "[1]", "1e40", "9000000000000000000", "null"],
];

#[derive(Debug)]
enum Model {
    Predicate(Predicate),
    Compare(&'static str, (&'static str, Op), &'static str),
    And(Box<[Model; 2]>),
    Or(Box<[Model; 2]>),
    Not(Box<Model>),
}

impl Model {
    fn random(random: &mut fastrand::Rng, depth: u8) -> Self {
        let mut pair =
            || Box::new([(); 2].map(|()| Self::random(&mut random.fork(), depth.saturating_sub(1))));
        let operands = (depth > 0).then(&mut pair);
        let key = random.choice(KEYS).unwrap();
        match (random.u8(..12), operands) {
            (0..3, Some(operands)) => Self::And(operands),
            (3..6, Some(operands)) => Self::Or(operands),
            (6..8, Some(operands)) => Self::Not(Box::new(operands.into_iter().next().unwrap())),
            _ => match random.u8(..10) {
                0 => Self::Predicate(Predicate::key_equals(key).unwrap()),
                1 | 2 => Self::Predicate(Predicate::key_starts_with(key).unwrap()),
                3 => Self::Predicate(Predicate::value_contains(key).unwrap()),
                4 if random.bool() => Self::Predicate(Predicate::value_equals("{}").unwrap()),
                4 => Self::Predicate(Predicate::All),
                _ => {
                    let value = random.choice(VALUES.concat()).unwrap();
                    let op = OPS[random.usize(..if value == "null" { 2 } else { OPS.len() })];
                    Self::Compare(random.choice(NAMES).unwrap(), op, value)
                }
            },
        }
    }

    fn filter(&self) -> Filter {
        match self {
            Self::Predicate(predicate) => predicate.clone().into(),
            Self::Compare(name, (op, _), value) => format!("{name} {op} {value}").parse().unwrap(),
            Self::And(operands) => operands[0].filter().and(operands[1].filter()),
            Self::Or(operands) => operands[0].filter().or(operands[1].filter()).unwrap(),
            Self::Not(operand) => operand.filter().not().unwrap(),
        }
    }

    /// 0 is false, 1 null and 2 true, so that AND is the least and OR the greatest.
    fn truth(&self, key: &[u8], row: &[u8]) -> u8 {
        let known = |holds| 2 * u8::from(holds);
        match self {
            Self::Predicate(predicate) => known(predicate.matches(key, Some(row))),
            Self::Compare(name, (op, _), "null") => known(field(row, name).is_null() == (*op == "=")),
            Self::Compare(name, (op, _), text) => {
                let object = format!(r#"{{"v":{text}}}"#);
                let order = match (field(row, name), field(object.as_bytes(), "v")) {
                    (Value::Text(found), Value::Number(_)) if matches!(*op, "=" | "!=") => (*found).cmp(text),
                    (found, value) if discriminant(&found) == discriminant(&value) => found.cmp(&value),
                    _ => return 1,
                };
                known(match order {
                    Ordering::Less => ["<", "<=", "!="].contains(op),
                    Ordering::Equal => ["=", "<=", ">="].contains(op),
                    Ordering::Greater => [">", ">=", "!="].contains(op),
                })
            }
            Self::And(operands) => operands[0].truth(key, row).min(operands[1].truth(key, row)),
            Self::Or(operands) => operands[0].truth(key, row).max(operands[1].truth(key, row)),
            Self::Not(operand) => 2 - operand.truth(key, row),
        }
    }
}

struct Batch {
    rows: Vec<(&'static [u8], Vec<u8>)>,
    columns: Batcher,
}

impl Batch {
    fn new(rows: Vec<(&'static [u8], Vec<u8>)>) -> Self {
        let mut columns = Batcher::new(&Fields::new(NAMES));
        rows.iter().for_each(|(_, row)| columns.push(row));
        columns.finish();
        Self { rows, columns }
    }

    fn random(random: &mut fastrand::Rng) -> Self {
        let kinds = NAMES.map(|_| random.choice(VALUES).unwrap());
        let row = |_| {
            let [x, y, z] = kinds.map(|values| random.choice(values).unwrap());
            let row = match random.u8(..30) {
                0 => "{}".into(),
                1 => "a1".into(),
                _ => format!(r#"{{"x":{x},"y":{y},"o":{{"z":{z}}}}}"#),
            };
            (random.choice(KEYS).unwrap().as_bytes(), row.into_bytes())
        };
        Self::new((0..16).map(row).collect())
    }
}

impl RowBatch for Batch {
    fn field(&self, name: &str) -> Option<Column<'_>> {
        self.columns.field(name)
    }

    fn key(&self, row: usize) -> &[u8] {
        self.rows[row].0
    }

    fn value<'a>(&'a self, row: usize, _: &'a mut Vec<u8>) -> &'a [u8] {
        &self.rows[row].1
    }
}

fn check(property: fn(u64)) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(2000).quickcheck(property);
}

fn case(seed: u64) -> (Model, Filter, Batch) {
    let mut random = fastrand::Rng::with_seed(seed);
    let model = Model::random(&mut random, (seed % 4) as u8);
    let filter = model.filter();
    (model, filter, Batch::random(&mut random))
}

#[test]
fn a_row_a_selection_and_a_column_all_agree_with_three_valued_logic() {
    check(|seed| {
        let (model, filter, batch) = case(seed);
        let truths: Vec<_> = batch.rows.iter().map(|(key, row)| model.truth(key, row)).collect();
        let column = filter.expr().compute_fields(&batch, truths.len()).unwrap();
        let (on_rows, on_fields) = filter.split_off_fields();
        for (index, ((key, row), &truth)) in batch.rows.iter().zip(&truths).enumerate() {
            assert_eq!(filter.matches(key, row), truth == 2, "{model:?}");
            assert_eq!(on_rows.matches(key, row) && on_fields.matches(b"", row), truth == 2, "{model:?}");
            assert_eq!(column.value(index), [false.into(), Value::Null, true.into()][usize::from(truth)]);
        }
        let offered = (0..truths.len()).filter(|row| row % 5 != 1);
        let mut selected = offered.clone().collect();
        filter.expr().select(&batch, &mut selected);
        assert_eq!(selected, Vec::from_iter(offered.filter(|&row| truths[row] == 2)), "{model:?}");
    });
}

pub(crate) fn covers(range: FieldRange<'_>, row: &[u8]) -> bool {
    let found = field(row, range.field);
    let spelled = found.as_str().and_then(Number::parse).map(Value::Number);
    let is_alike = discriminant(&found) == discriminant(range.value);
    match range.side {
        Side::At => found == *range.value || spelled.as_ref() == Some(range.value),
        Side::AtOrAbove => is_alike && found >= *range.value,
        Side::AtOrBelow => is_alike && found <= *range.value,
    }
}

#[test]
fn key_bounds_and_index_terms_lose_no_matching_row() {
    check(|seed| {
        let (model, filter, batch) = case(seed);
        let (terms, on_keys) = (filter.expr().index_terms(), filter.on_keys());
        for (key, row) in &batch.rows {
            assert_eq!(filter.matches_key(key), on_keys.matches(key, b""), "{model:?}");
            if model.truth(key, row) == 2 {
                assert!(filter.key_bounds().contains(&key.to_vec()) && filter.matches_key(key), "{model:?}");
                let mut found = terms.iter().filter(|term| term.predicate().matches(key, Some(row)));
                assert!(found.any(|term| term.range().is_none_or(|range| covers(range, row))), "{model:?}");
            }
        }
    });
}

#[test]
fn any_filter_decodes_to_itself() {
    check(|seed| {
        let (_, filter, _) = case(seed);
        for encode in [Filter::encode, Filter::encode_as_written] {
            let mut bytes = Vec::new();
            encode(&filter, &mut bytes);
            let mut reader = Reader::new(&bytes);
            assert_eq!(Filter::decode(&mut reader).as_ref(), Ok(&filter));
            assert!(reader.is_empty());
        }
    });
}

#[test]
fn only_an_equality_or_a_bound_becomes_a_range() {
    let side = |(_, op)| {
        let filter = Filter::from(Comparison::new("x", op, 1).unwrap());
        filter.expr().index_terms()[0].range().map(|range| range.side)
    };
    let (below, above) = (Some(Side::AtOrBelow), Some(Side::AtOrAbove));
    assert_eq!(OPS.map(side), [Some(Side::At), None, below, below, above, above]);
}

#[test]
fn keys_values_and_fields_can_be_compared_with_each_other() {
    let rows = [(&b"a"[..], r#"{"x":"a","y":"a"}"#), (b"b", r#"{"x":"a","y":1}"#), (b"\xff", "b")];
    let batch = Batch::new(rows.map(|(key, row)| (key, row.into())).into());
    let answers = |left: Expr, op, right: Expr| {
        let column = Expr::Compare(left.into(), op, right.into()).compute_fields(&batch, 3).unwrap();
        [0, 1, 2].map(|row| column.value(row).to_string()).join(" ")
    };
    assert_eq!(answers(Expr::Key, Op::Eq, Expr::field("x")), "true false null");
    assert_eq!(answers(Expr::field("x"), Op::Le, Expr::field("y")), "true null null");
    assert_eq!(answers(Expr::Value, Op::Gt, Expr::literal("a")), "null null true");
    assert_eq!(answers(Expr::field("none"), Op::Eq, Expr::field("none")), "null null null");
}
