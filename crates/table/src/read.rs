//! Scans and counts of a snapshot.

use std::sync::Arc;

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::Filter;
use keyfold_runtime::{CancelToken, Job, Pool, Queue, check_cancelled, cores};
use parking_lot::Mutex;

use crate::matches::{KEYS_BETWEEN_CHECKS, Matches};
use crate::{FieldScanner, Purpose, Result, Rows, Scan, ScanPlan, Snapshot, field_scan};

const ROWS_WORTH_THREADS: u64 = 50_000;

impl Snapshot {
    /// How it would read what the [bound](Self::bind) `scan` selects: through whichever index is cheapest, if any is
    /// cheaper than the table.
    pub fn plan<'a>(&'a self, scan: &'a Scan, purpose: Purpose) -> Result<ScanPlan<'a>> {
        ScanPlan::new(self, scan, purpose)
    }

    /// The rows that `scan` selects.
    pub fn scan(&self, scan: &Scan) -> Rows {
        self.bind(scan)
            .and_then(|scan| Ok(self.plan(&scan, Purpose::Rows)?.rows()))
            .unwrap_or_else(Rows::failing)
    }

    /// How many rows `scan` selects. A large table is counted on every core.
    pub fn count(&self, scan: &Scan) -> Result<u64> {
        let scan = &*self.bind(scan)?;
        let plan = self.plan(scan, Purpose::Count)?;
        if plan.is_table_scan() { self.count_range(scan, &scan.key_range()) } else { plan.count() }
    }

    /// Reads `range` of the table in key order, with no index.
    pub(crate) fn scan_range(&self, scan: &Scan, range: &KeyRange) -> Rows {
        Rows::new(Matches::new(self, scan, range))
    }

    fn count_range(&self, scan: &Scan, range: &KeyRange) -> Result<u64> {
        let stored: u64 = self.layers().runs().map(|run| run.len()).sum();
        if scan.limit.is_some() || stored < ROWS_WORTH_THREADS || scan.filter.can_fail() {
            return Matches::new(self, scan, range).count();
        }
        if !scan.filter.fields().is_empty() {
            self.source().memory.record_scan();
        }
        let (queue, token) = (Queue::new(Pool::scans()), CancelToken::current().unwrap_or_default());
        let parts =
            Arc::new(Mutex::new(field_scan::parts_of(self, std::slice::from_ref(range), 4 * cores())?));
        let counter = || {
            let (parts, token) = (Arc::clone(&parts), token.clone());
            let mut scanner = FieldScanner::new(&self.clone().into(), &scan.filter, &[]);
            move || {
                token.run(|| std::iter::from_fn(|| parts.lock().pop()).map(|part| scanner.count(part)).sum())
            }
        };
        let others: Vec<Job<Result<u64>>> = (1..cores()).map(|_| queue.spawn(counter())).collect();
        std::iter::once(counter()()).chain(others.into_iter().map(Job::wait)).sum()
    }

    /// Gives the key and timestamp of each row that matches `filter`.
    pub fn for_each_timestamp(
        &self,
        filter: &Filter,
        visit: impl FnMut(&[u8], i64) -> Result<()>,
    ) -> Result<()> {
        let scan = Scan::from(filter.clone());
        Matches::new(self, &scan, &scan.key_range()).for_each_timestamp(visit)
    }

    /// Visits each key with its entry, in order, even if a tombstone won.
    pub(crate) fn for_each_entry(&self, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut cursor = self.layers().cursor(&KeyRange::all(), Direction::Forward);
        let mut passed = 0_u32;
        while let Some((key, stored)) = cursor.next_entry().map_err(|cause| self.damage(cause))? {
            passed = passed.wrapping_add(1);
            if passed.is_multiple_of(KEYS_BETWEEN_CHECKS) {
                check_cancelled()?;
            }
            visit(key, stored.unwrap_or_default());
        }
        Ok(())
    }
}
