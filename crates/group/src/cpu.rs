//! Hints to the processor. None changes a result.
//!
//! Unsafe because wide instructions must be checked for.
#![allow(unsafe_code)]

pub(crate) use keyfold_index::{prefer_huge_pages, prefetch_all, relocate};

/// Starts loading `item`.
#[inline(always)]
pub(crate) fn prefetch<T>(item: Option<&T>) {
    if let Some(item) = item {
        keyfold_index::prefetch(std::ptr::from_ref(item).cast(), 1);
    }
}

/// Starts loading both ends of `items`, which are all of it if it is short.
#[inline(always)]
pub(crate) fn prefetch_ends<T>(items: &[T]) {
    prefetch(items.first());
    prefetch(items.last());
}

/// Runs `kernel`, compiled for the widest vectors that this processor has. It must be inlined.
#[inline(always)]
pub(crate) fn vectorized<T>(kernel: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn with_avx512<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has the feature.
            return unsafe { with_avx512(kernel) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { with_avx2(kernel) };
        }
    }
    kernel()
}
