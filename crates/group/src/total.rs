//! Exact totals of decimal and binary fractions.

use std::collections::BTreeMap;

use keyfold_wire::{DecodeError, Number, Reader, varint};
use num_bigint::BigInt;
use num_traits::{ToPrimitive, Zero};

/// `small / BASE^scale`, plus the terms that `small` had no room for. It allocates only for those.
#[derive(Clone, Debug, Default)]
pub(crate) struct Total<const BASE: u8> {
    small: i128,
    /// Never empty.
    terms: Option<Box<Terms>>,
    scale: i32,
}

/// Units other than zero, by their scale. Terms of distant scales stay apart until the total is read, so
/// that adding `1` to `1e-9999` does not cost ten thousand digits.
type Terms = BTreeMap<i32, BigInt>;

/// About what the first node of [`Terms`] takes.
const NODE_BYTES: usize = 400;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// `units × BASE^places`, if it fits.
#[inline]
pub(crate) fn shifted<const BASE: u8>(units: i128, places: u32) -> Option<i128> {
    match (BASE, places) {
        (_, 0) => Some(units),
        (2, _) => (places < units.unsigned_abs().leading_zeros()).then(|| units << places),
        _ => units.checked_mul(*POWERS_OF_TEN.get(places as usize)?),
    }
}

impl<const BASE: u8> Total<BASE> {
    /// The scale of a term is a multiple of this, which is about a word's digits.
    const TERM_PLACES: i32 = if BASE == 2 { 64 } else { 16 };

    /// Adds `units / BASE^scale`.
    #[inline]
    pub(crate) fn add(&mut self, units: i128, scale: i32) {
        if self.small == 0 {
            (self.small, self.scale) = (units, scale);
        } else if scale <= self.scale
            && let Some(aligned) = shifted::<BASE>(units, self.scale.abs_diff(scale))
            && let Some(sum) = self.small.checked_add(aligned)
        {
            self.small = sum;
        } else if scale > self.scale
            && let Some(aligned) = shifted::<BASE>(self.small, self.scale.abs_diff(scale))
            && let Some(sum) = aligned.checked_add(units)
        {
            (self.small, self.scale) = (sum, scale);
        } else if units != 0 {
            // The next values are likelier to resemble this one than the total so far.
            self.add_term(self.small.into(), self.scale);
            (self.small, self.scale) = (units, scale);
        }
    }

    pub(crate) fn add_big(&mut self, units: BigInt, scale: i32) {
        match units.to_i128() {
            Some(units) => self.add(units, scale),
            None => self.add_term(units, scale),
        }
    }

    #[cold]
    fn add_term(&mut self, units: BigInt, scale: i32) {
        let places = (-scale).rem_euclid(Self::TERM_PLACES);
        let terms = self.terms.get_or_insert_default();
        let term = terms.entry(scale + places).or_default();
        *term += units * u64::from(BASE).pow(places as u32);
        if term.is_zero() {
            terms.remove(&(scale + places));
            self.terms.take_if(|terms| terms.is_empty());
        }
    }

    fn terms(&self) -> impl Iterator<Item = (i32, &BigInt)> {
        self.terms.iter().flat_map(|terms| terms.iter()).map(|(&scale, units)| (scale, units))
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) {
        if other.small != 0 {
            self.add(other.small, other.scale);
        }
        if other.terms.is_some() {
            other.terms().for_each(|(scale, units)| self.add_term(units.clone(), scale));
        }
    }

    /// The units and the scale, if an `i128` holds the whole total.
    #[inline]
    pub(crate) fn as_small(&self) -> Option<(i128, i32)> {
        self.terms.is_none().then_some((self.small, self.scale))
    }

    /// The total as a numerator and a positive denominator.
    pub(crate) fn ratio(&self) -> (BigInt, BigInt) {
        let (units, scale) = self.as_big();
        (units * Self::power(-scale), Self::power(scale))
    }

    /// The units and the scale.
    fn as_big(&self) -> (BigInt, i32) {
        // This may cancel a term, as when an extreme value has just been retracted.
        let mut all = self.clone();
        all.add_term(self.small.into(), self.scale);
        let terms = all.terms.into_iter().flat_map(|terms| *terms).map(|(scale, units)| (units, scale));
        let add = |(sum, coarser), (units, scale)| (sum * Self::power(scale - coarser) + units, scale);
        terms.reduce(add).unwrap_or_default()
    }

    /// `BASE^exponent`, or 1 if that is less.
    fn power(exponent: i32) -> BigInt {
        BigInt::from(BASE).pow(exponent.max(0) as u32)
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        #[cold]
        fn bytes_of(terms: &Terms) -> usize {
            NODE_BYTES + terms.values().map(|units| 64 + units.bits() as usize / 8).sum::<usize>()
        }
        self.terms.as_deref().map_or(0, bytes_of)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let low = self.small as i64;
        varint::put_signed(out, self.scale.into());
        varint::put_signed(out, low);
        varint::put_signed(out, (self.small.wrapping_sub(low.into()) >> 64) as i64);
        varint::put(out, self.terms().count() as u64);
        for (scale, units) in self.terms() {
            varint::put_signed(out, scale.into());
            varint::put_bytes(out, &units.to_signed_bytes_le());
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let scale = read_scale(reader)?;
        let (low, high) = (reader.signed_varint()?, reader.signed_varint()?);
        let mut total = Self { small: (i128::from(high) << 64).wrapping_add(low.into()), terms: None, scale };
        for _ in 0..reader.count()? {
            let scale = read_scale(reader)?;
            total.add_term(BigInt::from_signed_bytes_le(reader.bytes()?), scale);
        }
        Ok(total)
    }
}

fn read_scale(reader: &mut Reader<'_>) -> Result<i32, DecodeError> {
    let scale = i16::try_from(reader.signed_varint()?);
    scale.map(i32::from).map_err(|_| DecodeError::Invalid("a sum's scale is out of range"))
}

impl Total<10> {
    #[inline]
    pub(crate) fn to_number(&self) -> Number<'static> {
        match self.as_small() {
            Some((units, scale @ 0..)) => Number::from_scaled(units, scale as u32),
            _ => {
                let (units, scale) = self.as_big();
                Number::parse(&format!("{units}e{}", -scale))
                    .expect("digits and a small exponent make a number")
                    .into_owned()
            }
        }
    }
}

/// A finite float as `units / 2^scale`, in lowest terms.
#[inline]
pub(crate) fn split_float(float: f64) -> (i64, i32) {
    let (mantissa, exponent, sign) = num_traits::Float::integer_decode(float);
    if mantissa == 0 {
        return (0, 0);
    }
    let zeros = mantissa.trailing_zeros();
    ((mantissa >> zeros) as i64 * i64::from(sign), -i32::from(exponent) - zeros as i32)
}

#[cfg(test)]
mod tests {
    use keyfold_scalar::{big_quotient, small_quotient};

    use super::*;

    #[test]
    fn quotients_round_as_the_float_parser_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (units, scale) = (random.i128(..) >> random.u32(..128), random.i32(-330..370));
            let (top, bottom) = Total::<10> { small: units, terms: None, scale }.ratio();
            assert_eq!(big_quotient(&top, &bottom), format!("{units}e{}", -scale).parse::<f64>().unwrap());
        }
    }

    fn agrees_with_one_wide_integer<const BASE: u8>(random: &mut fastrand::Rng) {
        const FINEST: i32 = 300;
        let (mut totals, mut wide) = ([Total::<BASE>::default(), Total::default()], BigInt::ZERO);
        let mut added: Vec<(BigInt, i32)> = Vec::new();
        for _ in 0..100 {
            let (units, scale) = if random.bool() && !added.is_empty() {
                let (units, scale) = added.swap_remove(random.usize(..added.len()));
                (-units, scale)
            } else {
                let units = (BigInt::from(random.i128(..)) * random.u32(..)) >> random.u32(..170);
                let spread = random.choice([2, 40, FINEST]).unwrap();
                added.push((units, random.i32(-spread..=spread)));
                added[added.len() - 1].clone()
            };
            wide += &units * Total::<BASE>::power(FINEST - scale);
            totals[random.usize(..2)].add_big(units, scale);
            let mut bytes = Vec::new();
            totals[0].encode(&mut bytes);
            let mut both = Total::<BASE>::decode(&mut Reader::new(&bytes)).unwrap();
            both.merge(&totals[1]);
            let (top, bottom) = both.ratio();
            assert_eq!(top * Total::<BASE>::power(FINEST), &wide * bottom);
        }
    }

    #[test]
    fn a_total_is_exact_through_additions_retractions_spills_and_merges_at_any_scales() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20 {
            agrees_with_one_wide_integer::<2>(&mut random);
            agrees_with_one_wide_integer::<10>(&mut random);
        }
    }

    #[test]
    fn small_and_big_quotients_agree() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let units = random.i128(..) >> random.u32(..128) << random.u32(..64);
            let (by, scale) = ((random.u64(..) >> random.u32(..64)).max(1), random.i32(-800..=800));
            let (top, bottom) = Total::<2> { small: units, terms: None, scale }.ratio();
            assert_eq!(small_quotient(units, by, scale), Some(big_quotient(&top, &(bottom * by))));
        }
    }
}
