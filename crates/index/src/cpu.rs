//! Hints about memory, and a search of heads that uses AVX-512 where the processor has it.
//!
//! Unsafe because these instructions take raw pointers, and not every processor has them. With them
//! a batched get among a million keys is over twice as fast as single ones.
#![allow(unsafe_code)]

use std::ops::Range;

pub(crate) const CACHE_LINE: usize = 64;

/// Starts loading the `len` bytes at `start`, which need not be valid: nothing is read.
#[inline(always)]
pub fn prefetch(start: *const u8, len: usize) {
    for line in 0..len.div_ceil(CACHE_LINE) {
        let address = start.wrapping_add(line * CACHE_LINE);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and SSE is part of x86-64.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch never faults, and changes no register or memory.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
        let _ = address;
    }
}

/// Starts loading `items`.
#[inline(always)]
pub fn prefetch_all<T>(items: &[T]) {
    let start = items.as_ptr().cast::<u8>();
    // Items that start in mid-line reach into one more.
    prefetch(start, start.addr() % CACHE_LINE + size_of_val(items));
}

/// Moves `list` to where `capacity` items fit, on huge pages if it is large enough.
pub fn relocate<T: Copy>(list: &mut Vec<T>, capacity: usize) {
    let mut larger = Vec::with_capacity(capacity);
    prefer_huge_pages(&mut larger);
    larger.extend_from_slice(list);
    *list = larger;
}

/// Asks for huge pages behind `list`, if it is large enough to hold some.
pub fn prefer_huge_pages<T>(list: &mut Vec<T>) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, len) = (list.as_mut_ptr().cast::<u8>(), list.capacity() * size_of::<T>());
    let skip = start.addr().wrapping_neg() % HUGE_PAGE;
    let whole = len.saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
    #[cfg(target_os = "linux")]
    if whole > 0 {
        use rustix::mm::{Advice, madvise};
        // SAFETY: the range lies within the list, and this advice leaves its contents alone.
        let _ = unsafe { madvise(start.add(skip).cast(), whole, Advice::LinuxHugepage) };
    }
    let _ = whole;
}

/// The most heads that [`equal_range`] takes.
pub(crate) const MAX_HEADS: usize = 64;

/// Where the sorted `heads` equal `head`. An empty range says where it would go.
#[inline(always)]
pub(crate) fn equal_range(heads: &[u32], head: u32) -> Range<usize> {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx512bw") {
        // SAFETY: every processor with AVX-512BW has the other features too.
        return unsafe { equal_range_avx512(heads, head) };
    }
    equal_range_portable(heads, head)
}

#[inline]
fn equal_range_portable(heads: &[u32], head: u32) -> Range<usize> {
    let start = heads.partition_point(|&other| other < head);
    match heads[start..] {
        [_, second, ..] if second == head => start..heads.partition_point(|&other| other <= head),
        [first, ..] => start..start + usize::from(first == head),
        [] => start..start,
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,bmi2,popcnt")]
fn equal_range_avx512(heads: &[u32], head: u32) -> Range<usize> {
    use std::arch::x86_64::*;
    let (present, head) = (_bzhi_u64(u64::MAX, heads.len() as u32), _mm512_set1_epi32(head as i32));
    let (mut below, mut not_above) = (0, 0);
    let mut count = |at: usize| {
        let lanes = (present >> at) as u16;
        // SAFETY: only the lanes in the mask are read, and those are within `heads`.
        let some = unsafe { _mm512_maskz_loadu_epi32(lanes, heads.as_ptr().wrapping_add(at).cast()) };
        below += _mm512_mask_cmplt_epu32_mask(lanes, some, head).count_ones() as usize;
        not_above += _mm512_mask_cmple_epu32_mask(lanes, some, head).count_ones() as usize;
    };
    count(0);
    count(16);
    if heads.len() > 32 {
        count(32);
        count(48);
    }
    below..not_above
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_searches_count_like_a_loop() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (len, shift) = (rng.usize(..=MAX_HEADS), rng.u32(24..32));
            let mut draw = || (rng.i32(..) >> shift) as u32;
            let (head, mut heads) = (draw(), (0..len).map(|_| draw()).collect::<Vec<_>>());
            heads.sort_unstable();
            let right =
                heads.iter().filter(|&&h| h < head).count()..heads.iter().filter(|&&h| h <= head).count();
            assert_eq!(
                (equal_range(&heads, head), equal_range_portable(&heads, head)),
                (right.clone(), right)
            );
        }
    }
}
