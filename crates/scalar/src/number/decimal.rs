//! Exact arithmetic on two numbers: in 128 bits if both are short, and otherwise on big integers.

use keyfold_wire::Number;
use num_bigint::{BigInt, Sign};
use num_traits::{Signed, ToPrimitive, Zero};

use super::quotient::{big_quotient, small_quotient};
use crate::POWERS_OF_TEN;
use crate::arguments::Outcome;

/// The most digits that an operand or a result may have on either side of its point.
const MAX_DIGITS: i64 = 2000;

type Exact = Outcome<Number<'static>>;

/// Reads a number as SQL writes it, so `+1`, `007`, `.5`, `5.` and `1_000` are numbers, and spaces may surround them.
pub fn parse_number(text: &str) -> Option<Number<'static>> {
    if let Some(number) = Number::parse(text) {
        return Some(number.into_owned());
    }
    let text = text.trim_ascii();
    let between_digits = |(at, _): (usize, &str)| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    let text = text.match_indices('_').all(between_digits).then(|| text.replace('_', ""))?;
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.len() + fraction.len() == 0
        || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let (whole, point) = (whole.trim_start_matches('0'), if fraction.is_empty() { "" } else { "." });
    Number::parse(&format!("{sign}{whole:0>1}{point}{fraction}e{exponent}")).map(Number::into_owned)
}

/// `units × 10^exponent`.
struct Big {
    units: BigInt,
    exponent: i64,
}

impl Big {
    fn of(number: &Number<'_>) -> Outcome<Self> {
        check_digits(number)?;
        Ok(number.with_digits(|digits| {
            let sign = if digits.is_negative() { Sign::Minus } else { Sign::Plus };
            let units = BigInt::from_radix_be(sign, &Vec::from_iter(digits.iter()), 10).unwrap_or_default();
            Self { units, exponent: digits.exponent() }
        }))
    }

    /// Its units at an exponent that is no greater than its own.
    fn units_at(self, exponent: i64) -> BigInt {
        self.units * power_of_ten(self.exponent - exponent)
    }

    fn into_number(self) -> Exact {
        let text = format!("{}e{}", self.units, self.exponent);
        let number = Number::parse(&text).ok_or_else(too_many_digits)?;
        check_digits(&number)?;
        Ok(number.into_owned())
    }
}

fn power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent as u32)
}

fn check_digits(number: &Number<'_>) -> Outcome<()> {
    let fits = number.with_digits(|digits| digits.point() <= MAX_DIGITS && digits.exponent() >= -MAX_DIGITS);
    if fits { Ok(()) } else { Err(too_many_digits()) }
}

fn too_many_digits() -> String {
    format!("a number in arithmetic may have at most {MAX_DIGITS} digits on each side of its point")
}

/// The mantissas of two short numbers at one scale, and that scale.
#[inline]
fn aligned(left: &Number<'_>, right: &Number<'_>) -> Option<(i128, i128, u32)> {
    let (left, right) = (left.as_scaled()?, right.as_scaled()?);
    let scale = left.1.max(right.1);
    let widen = |(mantissa, from): (i64, u8)| {
        i128::from(mantissa) * i128::from(POWERS_OF_TEN[usize::from(scale - from)])
    };
    Some((widen(left), widen(right), scale.into()))
}

/// The units of any two numbers at one exponent, and that exponent.
fn aligned_big(left: &Number<'_>, right: &Number<'_>) -> Outcome<(BigInt, BigInt, i64)> {
    let (left, right) = (Big::of(left)?, Big::of(right)?);
    let exponent = left.exponent.min(right.exponent);
    Ok((left.units_at(exponent), right.units_at(exponent), exponent))
}

pub(super) fn add(left: &Number<'_>, right: &Number<'_>) -> Exact {
    if let Some((left, right, scale)) = aligned(left, right) {
        return Ok(Number::from_scaled(left + right, scale));
    }
    let (left, right, exponent) = aligned_big(left, right)?;
    Big { units: left + right, exponent }.into_number()
}

pub(super) fn negate(number: &Number<'_>) -> Exact {
    if let Some((mantissa, scale)) = number.as_scaled() {
        return Ok(Number::from_scaled(-i128::from(mantissa), scale.into()));
    }
    let text = number.to_string();
    let negated = text.strip_prefix('-').map_or_else(|| format!("-{text}"), str::to_owned);
    Number::parse(&negated).map(Number::into_owned).ok_or_else(too_many_digits)
}

pub(super) fn subtract(left: &Number<'_>, right: &Number<'_>) -> Exact {
    add(left, &negate(right)?)
}

pub(super) fn multiply(left: &Number<'_>, right: &Number<'_>) -> Exact {
    if let (Some((left, left_scale)), Some((right, right_scale))) = (left.as_scaled(), right.as_scaled()) {
        return Ok(Number::from_scaled(
            i128::from(left) * i128::from(right),
            (left_scale + right_scale).into(),
        ));
    }
    let (left, right) = (Big::of(left)?, Big::of(right)?);
    Big { units: left.units * right.units, exponent: left.exponent + right.exponent }.into_number()
}

fn check_divisor(divisor: &Number<'_>) -> Outcome<()> {
    if *divisor == Number::from(0) { Err("division by zero".into()) } else { Ok(()) }
}

/// The float nearest to the quotient.
pub(super) fn divide(left: &Number<'_>, right: &Number<'_>) -> Exact {
    check_divisor(right)?;
    if let Some((left, right, _)) = aligned(left, right)
        && let Ok(divisor) = u64::try_from(right.abs())
        && let Some(quotient) = small_quotient(left * right.signum(), divisor, 0)
    {
        return from_float(quotient);
    }
    let (left, right, _) = aligned_big(left, right)?;
    from_float(big_quotient(&(left * right.signum()), &right.abs()))
}

/// The quotient, without its fraction.
pub(super) fn divide_whole(left: &Number<'_>, right: &Number<'_>) -> Exact {
    check_divisor(right)?;
    if let Some((left, right, _)) = aligned(left, right) {
        return Ok(Number::from_scaled(left / right, 0));
    }
    let (left, right, _) = aligned_big(left, right)?;
    Big { units: left / right, exponent: 0 }.into_number()
}

/// What [`divide_whole`] leaves over, with the sign of `left`.
pub(super) fn remainder(left: &Number<'_>, right: &Number<'_>) -> Exact {
    check_divisor(right)?;
    if let Some((left, right, scale)) = aligned(left, right) {
        return Ok(Number::from_scaled(left % right, scale));
    }
    let (left, right, exponent) = aligned_big(left, right)?;
    Big { units: left % right, exponent }.into_number()
}

/// `units × times / over`, to the nearest whole number, if that fits.
pub(crate) fn times_ratio(units: i128, times: &Number<'_>, over: &Number<'_>) -> Outcome<Option<i128>> {
    check_divisor(over)?;
    let (times, over, _) = aligned_big(times, over)?;
    Ok(divide_rounding(times * units * over.signum(), over.abs(), Rounding::Nearest).to_i128())
}

/// Which way digits are dropped.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounding {
    /// A half goes away from zero.
    Nearest,
    TowardZero,
    Down,
    Up,
}

/// `units / unit`, where `unit` is positive.
#[inline]
pub(crate) fn divide_rounding<T: Signed + PartialOrd + Clone>(units: T, unit: T, rounding: Rounding) -> T {
    let (whole, rest) = (units.clone() / unit.clone(), units % unit.clone());
    let goes_away = match rounding {
        Rounding::Nearest => rest.abs() >= unit - rest.abs(),
        Rounding::TowardZero => false,
        Rounding::Down => rest.is_negative(),
        Rounding::Up => rest.is_positive(),
    };
    if goes_away { whole + rest.signum() } else { whole }
}

/// `number` with `places` digits after its point, which may be fewer than none.
pub(super) fn round(number: &Number<'_>, places: i64, rounding: Rounding) -> Exact {
    if let (Some((mantissa, scale)), 0..) = (number.as_scaled(), places) {
        let kept = places.min(scale.into()) as usize;
        let rounded = divide_rounding(mantissa, POWERS_OF_TEN[usize::from(scale) - kept], rounding);
        return Ok(Number::from_scaled(rounded.into(), kept as u32));
    }
    let big = Big::of(number)?;
    let exponent = big.exponent.max(-places.clamp(-MAX_DIGITS - 1, MAX_DIGITS));
    let units = divide_rounding(big.units, power_of_ten(exponent - big.exponent), rounding);
    Big { units, exponent }.into_number()
}

/// Exact if the exponent is whole and the result is of modest length, and otherwise a float.
pub(super) fn power(base: &Number<'_>, exponent: &Number<'_>) -> Exact {
    const MAX_EXACT_DIGITS: f64 = 100.0;
    let zero = Number::from(0);
    // What each factor adds to the digits. Counting 0 and 1 as 2 bounds the exponent.
    let units =
        base.with_digits(|digits| digits.iter().fold(0.0, |units, digit| units * 10.0 + f64::from(digit)));
    match exponent.as_i64() {
        Some(whole) if units.max(2.0).log10() * (whole as f64).abs() < MAX_EXACT_DIGITS => {
            let Big { units, exponent } = Big::of(base)?;
            let power =
                Big { units: units.pow(whole.unsigned_abs() as u32), exponent: exponent * whole.abs() };
            if whole < 0 { divide(&1.into(), &power.into_number()?) } else { power.into_number() }
        }
        _ if *base == zero && *exponent < zero => Err("division by zero".into()),
        _ => match to_float(base)?.powf(to_float(exponent)?) {
            power if power.is_nan() => Err("a negative number has no fractional power".into()),
            power => from_float(power),
        },
    }
}

const FLOAT_RANGE: &str = "the number is out of range for a 64-bit float";

/// The nearest float, unless that is infinite, or is zero for a number that is not.
#[inline]
pub(super) fn to_float(number: &Number<'_>) -> Outcome<f64> {
    match number.as_scaled() {
        Some((mantissa, scale)) if mantissa.unsigned_abs() < 1 << f64::MANTISSA_DIGITS => {
            Ok(mantissa as f64 / POWERS_OF_TEN[usize::from(scale)] as f64)
        }
        _ => Some(number.to_f64())
            .filter(|float| float.is_finite() && !float.is_zero())
            .ok_or_else(|| FLOAT_RANGE.into()),
    }
}

#[inline]
pub(super) fn from_float(float: f64) -> Exact {
    Number::from_f64(float).ok_or_else(|| FLOAT_RANGE.into())
}
