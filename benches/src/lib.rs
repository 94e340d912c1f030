//! What the benchmark suites share: options, repeated timing, a heap counter, inputs, the Python peers and the report.

pub mod db_benchmark;
mod files;
mod heap;
mod program;
mod python;
mod report;
mod sample;
pub mod shapes;

pub use files::{disk_mib, kept_file, kept_folder};
pub use heap::{CountingAllocator, heap_bytes, peak_heap_during};
pub use program::Program;
pub use python::Python;
pub use report::{Line, Options, Part, Report, run_parts};
pub use sample::{Sample, in_turns, seconds, settle};
