//! Exact quotients, rounded once to the nearest float.

use num_bigint::{BigInt, BigUint, Sign};
use num_traits::{ToPrimitive, Zero};

/// `2^exponent`, for an exponent of -1022 to 1023.
#[inline]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The float nearest to `numerator / denominator / 2^scale`, unless that is near the ends of the
/// floats' range. The denominator must be positive.
#[inline]
pub fn small_quotient(numerator: i128, denominator: u64, scale: i32) -> Option<f64> {
    if scale.abs() > 800 {
        return None;
    }
    let (magnitude, exact_limit) = (numerator.unsigned_abs(), 1 << f64::MANTISSA_DIGITS);
    if magnitude < u128::from(exact_limit) && denominator < exact_limit {
        return Some(numerator as i64 as f64 / denominator as i64 as f64 * power_of_two(-scale));
    }
    // Either way 63 bits or more are kept, and the last says whether anything was cut off.
    let mut spare = magnitude.leading_zeros().min(127) as i32;
    let mut quotient = magnitude << spare;
    if denominator > 1 {
        let (top, by) = (quotient, u128::from(denominator));
        quotient = top / by;
        quotient |= u128::from(quotient * by != top);
        let more = quotient.leading_zeros().min(127);
        (quotient, spare) = (quotient << more, spare + more as i32);
    }
    let kept = (quotient >> 65) as i64 | i64::from(quotient << 63 != 0);
    Some((if numerator < 0 { -kept } else { kept }) as f64 * power_of_two(65 - spare - scale))
}

/// The float nearest to `numerator / denominator`, ties to even. The denominator must be positive.
pub fn big_quotient(numerator: &BigInt, denominator: &BigInt) -> f64 {
    if numerator.is_zero() {
        return 0.0;
    }
    let (top, bottom) = (numerator.magnitude(), denominator.magnitude());
    let divide = |exponent: i64| -> (BigUint, BigUint, BigUint) {
        let (top, bottom) = (top << (-exponent).max(0), bottom << exponent.max(0));
        (&top / &bottom, &top % &bottom, bottom)
    };
    // The exponent of the result's last bit. The first guess may leave one bit too many.
    let mut exponent = (top.bits() as i64 - bottom.bits() as i64 - 53).max(-1074);
    exponent += i64::from(divide(exponent).0.bits() > 53);
    let (whole, remainder, divisor) = divide(exponent);
    let round_up = (remainder * 2_u8 + u8::from(whole.bit(0))) > divisor;
    let mantissa = whole.to_u64().unwrap_or_default() + u64::from(round_up);
    // Adding the mantissa carries its leading bit into the exponent's field.
    let bits = (((exponent + 1074).min(2047) as u64) << 52) + mantissa;
    let magnitude = f64::from_bits(bits.min(f64::INFINITY.to_bits()));
    if numerator.sign() == Sign::Minus { -magnitude } else { magnitude }
}
