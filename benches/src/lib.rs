//! What the benchmark suites share: options, repeated timing, a heap counter, inputs, the peers in Python and Java, and the report.

pub mod db_benchmark;
mod files;
mod heap;
mod java;
mod peer;
mod program;
mod python;
mod report;
mod sample;
pub mod shapes;

pub use files::{disk_mib, kept_file, kept_folder};
pub use heap::{CountingAllocator, heap_bytes, peak_heap_during};
pub use java::start_java;
pub use peer::PeerProcess;
pub use program::Program;
pub use python::Python;
pub use report::{Line, Options, Part, Report, run_parts};
pub use sample::{Sample, in_turns, seconds, settle};
