//! Keeps glibc's allocator from filling a limited address space with arenas.
//!
//! It sets aside 64 MiB for each of up to eight arenas a core. Under `ulimit -v 2097152` on two cores that is half of
//! the space, which the memory budget was counting on. Unsafe because `mallopt` is a C function.
#![allow(unsafe_code)]

/// Call it before any thread is started.
pub(crate) fn fit_address_space() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if keyfold::runtime::is_address_space_limited() {
        // SAFETY: it takes two integers, and no other thread is allocating.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 2) };
    }
}
