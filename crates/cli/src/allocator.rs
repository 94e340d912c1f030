//! Limits the arenas of glibc's allocator, so that a process's memory stays near what the budget counts.
//!
//! By default it makes up to eight for each core. What is freed in one cannot serve another, and each sets aside 64 MiB
//! of address space: on two cores that is half of `ulimit -v 2097152`. Unsafe because `mallopt` is a C function.
#![allow(unsafe_code)]

/// Call it before any thread is started.
pub(crate) fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use keyfold::runtime::{cores, is_address_space_limited};
        let arenas = if is_address_space_limited() { 2 } else { cores().try_into().unwrap_or(i32::MAX) };
        // SAFETY: it takes two integers, and no other thread is allocating.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    }
}
