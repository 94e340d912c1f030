//! Checks every overload's batch paths against its row kernel, and arithmetic against fractions of big integers.

use std::collections::HashSet;

use fastrand::Rng;
use keyfold_wire::{Number, Value};
use num_bigint::BigInt;
use num_traits::{Signed, Zero};

use crate::{Function, Type, Vector, parse_number};

const NUMBERS: &str = "0 1 -1 2 3 7 -2.5 2.5 0.05 12.345 40 2024 32767.5 -32768 2147483647 4611686018427387904 \
    -4611686018427387904 9223372036854775807 -9223372036854775808 0.000000000000000001 1e30 -1e-30 1e999999";
const TEXTS: &str = "|a|Ab c|ßé©|%a%|_%é|a\\|(a)|[|g|year|hour|epoch|week|Asia/Tokyo|YYYY-MM-DD|Mon HH12 AM MS|12|-1.5|true|\
    1 day|-3 mons 04:05|P1Y2M|{\"a\": [1, \"\\u00e9\"]}|2024-02-29|2024-02-29 23:00-05|2023-02-29";
const DATES: &str = "0001-01-01 1969-12-31 2023-01-31 2024-02-29 2024-12-30 9999-12-31";

fn call(name: &str, types: &[Type], values: &[Value<'static>]) -> Option<Value<'static>> {
    let arguments = Vec::from_iter(values.iter().cloned().map(Vector::Constant));
    Some(Function::resolve(name, types).unwrap().call(&arguments, 1).ok()?.value(0).into_owned())
}

/// Mostly a value of `ty`. Numbers are among the first `spread`.
fn draw(random: &mut Rng, ty: Type, spread: usize) -> Value<'static> {
    let mut pick = |items: &'static str, separator, most| {
        random.choice(Vec::from_iter(items.split(separator).take(most))).unwrap()
    };
    match ty {
        Type::Number => parse_number(pick(NUMBERS, ' ', spread)).unwrap().into(),
        Type::Date => pick(DATES, ' ', 99).into(),
        Type::Timestamp | Type::TimestampTz => {
            let time = pick("T00:00:00 T13:05:09.5 T23:59:59.999999999", ' ', 99);
            [pick(DATES, ' ', 99), time, if ty == Type::Timestamp { "" } else { "+00:00" }].concat().into()
        }
        Type::Interval => {
            let text = pick("1 day|-1 month|15 min|P-2Y3DT0.5S|2147483647 months|2562047788 hours", '|', 99);
            call("cast_interval", &[Type::Any], &[text.into()]).unwrap()
        }
        Type::Json => Value::Json(pick(r#"{"a":{"g":1},"year":"x"} [1,null,[]] "\ud800" {"#, ' ', 99).into()),
        Type::Boolean => random.bool().into(),
        _ => pick(TEXTS, '|', 99).into(),
    }
}

/// A vector in any form, for a parameter of `ty`.
fn vector(random: &mut Rng, mut ty: Type, len: usize) -> Vector<'static> {
    use Type::*;
    if ty == Any || random.u8(..20) == 0 {
        ty = random.choice([Boolean, Number, Text, Date, Timestamp, TimestampTz, Interval, Json]).unwrap();
    }
    let (has_nulls, spread) = (random.bool(), random.choice([6, 12, 20, 99]).unwrap());
    let mut values = Vec::from_iter((0..len).map(|_| draw(random, ty, spread)));
    values.iter_mut().filter(|_| has_nulls && random.u8(..4) == 0).for_each(|value| *value = Value::Null);
    match (random.u8(..6), Vector::from_iter(values.clone())) {
        (0 | 1, _) => Vector::Constant(values.swap_remove(0)),
        (2, _) => Vector::Values(values.into()),
        (3, Vector::Texts { bytes, spans, nulls }) => {
            // The last entry is in no row.
            let count = random.usize(2..=len);
            let codes = (0..len).map(|_| random.u16(..count as u16 - 1)).collect();
            Vector::CodedTexts { bytes, spans: spans[..count].to_vec().into(), codes, nulls }
        }
        (_, typed) => typed,
    }
}

#[test]
fn every_form_of_batch_gives_what_its_rows_give() {
    const LEN: usize = 5;
    let mut random = Rng::with_seed(1);
    for function in Function::all() {
        for _ in 0..150 {
            let count = function.0.parameters.len() + usize::from(function.0.is_variadic && random.bool());
            let arguments =
                Vec::from_iter((0..count).map(|at| vector(&mut random, function.parameter(at), LEN)));
            let is_huge = |at: usize| (0..LEN).any(|row| arguments[at].value(row) > 3000.into());
            if ["repeat", "lpad", "rpad"].contains(&function.name()) && is_huge(1) {
                continue;
            }
            let found = function.call(&arguments, LEN);
            let listed =
                |vector: &Vector<'_>| Vec::from_iter((0..LEN).map(|row| vector.value(row).into_owned()));
            let wanted = function.0.call_on_rows(&arguments, LEN);
            assert_eq!(found.as_ref().map(listed), wanted.as_ref().map(listed), "{function:?} {arguments:?}");
            for row in (0..LEN).filter(|&row| found.as_ref().is_ok_and(|found| found.is_null(row))) {
                match found.as_ref().unwrap() {
                    Vector::Numbers { mantissas, .. } => assert_eq!(mantissas[row], 0, "{function:?}"),
                    Vector::Booleans { truths, .. } => assert!(!truths[row], "{function:?}"),
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn ids_are_unique_and_a_wrong_count_of_arguments_is_an_error() {
    let mut ids = HashSet::new();
    for function in Function::all() {
        assert!(ids.insert(function.id()), "{function:?}");
        assert_eq!(Function::from_id(function.id()), Some(function));
        if let Some(fewer) = function.0.parameters.len().checked_sub(1) {
            assert!(function.call(&vec![Vector::Constant(1.into()); fewer], 1).is_err());
        }
    }
}

#[test]
fn a_check_lends_a_vector_that_has_the_right_form() {
    let numbers = Vector::from_iter([1.into(), Value::Null]);
    let check = Function::coercion(Type::Any, Type::Number).flatten().unwrap();
    let checked = check.call(&[numbers.column().into()], 2).unwrap();
    assert!(matches!(checked, Vector::Numbers { mantissas: std::borrow::Cow::Borrowed(_), .. }));
    let error = check.call(&[Vector::from_iter([1.into(), "n/a".into()])], 2).unwrap_err();
    assert_eq!((error.row, &*error.message), (1, r#"expected a number, found "n/a""#));
}

#[test]
fn arithmetic_agrees_with_big_integers() {
    const SCALE: u32 = 25;
    let number = |units: &BigInt, scale: u32| {
        Value::from(Number::parse(&format!("{units}e-{scale}")).unwrap().into_owned())
    };
    let mut random = Rng::with_seed(2);
    for _ in 0..3000 {
        let mut draw = || {
            BigInt::from(random.i128(..) >> random.u32(40..128)) * BigInt::from(10).pow(random.u32(..=SCALE))
        };
        let (a, b) = (draw(), draw());
        let apply = |name| call(name, &[Type::Number; 2], &[number(&a, SCALE), number(&b, SCALE)]);
        assert_eq!(apply("+"), Some(number(&(&a + &b), SCALE)));
        assert_eq!(apply("-"), Some(number(&(&a - &b), SCALE)));
        assert_eq!(apply("*"), Some(number(&(&a * &b), 2 * SCALE)));
        assert_eq!(apply("%"), (!b.is_zero()).then(|| number(&(&a % &b), SCALE)));
        assert_eq!(apply("div"), (!b.is_zero()).then(|| number(&(&a / &b), 0)));
        let quotient = || format!("{}e-300", &a * BigInt::from(10).pow(300) / &b).parse::<f64>().unwrap();
        assert_eq!(apply("/"), (!b.is_zero()).then(|| quotient().into()));

        let places = random.i64(-5..SCALE.into());
        let unit = BigInt::from(10).pow((i64::from(SCALE) - places) as u32);
        let rounded = (&a + a.signum() * &unit / 2) / &unit * &unit;
        let found = call("round", &[Type::Number; 2], &[number(&a, SCALE), places.into()]);
        assert_eq!(found, Some(number(&rounded, SCALE)));
    }
}
