//! What the cases are made of.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use crate::{Abilities, Batch, Clock, Fence, Log, LogStore, Settings, Writer};

/// Opens the store under test. Cases use names of their own, so it may be the same store each time.
/// Only a store that compacts on demand need heed the clock.
pub type OpenStore<'a> = &'a dyn Fn(Clock) -> Arc<dyn LogStore>;

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) needs: fn(Abilities) -> bool,
    pub(super) run: fn(&Subject),
}

/// Lists functions as cases, each with the ability that it needs, if any.
macro_rules! cases {
    ($($run:ident $(if $ability:ident)?),* $(,)?) => {
        pub(super) const CASES: &[Case] = &[$(Case {
            name: stringify!($run),
            needs: |_abilities| true $(&& _abilities.$ability)?,
            run: $run,
        }),*];
    };
}
pub(super) use cases;

/// The store, as one case sees it.
pub(super) struct Subject {
    pub(super) store: Arc<dyn LogStore>,
    pub(super) prefix: String,
    clock_skew_ms: Arc<AtomicI64>,
}

impl Subject {
    pub(super) fn new(open: OpenStore<'_>) -> Self {
        let clock_skew_ms = Arc::new(AtomicI64::new(0));
        let (system, skew) = (Clock::default(), clock_skew_ms.clone());
        let store = open(Clock::from_fn(move || system.now_ms() + skew.load(Ordering::SeqCst)));
        Self { store, prefix: format!("conformance-{:08x}", fastrand::u32(..)), clock_skew_ms }
    }

    pub(super) fn name(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    /// A new log of one partition, and its writer.
    pub(super) fn log(&self, name: &str) -> (Arc<dyn Log>, Arc<dyn Writer>) {
        self.log_with(name, Settings { partitions: Some(1), ..Settings::default() })
    }

    pub(super) fn log_with(&self, name: &str, settings: Settings) -> (Arc<dyn Log>, Arc<dyn Writer>) {
        let log = self.store.create(&self.name(name), &settings).unwrap();
        let writer = log.writer().unwrap();
        (log, writer)
    }

    pub(super) fn acquire(&self, role: &str) -> Arc<dyn Fence> {
        self.store.acquire(&self.name(role), Duration::from_secs(20)).unwrap()
    }

    /// A writer that may begin transactions.
    pub(super) fn transactional_writer(&self, log: &dyn Log) -> Arc<dyn Writer> {
        if self.store.abilities().conditional_appends {
            log.writer().unwrap()
        } else {
            self.acquire("transactions").writer(log).unwrap()
        }
    }

    pub(super) fn step_clock(&self, hours: i64) {
        self.step_clock_ms(hours * 3_600_000);
    }

    pub(super) fn step_clock_ms(&self, ms: i64) {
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
