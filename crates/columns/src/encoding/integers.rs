//! Integers, bit-packed as their distances from a line.
//!
//! ```text
//! [signed varint: base] [signed varint: slope] [width: u8] [width bytes for each eight integers]
//! ```
//!
//! Integer `i` is `base + slope * i + packed[i]`, modulo 2^64. Constants and even steps take no bits at all.

use keyfold_index::prefetch;
use keyfold_wire::{DecodeError, Reader, varint};

use super::simd::{self, Packed};
use crate::parts::{MALFORMED, take_padded};

/// Up to this width, one 8-byte load holds any integer. A wider one takes all 64 bits.
const WIDEST_PACKED: u32 = 57;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Integers<'a> {
    bytes: &'a [u8],
    base: i64,
    slope: i64,
    mask: u64,
    len: u32,
    width: u32,
}

impl<'a> Integers<'a> {
    pub(crate) fn encode(integers: &[i64], out: &mut Vec<u8>) {
        let slope = match integers {
            [first, .., last] => last.wrapping_sub(*first) / (integers.len() as i64 - 1),
            _ => 0,
        };
        let residuals =
            |slope: i64| (0..).zip(integers).map(move |(at, &it)| it.wrapping_sub(slope.wrapping_mul(at)));
        let fit = |slope| {
            let (least, most) = residuals(slope)
                .fold((i64::MAX, i64::MIN), |(least, most), it| (least.min(it), most.max(it)));
            let (least, most) = if integers.is_empty() { (0, 0) } else { (least, most) };
            (u64::BITS - most.abs_diff(least).leading_zeros(), slope, least)
        };
        let level = fit(0);
        let sloped = (slope != 0).then(|| fit(slope)).filter(|sloped| sloped.0 < level.0);
        let (width, slope, base) = sloped.unwrap_or(level);
        let width = if width > WIDEST_PACKED { 64 } else { width };
        varint::put_signed(out, base);
        varint::put_signed(out, slope);
        out.push(width as u8);
        if width == 0 {
            return;
        }
        let end = out.len() + integers.len().div_ceil(8) * width as usize;
        let (mut pending, mut bits) = (0_u128, 0);
        for residual in residuals(slope) {
            pending |= u128::from(residual.wrapping_sub(base) as u64) << bits;
            bits += width;
            if bits >= 64 {
                out.extend_from_slice(&(pending as u64).to_le_bytes());
                (pending, bits) = (pending >> 64, bits - 64);
            }
        }
        out.extend_from_slice(&(pending as u64).to_le_bytes());
        out.resize(end, 0);
    }

    pub(crate) fn decode(reader: &mut Reader<'a>, len: usize) -> Result<Self, DecodeError> {
        let (base, slope, width) =
            (reader.signed_varint()?, reader.signed_varint()?, u32::from(reader.byte()?));
        let len =
            u32::try_from(len).ok().filter(|_| width <= WIDEST_PACKED || width == 64).ok_or(MALFORMED)?;
        let bytes = take_padded(reader, (len as usize).div_ceil(8).saturating_mul(width as usize))?;
        Ok(Self { bytes, base, slope, mask: u64::MAX.unbounded_shr(64 - width), len, width })
    }

    /// The integers from 0 up to `len`.
    pub(crate) fn counting(len: usize) -> Self {
        Self { bytes: &[], base: 0, slope: 1, mask: 0, len: len as u32, width: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// The integer that they all are, if they are.
    #[inline]
    pub(crate) fn constant(&self) -> Option<i64> {
        (self.width == 0 && self.slope == 0).then_some(self.base)
    }

    #[inline(always)]
    pub(crate) fn get(&self, at: usize) -> i64 {
        let line = self.base.wrapping_add(self.slope.wrapping_mul(at as i64));
        if self.width == 0 {
            return line;
        }
        let bit = at.wrapping_mul(self.width as usize);
        let word =
            self.bytes.get(bit / 8..).and_then(<[u8]>::first_chunk).map_or(0, |&it| u64::from_le_bytes(it));
        line.wrapping_add((word >> (bit % 8) & self.mask) as i64)
    }

    /// [`get`](Self::get), for a place in another array.
    #[inline(always)]
    pub(crate) fn index(&self, at: usize) -> usize {
        self.get(at) as u32 as usize
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, at: usize) {
        if self.width > 0 {
            prefetch(self.bytes.as_ptr().wrapping_add(at.wrapping_mul(self.width as usize) / 8), 1);
        }
    }

    /// Replaces `out` with all of them.
    pub(crate) fn unpack(&self, out: &mut Vec<i64>) {
        out.resize(self.len().next_multiple_of(8), 0);
        let packed =
            Packed { bytes: self.bytes, width: self.width as usize, base: self.base, slope: self.slope };
        if let Some(constant) = self.constant() {
            out.fill(constant);
        } else if !simd::unpack(packed, out.as_chunks_mut().0) {
            out.iter_mut().enumerate().for_each(|(at, slot)| *slot = self.get(at));
        }
        out.truncate(self.len());
    }
}

#[test]
fn integers_of_every_width_and_slope_come_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for (width, len) in (0..=64).flat_map(|width| [0, 1, 2, 7, 8, 9, 100].map(|len| (width, len))) {
        for slope in [0, 3, -1000, i64::MAX] {
            let base = random.i64(..);
            let mut integer = |at| {
                base.wrapping_add(slope.wrapping_mul(at))
                    .wrapping_add(random.u64(..).unbounded_shr(64 - width) as i64)
            };
            let integers: Vec<_> = (0..len).map(&mut integer).collect();
            let mut bytes = Vec::new();
            Integers::encode(&integers, &mut bytes);
            bytes.extend([0; crate::parts::PADDING]);
            let (packed, mut unpacked) =
                (Integers::decode(&mut Reader::new(&bytes), integers.len()).unwrap(), vec![5]);
            packed.unpack(&mut unpacked);
            assert_eq!(unpacked, integers);
            assert!((0..integers.len()).all(|at| packed.get(at) == integers[at]));
        }
    }
}
