use std::hash::{BuildHasher, RandomState};

use keyfold_wire::{Number, Reader, Value};
use quickcheck::{Arbitrary, Gen, QuickCheck};

fn number(text: &str) -> Number<'_> {
    Number::parse(text).unwrap_or_else(|| panic!("{text} is a number"))
}

fn encoded(value: &Value<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode(&mut bytes);
    bytes
}

/// Order, equality, hash, bytes and printed form must all agree.
#[track_caller]
fn assert_ordered(left: &Value<'_>, right: &Value<'_>, order: std::cmp::Ordering) {
    assert_eq!(left.cmp(right), order, "{left} and {right}");
    assert_eq!(encoded(left).cmp(&encoded(right)), order, "{left} and {right}");
    assert_eq!(left.to_string() == right.to_string(), order.is_eq(), "{left} and {right}");
    let hasher = RandomState::new();
    assert_eq!(hasher.hash_one(left) == hasher.hash_one(right), order.is_eq(), "{left} and {right}");
    assert_eq!(encoded(left).starts_with(&encoded(right)), order.is_eq());
    assert_eq!(Value::decode(&mut Reader::new(&encoded(left))).as_ref(), Ok(left));
}

#[test]
fn values_have_one_order() {
    let numbers = "-1e999999999999999999 -1e200 -9223372036854775809 -9223372036854775808 -10 -9 -1.01 -1 -1e-200 0 \
        1e-999999999999999999 1e-19 0.1 0.10000000000000000001 1 9007199254740992 9007199254740993 \
        9223372036854775807 9223372036854775808 100000000000000000000000000000000000000001 1e126 1e999999999999999999";
    let mut rising = vec![Value::Null, false.into(), true.into()];
    rising.extend(numbers.split_whitespace().map(|text| Value::from(number(text))));
    rising.extend(["", "\0", "\0\0", "\x01", "\x02", "10", "9", "a", "a\0", "é"].map(Value::from));
    rising.extend(["[]", "{}"].map(|json| Value::Json(json.into())));
    for (low, left) in rising.iter().enumerate() {
        for (high, right) in rising.iter().enumerate() {
            assert_ordered(left, right, low.cmp(&high));
        }
    }
}

#[test]
fn equal_numbers_print_in_one_form() {
    for (spellings, printed) in [
        ("1 1.0 10e-1 0.1E+1 1.000000000000000000000000", "1"),
        ("0 -0.0 0e999999999999999999 -0e-7", "0"),
        ("-0.050 -5e-2", "-0.05"),
        ("12e18 12000000000000000000", "12000000000000000000"),
        ("1.5e300 15e299", "1.5e300"),
        ("1e-40 0.01e-38", "1e-40"),
    ] {
        spellings.split(' ').for_each(|text| assert_eq!(number(text).to_string(), printed));
    }
}

#[test]
fn only_json_numbers_parse() {
    for text in [
        "",
        "-",
        "0042",
        "-01",
        "+1",
        ".5",
        "5.",
        "1.2.3",
        "1e",
        "1e+",
        "NaN",
        " 1",
        "1,5",
        "1e99999999999999999999",
    ] {
        assert_eq!(Number::parse(text), None, "{text}");
    }
}

#[test]
fn numbers_convert_to_and_from_machine_types() {
    assert_eq!(number("-9223372036854775808").as_i64(), Some(i64::MIN));
    assert_eq!(
        [number("2.00").as_i64(), number("2.5").as_i64(), number("1e19").as_i64()],
        [Some(2), None, None]
    );
    assert_eq!(Number::from_scaled(-15, 30), number("-1.5e-29"));
    assert_eq!([number("0.1").to_f64(), number("1e999999999999").to_f64()], [0.1, f64::INFINITY]);
    assert_eq!(Value::from(0.1 + 0.2).to_string(), "0.30000000000000004");
    assert_eq!(Value::from(1e300), number("1e300").into());
    assert_eq!([f64::NAN, f64::NEG_INFINITY].map(Value::from), ["NaN", "-Infinity"].map(Value::from));
}

/// A number's text, and its value in units of 10^-12.
#[derive(Clone, Debug)]
struct Spelled(String, i128);

impl Arbitrary for Spelled {
    fn arbitrary(source: &mut Gen) -> Self {
        let mut below = |limit: u32| u32::arbitrary(source) % limit;
        let (shift, scale, zeros, exponent) = (below(70).min(62), below(7), below(24), below(13));
        let mantissa = i128::from(i64::arbitrary(source) >> shift);
        let (sign, unit) = (if mantissa < 0 { "-" } else { "" }, 10_i128.pow(scale));
        let fraction =
            format!("{}{}0", &(unit + mantissa.abs() % unit).to_string()[1..], "0".repeat(zeros as usize));
        let suffix = if exponent == 6 { String::new() } else { format!("e{}", exponent as i32 - 6) };
        Self(
            format!("{sign}{}.{fraction}{suffix}", mantissa.abs() / unit),
            mantissa * 10_i128.pow(6 - scale + exponent),
        )
    }
}

#[test]
fn numbers_compare_as_wide_integers_do() {
    fn agree(left: Spelled, right: Spelled) {
        assert_ordered(&number(&left.0).into(), &number(&right.0).into(), left.1.cmp(&right.1));
        assert_ordered(
            &number(&left.0).into(),
            &Number::from_scaled(left.1, 12).into(),
            std::cmp::Ordering::Equal,
        );
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(3000).quickcheck(agree as fn(_, _));
}

#[test]
fn decimals_print_with_no_needless_zero() {
    fn check(mantissa: i64, zeros: u8, scale: u8) {
        let (mantissa, scale) =
            ((mantissa >> (zeros % 64)).wrapping_mul(10_i64.pow(u32::from(zeros % 4))), scale % 19);
        let digits = format!("{:0width$}", mantissa.unsigned_abs(), width = usize::from(scale) + 1);
        let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
        let plain = format!("{}{whole}.{fraction}", if mantissa < 0 { "-" } else { "" });
        let printed = Number::from_scaled(mantissa.into(), scale.into()).to_string();
        assert_eq!(printed, plain.trim_end_matches('0').trim_end_matches('.'));
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(3000).quickcheck(check as fn(_, _, _));
}

#[test]
fn text_prints_as_json_and_any_bytes_decode_without_a_panic() {
    fn check(text: String, tag: u8, bytes: Vec<u8>) {
        assert_eq!(Value::from(&*text).to_string(), serde_json::to_string(&text).unwrap());
        if let Ok(value) = Value::decode(&mut Reader::new(&[&[tag % 10], &bytes[..]].concat())) {
            assert_eq!(Value::decode(&mut Reader::new(&encoded(&value))), Ok(value));
        }
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(20, 1)).tests(3000).quickcheck(check as fn(_, _, _));
}
