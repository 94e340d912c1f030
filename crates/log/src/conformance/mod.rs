//! The one suite that every [`LogStore`](crate::LogStore) passes.
//!
//! ```
//! use std::sync::Arc;
//! use keyfold_log::{MemoryStore, conformance};
//!
//! conformance::run_matching("tombstone", &|clock| Arc::new(MemoryStore::with_clock(clock)));
//! ```

mod case;
mod compaction;
mod fences;
mod reading;
mod sets;
mod tail;
mod writing;

use std::panic::{AssertUnwindSafe, catch_unwind};

use case::Subject;
pub use case::{OpenStore, batch};
pub use tail::{OwnedRecord, Tail};

/// Runs every case that the store's [`Abilities`](crate::Abilities) allow, and prints what became of each.
///
/// # Panics
/// If a case fails.
pub fn run(open: OpenStore<'_>) {
    run_matching("", open);
}

/// [`run`], for the cases whose names contain `pattern`.
pub fn run_matching(pattern: &str, open: OpenStore<'_>) {
    let cases = [reading::CASES, writing::CASES, fences::CASES, sets::CASES, compaction::CASES].concat();
    let (mut passed, mut failed) = (0, Vec::new());
    for case in cases.iter().filter(|case| case.name.contains(pattern)) {
        let subject = Subject::new(open);
        if !(case.needs)(subject.store.abilities()) {
            println!("{}: left out, since the store lacks what it needs", case.name);
        } else if catch_unwind(AssertUnwindSafe(|| (case.run)(&subject))).is_ok() {
            println!("{}: passed", case.name);
            passed += 1;
        } else {
            println!("{}: FAILED", case.name);
            failed.push(case.name);
        }
    }
    assert!(failed.is_empty(), "failed: {failed:?}");
    assert!(passed > 0, "no case matches {pattern:?}");
}
