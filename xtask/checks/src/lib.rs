//! Checks that span keyfold's crates: the targets of `cargo xtask fuzz`, the random queries of `cargo xtask sql`, and
//! what they share with `cargo xtask stress`. They use keyfold as any program would, and nothing depends on them.

pub mod folder;
pub mod fuzz;
#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
#[path = "../../../benches/src/heap.rs"]
pub mod heap;
pub mod sql;

#[global_allocator]
static HEAP: heap::CountingAllocator = heap::CountingAllocator;
