//! Random expressions of every kind, on every form of column, checked against a naive model.

use std::mem::discriminant;
use std::ops::RangeBounds;

use fastrand::Rng;
use keyfold_rows::sql::{self, Span, Typed};
use keyfold_rows::{Column, Expr, Filter, Op, RowBatch, Type, Value, Vector, whole_value};
use keyfold_wire::Reader;
use quickcheck::{Gen, QuickCheck};

const OPS: [Op; 6] = [Op::Eq, Op::Ne, Op::Lt, Op::Le, Op::Gt, Op::Ge];
const NAMES: [&str; 3] = ["x", "y", "z"];
const TEXTS: &[&str] = &[
    r#""""#,
    r#""1""#,
    r#""a""#,
    r#""a\u0000""#,
    r#""ab""#,
    r#""b""#,
    r#""é""#,
    r#""sixteen bytes ok""#,
    r#""sixteen bytes ok\u0000""#,
    r#""sixteen bytes ok, and more""#,
    r#""sixteen bytes ok, and most""#,
];
/// A column draws on one of these, and some have nulls too.
const VALUES: [&[&str]; 6] = [
    &["0", "1", "2", "-3", "5", "8", "13", "21", "34", "55"],
    &["0", "1.0", "1.25", "-2.5", "0.000000000000000001"],
    &["9223372036854775807", "-9223372036854775807", "0", "1"],
    TEXTS,
    &["true", "false"],
    &["1", r#""a""#, "true", "[1]", "1e40", "0", "null"],
];

fn value(random: &mut Rng, choices: &[&'static str]) -> Value<'static> {
    whole_value(random.choice(choices).unwrap().as_bytes())
}

fn call(name: &str, arguments: [Expr; 2], ty: Type) -> Expr {
    let columns = [0, 1].map(|place| Typed { expr: Expr::Column(place), ty });
    let mut call = sql::call(name, columns.into(), Span::empty()).unwrap().expr;
    call.visit_leaves(&mut |leaf| {
        if let Expr::Column(place) = leaf {
            *leaf = arguments[*place].clone();
        }
    });
    call
}

struct Case {
    random: Rng,
    /// What most columns and constants hold, so that most comparisons have an answer.
    usual: &'static [&'static str],
}

impl Case {
    fn choices(&mut self) -> &'static [&'static str] {
        if self.random.u8(..3) > 0 { self.usual } else { self.random.choice(VALUES).unwrap() }
    }

    fn constant(&mut self) -> Value<'static> {
        let choices = self.choices();
        value(&mut self.random, choices)
    }

    fn scalar(&mut self, depth: u8) -> Expr {
        match (self.random.u8(..12), depth.checked_sub(1)) {
            (0..2, Some(depth)) => call("div", [self.scalar(depth), self.scalar(depth)], Type::Number),
            (2..4, Some(depth)) => {
                let (len, mut operands) = (self.random.usize(..6), Vec::new());
                for at in 0..len {
                    operands.push(if at % 2 == 0 && at + 1 < len {
                        self.test(depth)
                    } else {
                        self.scalar(depth)
                    });
                }
                Expr::Case(operands)
            }
            (4, Some(depth)) => {
                Expr::Coalesce((0..self.random.u8(..4)).map(|_| self.scalar(depth)).collect())
            }
            (5, Some(depth)) => self.test(depth),
            (6, _) if self.random.bool() => Expr::Key,
            (6..9, _) => Expr::literal(self.constant()),
            _ => Expr::field(self.random.choice(NAMES).unwrap()),
        }
    }

    fn test(&mut self, depth: u8) -> Expr {
        let below = depth.saturating_sub(1);
        match self.random.u8(if depth == 0 { 5 } else { 0 }..14) {
            0..2 => Expr::And((0..self.random.u8(..4)).map(|_| self.test(below)).collect()),
            2..4 => Expr::Or((0..self.random.u8(..4)).map(|_| self.test(below)).collect()),
            4 => Expr::Not(self.test(below).into()),
            5 => Expr::IsNull(self.scalar(depth).into()),
            6 => Expr::Same(self.scalar(depth).into(), self.scalar(depth).into()),
            7 | 8 => {
                let (len, choices) = (self.random.choice([0, 1, 2, 3, 30]).unwrap(), self.choices());
                let mut listed = Vec::from_iter((0..len).map(|_| value(&mut self.random, choices)));
                listed.extend((self.random.u8(..4) == 0).then(|| self.constant()));
                Expr::In(self.scalar(depth).into(), listed.into_iter().collect())
            }
            9 if self.random.bool() => self.scalar(depth),
            9 => {
                let (name, pattern) = (["like", "starts_with"], ["a%", "a", "_%", "s%e", "\\a%", ""]);
                let pattern = Expr::literal(self.random.choice(pattern).unwrap());
                call(self.random.choice(name).unwrap(), [Expr::Key, pattern], Type::Text)
            }
            _ => Expr::Compare(
                self.scalar(depth).into(),
                self.random.choice(OPS).unwrap(),
                self.scalar(depth).into(),
            ),
        }
    }

    fn column(&mut self, len: usize) -> Vector<'static> {
        let choices = [self.choices(), &["null"][..self.random.usize(..2)]].concat();
        let column = Vector::from_iter((0..len).map(|_| value(&mut self.random, &choices)));
        let Vector::Texts { mut bytes, spans, nulls } = column else { return column };
        if self.random.bool() {
            // Nothing follows the last text.
            let len = spans.iter().map(|span| span[1]).max().unwrap_or(0);
            bytes.to_mut().truncate(len as usize);
        }
        if self.random.bool() {
            return Vector::Texts { bytes, spans, nulls };
        }
        let known = self.random.usize(1..=len);
        let codes = (0..len).map(|_| self.random.u16(..known as u16)).collect();
        Vector::CodedTexts { bytes, spans: spans[..known].to_vec().into(), codes, nulls }
    }
}

struct Batch {
    keys: Vec<Value<'static>>,
    columns: [Vector<'static>; 3],
}

impl RowBatch for Batch {
    fn field(&self, name: &str) -> Option<Column<'_>> {
        Some(self.columns[NAMES.iter().position(|known| *known == name)?].column())
    }

    fn key(&self, row: usize) -> &[u8] {
        self.keys[row].as_str().unwrap().as_bytes()
    }
}

/// The model. `None` stands for a failure.
impl Batch {
    fn json(&self, row: usize) -> String {
        let [x, y, z] = self.columns.each_ref().map(|column| column.value(row));
        format!(r#"{{"x":{x},"y":{y},"z":{z}}}"#)
    }

    fn value_of(&self, expr: &Expr, row: usize) -> Option<Value<'static>> {
        let of = |operand: &Expr| self.value_of(operand, row);
        let compare = |left: &Value<'_>, op: Op, right: &Value<'_>| {
            let answers =
                [left == right, left != right, left < right, left <= right, left > right, left >= right];
            let is_known = !left.is_null() && discriminant(left) == discriminant(right);
            if is_known { answers[op as usize].into() } else { Value::Null }
        };
        let join = |values: Vec<Option<Value<'static>>>, decisive: bool| match () {
            () if values.contains(&Some(decisive.into())) => Some(decisive.into()),
            () if values.contains(&None) => None,
            () if values.iter().all(|value| *value == Some((!decisive).into())) => Some((!decisive).into()),
            () => Some(Value::Null),
        };
        Some(match expr {
            Expr::Key => self.keys[row].clone(),
            Expr::Field(field) => self.field(field.name())?.value(row).into_owned(),
            Expr::Literal(_) => expr.as_literal()?.clone(),
            Expr::Compare(left, op, right) => compare(&of(left)?, *op, &of(right)?),
            Expr::Same(left, right) => (of(left)? == of(right)?).into(),
            Expr::IsNull(operand) => of(operand)?.is_null().into(),
            Expr::Not(operand) => compare(&of(operand)?, Op::Eq, &false.into()),
            Expr::And(operands) => join(operands.iter().map(of).collect(), false)?,
            Expr::Or(operands) => join(operands.iter().map(of).collect(), true)?,
            Expr::In(subject, set) => {
                let found = of(subject)?;
                join(set.values().iter().map(|member| Some(compare(&found, Op::Eq, member))).collect(), true)?
            }
            Expr::Call(function, arguments) => {
                let arguments: Option<Vec<_>> =
                    arguments.iter().map(|it| of(it).map(Vector::Constant)).collect();
                function.call(&arguments?, 1).ok()?.value(0).into_owned()
            }
            Expr::Case(operands) => match &operands[..] {
                [] => Value::Null,
                [otherwise] => of(otherwise)?,
                [condition, then, ..] if self.is(condition, true, row)? => of(then)?,
                [_, _, rest @ ..] => of(&Expr::Case(rest.into()))?,
            },
            Expr::Coalesce(operands) => operands
                .iter()
                .map(of)
                .find(|value| *value != Some(Value::Null))
                .unwrap_or(Some(Value::Null))?,
            _ => unreachable!("no case has {expr}"),
        })
    }

    fn is(&self, expr: &Expr, wanted: bool, row: usize) -> Option<bool> {
        let (operands, settling) = match expr {
            Expr::Not(operand) => return self.is(operand, !wanted, row),
            Expr::And(operands) => (operands, !wanted),
            Expr::Or(operands) => (operands, wanted),
            _ => return Some(self.value_of(expr, row)? == wanted.into()),
        };
        let answers = Vec::from_iter(operands.iter().map(|operand| self.is(operand, wanted, row)));
        if answers.contains(&Some(settling)) {
            Some(settling)
        } else {
            (!answers.contains(&None)).then_some(!settling)
        }
    }
}

fn check(property: fn(u64)) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(3000).quickcheck(property);
}

fn case(seed: u64, make: fn(&mut Case, u8) -> Expr) -> (Expr, Batch) {
    let mut random = Rng::with_seed(seed);
    let (depth, len) = (random.u8(..4), random.usize(1..20));
    let mut case = Case { usual: random.choice(VALUES).unwrap(), random };
    let keys = (0..len).map(|_| value(&mut case.random, TEXTS)).collect();
    (make(&mut case, depth), Batch { keys, columns: [(); 3].map(|()| case.column(len)) })
}

#[test]
fn a_batch_has_the_values_of_its_rows_or_fails_at_the_first_that_has_none() {
    check(|seed| {
        let (expr, batch) = case(seed, Case::scalar);
        let len = batch.keys.len();
        let expected: Result<Vec<_>, _> = (0..len).map(|row| batch.value_of(&expr, row).ok_or(row)).collect();
        let found = expr.compute_fields(&batch, len).map_err(|error| error.row).map(|values| {
            let values = values.flatten(len);
            Vec::from_iter((0..len).map(|row| values.column().value(row).into_owned()))
        });
        assert_eq!(found, expected, "{expr}");
    });
}

#[test]
fn a_condition_keeps_and_fails_the_same_rows_in_a_batch_and_one_by_one() {
    check(|seed| {
        let (expr, batch) = case(seed, Case::test);
        let offered = (0..batch.keys.len()).filter(|&row| seed % 3 == 0 || row % 4 != 1);
        let mut rows = offered.clone().collect();
        let failed = expr.try_select(&batch, &mut rows).err().map(|error| error.row);
        let answer = |row: usize| batch.is(&expr, true, row);
        assert_eq!(rows, Vec::from_iter(offered.clone().filter(|&row| answer(row) == Some(true))), "{expr}");
        assert_eq!(failed, offered.clone().find(|&row| answer(row).is_none()), "{expr}");
        let filter = Filter::from_expr(expr.clone());
        for row in offered {
            assert_eq!(
                filter.try_matches(batch.key(row), batch.json(row).as_bytes()).ok(),
                answer(row),
                "{expr}"
            );
        }
    });
}

#[test]
fn narrowing_loses_no_row_that_passes_or_fails() {
    check(|seed| {
        let (expr, batch) = case(seed, Case::test);
        let filter = Filter::from_expr(expr);
        let (expr, len) = (filter.expr(), batch.keys.len());
        let bounds = |name: &str| {
            let column = batch.field(name)?;
            let values = (0..len).map(|row| column.value(row)).filter(|value| !value.is_null());
            let [least, most] = [values.clone().min()?, values.max()?];
            (discriminant(&least) == discriminant(&most)).then_some([least, most])
        };
        for row in 0..len {
            let (key, json, is_kept) =
                (batch.key(row), batch.json(row), batch.is(expr, true, row) != Some(false));
            let mut sortable = Vec::new();
            batch.columns[0].value(row).encode(&mut sortable);
            if let Some(ranges) = expr.value_ranges("x") {
                let is_within = ranges.iter().any(|range| (&range.start..&range.end).contains(&&sortable));
                assert!(is_within == is_kept || (is_within && !expr.is_ranges_of(&["x".into()])), "{expr}");
            }
            if is_kept {
                assert!(filter.key_bounds().contains(&key.to_vec()) && filter.matches_key(key), "{expr}");
                assert!(filter.infallible_part().matches(key, json.as_bytes()), "{expr}");
                assert!(expr.may_hold_within(&bounds), "{expr}");
            }
            if filter.matches(key, json.as_bytes()) {
                let mut terms = expr.index_terms();
                terms.retain(|term| {
                    term.range().is_none_or(|range| crate::expr::covers(range, json.as_bytes()))
                });
                assert!(terms.iter().any(|term| term.predicate().matches(key, None)), "{expr}");
            }
        }
    });
}

#[test]
fn a_filter_of_any_expression_decodes_to_itself() {
    check(|seed| {
        let short = Filter::all().field("x = 1.50").unwrap().prefix("a").unwrap();
        let filter = Filter::from_expr(case(seed, Case::test).0);
        let filter = if seed % 2 == 0 { filter.and(short) } else { filter.or(short).unwrap() };
        let mut bytes = Vec::new();
        filter.encode(&mut bytes);
        assert_eq!(Filter::decode(&mut Reader::new(&bytes)), Ok(filter));
        assert!(Filter::decode(&mut Reader::new(&bytes[..seed as usize % bytes.len()])).is_err());
    });
}

#[test]
fn a_guard_protects_a_division_in_either_order() {
    let (a, b) = ([6, 6, 1, 6], [0, 2, 1, 0]);
    let columns = [&a, &b].map(|mantissas| Column::Numbers { mantissas, scale: 0, nulls: None });
    let guard = Expr::Compare(Expr::Column(1).into(), Op::Ne, Expr::literal(0).into());
    let quotient = call("/", [0, 1].map(Expr::Column), Type::Number);
    let test = Expr::Compare(quotient.into(), Op::Gt, Expr::literal(1).into());
    for operands in [[guard.clone(), test.clone()], [test.clone(), guard]] {
        let mut rows = vec![0, 1, 2, 3];
        assert_eq!((Expr::And(operands.into()).filter(&columns, &mut rows), rows), (Ok(()), vec![1]));
    }
    assert_eq!(test.filter(&columns, &mut vec![1, 3]).unwrap_err().row, 3);
    assert_eq!(test.compute(&columns, 4).unwrap_err().row, 0);
}

#[test]
fn only_the_short_form_lets_a_number_equal_text() {
    let strict = Expr::Compare(Expr::field("zip").into(), Op::Eq, Expr::literal(10001).into());
    assert!(!Filter::from_expr(strict).matches(b"", br#"{"zip":"10001"}"#));
    assert!(Filter::all().field("zip = 10001").unwrap().matches(b"", br#"{"zip":"10001"}"#));
}
