//! Exact decimals, in the plainest way.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::{BigInt, Sign};

/// `units` divided by ten to the power of `scale`. 1.0 equals 1, but prints with its zero.
#[derive(Clone, Debug)]
pub struct Decimal {
    units: BigInt,
    scale: u32,
}

fn power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl Decimal {
    pub(super) fn new(units: i64, scale: u32) -> Self {
        Self { units: units.into(), scale }
    }

    /// Reads text such as `-1.50` or `1e-7`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let units: BigInt = format!("{whole}{fraction}").parse().ok()?;
        let scale = fraction.len() as i32 - exponent.parse::<i32>().ok()?;
        Some(Self { units: units * power_of_ten((-scale).max(0) as u32), scale: scale.max(0) as u32 })
    }

    /// The shortest decimal that reads back as `float`, if that is finite.
    pub(super) fn from_f64(float: f64) -> Option<Self> {
        Self::parse(&float.to_string())
    }

    pub(super) fn to_f64(&self) -> f64 {
        self.to_string().parse().unwrap()
    }

    fn aligned(&self, other: &Self) -> (BigInt, BigInt, u32) {
        let scale = self.scale.max(other.scale);
        let units = |number: &Self| &number.units * power_of_ten(scale - number.scale);
        (units(self), units(other), scale)
    }

    pub(super) fn is_zero(&self) -> bool {
        self.units.sign() == Sign::NoSign
    }

    pub(super) fn negated(&self) -> Self {
        Self { units: -&self.units, scale: self.scale }
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        let (left, right, scale) = self.aligned(other);
        Self { units: left + right, scale }
    }

    pub(super) fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        Self { units: &self.units * &other.units, scale: self.scale + other.scale }
    }

    /// The quotient, cut to `scale` digits after the point.
    pub(super) fn truncated_quotient(&self, other: &Self, scale: u32) -> Option<Self> {
        let (left, right, _) = self.aligned(other);
        (!other.is_zero()).then(|| Self { units: left * power_of_ten(scale) / right, scale })
    }

    pub(super) fn remainder(&self, other: &Self) -> Option<Self> {
        Some(self.minus(&self.truncated_quotient(other, 0)?.times(other)))
    }

    /// The 64-bit float that is nearest to the quotient.
    pub(super) fn quotient(&self, other: &Self) -> Option<Self> {
        Self::from_f64(self.truncated_quotient(other, 80)?.to_f64())
    }
}

impl From<usize> for Decimal {
    fn from(count: usize) -> Self {
        Self { units: count.into(), scale: 0 }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.scale == other.scale {
            return self.units.cmp(&other.units);
        }
        let (left, right, _) = self.aligned(other);
        left.cmp(&right)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = self.scale as usize;
        let digits = format!("{:0>1$}", self.units.magnitude().to_string(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.units.sign() == Sign::Minus { "-" } else { "" };
        write!(f, "{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
    }
}
