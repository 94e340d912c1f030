//! The operators, functions and casts of numbers.

use keyfold_wire::{Number, Value};

use super::decimal::{self, Rounding, from_float, to_float};
use super::mantissas;
use crate::Type;
use crate::arguments::{Arguments, Outcome, expected};
use crate::overload::{Overloads, RowKernel};

const N: Type = Type::Number;

pub(crate) fn add(all: &mut Overloads) {
    add_exact(all);
    add_floats(all);
    all.add("cast_smallint", &[N], N, to_integer::<16>).batch(mantissas::to_integer::<16>);
    all.add("cast_integer", &[N], N, to_integer::<32>).batch(mantissas::to_integer::<32>);
    all.add("cast_bigint", &[N], N, to_integer::<64>).batch(mantissas::to_integer::<64>);
    all.add("cast_decimal", &[N, N, N], N, to_decimal);
    all.add("cast_real", &[N], N, to_real);
    all.add("cast_double", &[N], N, |a| float(a, |x| x));
}

fn add_exact(all: &mut Overloads) {
    all.add("+", &[N, N], N, |a| binary(a, decimal::add)).batch(mantissas::add).infallible();
    all.add("-", &[N, N], N, |a| binary(a, decimal::subtract)).batch(mantissas::subtract).infallible();
    all.add("*", &[N, N], N, |a| binary(a, decimal::multiply)).batch(mantissas::multiply).infallible();
    all.add("/", &[N, N], N, |a| binary(a, decimal::divide)).batch(mantissas::divide);
    all.add("div", &[N, N], N, |a| binary(a, decimal::divide_whole)).batch(mantissas::divide_whole);
    for name in ["%", "mod"] {
        all.add(name, &[N, N], N, |a| binary(a, decimal::remainder)).batch(mantissas::remainder);
    }
    for name in ["power", "pow"] {
        all.add(name, &[N, N], N, |a| binary(a, decimal::power));
    }
    all.add("-", &[N], N, |a| Ok(decimal::negate(a.number(0)?)?.into()))
        .batch(|batch| mantissas::map(batch, i64::wrapping_neg))
        .infallible();
    all.add("abs", &[N], N, |a| {
        let number = a.number(0)?;
        Ok(if *number < 0.into() { decimal::negate(number)? } else { number.clone() }.into())
    })
    .batch(|batch| mantissas::map(batch, i64::wrapping_abs))
    .infallible();
    all.add("sign", &[N], N, |a| Ok((a.number(0)?.cmp(&0.into()) as i64).into())).infallible();
    for parameters in [&[N][..], &[N, N]] {
        all.add("round", parameters, N, |a| round(a, Rounding::Nearest))
            .batch(|batch| mantissas::round(batch, Rounding::Nearest))
            .infallible();
        all.add("trunc", parameters, N, |a| round(a, Rounding::TowardZero))
            .batch(|batch| mantissas::round(batch, Rounding::TowardZero))
            .infallible();
    }
    for name in ["ceil", "ceiling"] {
        all.add(name, &[N], N, |a| round(a, Rounding::Up))
            .batch(|batch| mantissas::round(batch, Rounding::Up))
            .infallible();
    }
    all.add("floor", &[N], N, |a| round(a, Rounding::Down))
        .batch(|batch| mantissas::round(batch, Rounding::Down))
        .infallible();
    all.add("width_bucket", &[N; 4], N, width_bucket);
}

fn add_floats(all: &mut Overloads) {
    let unary: [(_, RowKernel); _] = [
        ("sqrt", |a| float_in(a, "a number that is not negative", |x| x >= 0.0, f64::sqrt)),
        ("cbrt", |a| float(a, f64::cbrt)),
        ("exp", |a| float(a, f64::exp)),
        ("ln", |a| logarithm(a, f64::ln)),
        ("log", |a| logarithm(a, f64::log10)),
        ("log10", |a| logarithm(a, f64::log10)),
        ("sin", |a| float(a, f64::sin)),
        ("cos", |a| float(a, f64::cos)),
        ("tan", |a| float(a, f64::tan)),
        ("asin", |a| float_in(a, "a number from -1 to 1", |x| x.abs() <= 1.0, f64::asin)),
        ("acos", |a| float_in(a, "a number from -1 to 1", |x| x.abs() <= 1.0, f64::acos)),
        ("atan", |a| float(a, f64::atan)),
        ("degrees", |a| float(a, f64::to_degrees)),
        ("radians", |a| float(a, f64::to_radians)),
    ];
    for (name, kernel) in unary {
        all.add(name, &[N], N, kernel);
    }
    all.add("log", &[N, N], N, |a| binary(a, log_to_base));
    all.add("atan2", &[N, N], N, |a| binary(a, |y, x| from_float(to_float(y)?.atan2(to_float(x)?))));
    all.add("pi", &[], N, |_| Ok(std::f64::consts::PI.into())).infallible();
}

#[inline]
fn binary<'v>(
    arguments: Arguments<'v>,
    apply: impl Fn(&Number<'_>, &Number<'_>) -> Outcome<Number<'static>>,
) -> Outcome<Value<'v>> {
    Ok(apply(arguments.number(0)?, arguments.number(1)?)?.into())
}

fn round(arguments: Arguments<'_>, rounding: Rounding) -> Outcome<Value<'_>> {
    let places = if arguments.len() > 1 { arguments.integer(1)? } else { 0 };
    Ok(decimal::round(arguments.number(0)?, places, rounding)?.into())
}

fn float(arguments: Arguments<'_>, apply: fn(f64) -> f64) -> Outcome<Value<'_>> {
    Ok(from_float(apply(to_float(arguments.number(0)?)?))?.into())
}

/// Applies a function that is defined only on its `domain`.
fn float_in<'v>(
    arguments: Arguments<'v>,
    domain: &str,
    is_within: fn(f64) -> bool,
    apply: fn(f64) -> f64,
) -> Outcome<Value<'v>> {
    match to_float(arguments.number(0)?)? {
        float if is_within(float) => Ok(from_float(apply(float))?.into()),
        _ => Err(expected(domain, &arguments.values[0])),
    }
}

fn logarithm(arguments: Arguments<'_>, apply: fn(f64) -> f64) -> Outcome<Value<'_>> {
    float_in(arguments, "a positive number", |x| x > 0.0, apply)
}

fn log_to_base(base: &Number<'_>, number: &Number<'_>) -> Outcome<Number<'static>> {
    let (base, number) = (to_float(base)?, to_float(number)?);
    if base <= 0.0 || base == 1.0 || number <= 0.0 {
        return Err("a logarithm needs a positive number, and a positive base other than 1".into());
    }
    // The quotient of two rounded logarithms would make log(5, 125) more than 3.
    let log = number.ln() / base.ln();
    from_float(if base.powf(log.round()) == number { log.round() } else { log })
}

fn width_bucket(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let (number, first, last) = (arguments.number(0)?, arguments.number(1)?, arguments.number(2)?);
    let count = arguments.integer(3)?;
    if count <= 0 || first == last {
        return Err("width_bucket needs bounds that differ, and a positive count".into());
    }
    let share = decimal::multiply(&decimal::subtract(number, first)?, &count.into())?;
    let before = decimal::divide_whole(&share, &decimal::subtract(last, first)?)?;
    let is_before_first = number.cmp(first) == first.cmp(last);
    Ok(if is_before_first { 0.into() } else { decimal::add(&before.min(count.into()), &1.into())?.into() })
}

fn to_integer<const BITS: u32>(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let rounded = decimal::round(arguments.number(0)?, 0, Rounding::Nearest)?.as_i64();
    let fitting = rounded.filter(|integer| matches!(integer >> (BITS - 1), 0 | -1));
    fitting.map(Value::from).ok_or_else(|| expected(&format!("a {BITS}-bit integer"), &arguments.values[0]))
}

fn to_decimal(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let (precision, scale) = (arguments.integer(1)?, arguments.integer(2)?);
    let rounded = decimal::round(arguments.number(0)?, scale, Rounding::Nearest)?;
    match rounded
        .with_digits(|digits| digits.count() == 0 || digits.point() <= precision.saturating_sub(scale))
    {
        true => Ok(rounded.into()),
        false => {
            Err(expected(&format!("a number that fits numeric({precision},{scale})"), &arguments.values[0]))
        }
    }
}

fn to_real(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let number = arguments.number(0)?;
    let real = number.to_string().parse::<f32>().ok().filter(|&real| real != 0.0 || *number == 0.into());
    let rounded = real.and_then(|real| Number::parse(&format!("{real:e}")).map(Number::into_owned));
    rounded.map(Value::from).ok_or_else(|| expected("a number in the range of real", &arguments.values[0]))
}
