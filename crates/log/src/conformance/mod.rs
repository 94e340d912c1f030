//! The one suite that every [`LogStore`] passes.
//!
//! ```
//! use std::sync::Arc;
//! use keyfold_log::{MemoryStore, conformance};
//!
//! conformance::run_matching("tombstone", &|clock| Arc::new(MemoryStore::with_clock(clock)));
//! ```

mod compaction;
mod fences;
mod reading;
mod tail;
mod writing;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

pub use tail::{OwnedRecord, Tail};

use crate::{Abilities, Batch, Clock, Fence, Log, LogStore, Settings, Writer};

/// Opens the store under test. Cases use names of their own, so it may be the same store each time.
/// Only a store that compacts on demand need heed the clock.
pub type OpenStore<'a> = &'a dyn Fn(Clock) -> Arc<dyn LogStore>;

/// Runs every case that the store's [`Abilities`] allow, and prints what became of each.
///
/// # Panics
/// If a case fails.
pub fn run(open: OpenStore<'_>) {
    run_matching("", open);
}

/// [`run`], for the cases whose names contain `pattern`.
pub fn run_matching(pattern: &str, open: OpenStore<'_>) {
    let cases = [reading::CASES, writing::CASES, fences::CASES, compaction::CASES].concat();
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

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    needs: fn(Abilities) -> bool,
    run: fn(&Subject),
}

/// Lists functions as cases, each with the ability that it needs, if any.
macro_rules! cases {
    ($($run:ident $(if $ability:ident)?),* $(,)?) => {
        pub(super) const CASES: &[super::Case] = &[$(super::Case {
            name: stringify!($run),
            needs: |_abilities| true $(&& _abilities.$ability)?,
            run: $run,
        }),*];
    };
}
use cases;

/// The store, as one case sees it.
struct Subject {
    store: Arc<dyn LogStore>,
    prefix: String,
    clock_skew_ms: Arc<AtomicI64>,
}

impl Subject {
    fn new(open: OpenStore<'_>) -> Self {
        let clock_skew_ms = Arc::new(AtomicI64::new(0));
        let (system, skew) = (Clock::default(), clock_skew_ms.clone());
        let store = open(Clock::from_fn(move || system.now_ms() + skew.load(Ordering::SeqCst)));
        Self { store, prefix: format!("conformance-{:08x}", fastrand::u32(..)), clock_skew_ms }
    }

    fn name(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    /// A new log of one partition, and its writer.
    fn log(&self, name: &str) -> (Arc<dyn Log>, Arc<dyn Writer>) {
        self.log_with(name, Settings { partitions: Some(1), ..Settings::default() })
    }

    fn log_with(&self, name: &str, settings: Settings) -> (Arc<dyn Log>, Arc<dyn Writer>) {
        let log = self.store.create(&self.name(name), &settings).unwrap();
        let writer = log.writer().unwrap();
        (log, writer)
    }

    fn acquire(&self, role: &str) -> Arc<dyn Fence> {
        self.store.acquire(&self.name(role), Duration::from_secs(20)).unwrap()
    }

    /// A writer that may begin transactions.
    fn transactional_writer(&self, log: &dyn Log) -> Arc<dyn Writer> {
        if self.store.abilities().conditional_appends {
            log.writer().unwrap()
        } else {
            self.acquire("transactions").writer(log).unwrap()
        }
    }

    fn step_clock(&self, hours: i64) {
        self.step_clock_ms(hours * 3_600_000);
    }

    fn step_clock_ms(&self, ms: i64) {
        self.clock_skew_ms.fetch_add(ms, Ordering::SeqCst);
    }
}

/// `"a=1 b"` puts `a` and deletes `b`.
pub fn batch(writes: &str) -> Batch {
    let mut batch = Batch::new();
    for write in writes.split_whitespace() {
        match write.split_once('=') {
            Some((key, value)) => batch.put(key, value),
            None => batch.delete(write),
        };
    }
    batch
}
