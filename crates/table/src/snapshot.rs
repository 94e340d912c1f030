//! The table at one position and one instant.

use std::borrow::Cow;
use std::sync::Arc;

use keyfold_index::{Direction, KeyRange};
use keyfold_log::{Position, Record};
use keyfold_rows::{Fields, Filter};
use keyfold_runtime::{Budget, CancelToken, Job, Pool, Queue, check_cancelled, cores};
use parking_lot::Mutex;

use crate::indexes::ReadyIndex;
use crate::layers::TableLayers;
use crate::lsm::Lsm;
use crate::matches::{KEYS_BETWEEN_CHECKS, Matches};
use crate::memory::ReleaseOnDrop;
use crate::table_log::{Build, TableLog};
use crate::{Error, FieldScanner, Result, Row, Rows, Scan, ScanPart, entry, field_scan};

const ROWS_WORTH_THREADS: u64 = 50_000;

/// The table at one position, without the rows that had outlived its `ttl` when the snapshot was taken.
///
/// It never changes, takes no lock, and costs nothing to clone. While it is held, the rows that have since been
/// overwritten are too, and they count against the readers' share of the memory budget.
#[derive(Clone)]
pub struct Snapshot {
    contents: Arc<Contents>,
    /// Rows with this timestamp or an earlier one have expired.
    horizon: i64,
}

struct Contents {
    source: Arc<TableLog>,
    build: Build,
    layers: TableLayers,
    indexes: Vec<ReadyIndex>,
    /// After `layers` and `indexes`, so that the budget sees them gone.
    _release: ReleaseOnDrop,
    /// [`Lsm::churn`] when it was taken.
    churn: u64,
    position: Position,
    keyless_records: u64,
}

impl Snapshot {
    pub(crate) fn new(
        source: Arc<TableLog>,
        lsm: &Lsm,
        position: Position,
        keyless_records: u64,
        horizon: i64,
    ) -> Self {
        let contents = Contents {
            build: source.build(),
            layers: lsm.layers(),
            indexes: lsm.ready_indexes(),
            churn: lsm.churn(),
            _release: ReleaseOnDrop(Arc::clone(&source.memory)),
            source,
            position,
            keyless_records,
        };
        Self { contents: Arc::new(contents), horizon }
    }

    /// At most how many bytes it keeps alive that the table no longer needs, and a measure of its age.
    pub(crate) fn pinned(&self) -> (usize, u64) {
        self.source().memory.pinned_since(self.contents.churn)
    }

    /// The same position at another instant.
    pub(crate) fn with_horizon(&self, horizon: i64) -> Self {
        Self { contents: Arc::clone(&self.contents), horizon }
    }

    pub(crate) fn horizon(&self) -> i64 {
        self.horizon
    }

    /// Where it stands in the log.
    pub fn position(&self) -> &Position {
        &self.contents.position
    }

    /// The memory budget of its store, for queries over it.
    pub fn budget(&self) -> &Budget {
        &self.source().budget
    }

    /// How many records up to here were skipped for having no key.
    pub fn keyless_records(&self) -> u64 {
        self.contents.keyless_records
    }

    /// The row of `key`. Its value is lent, unless it had to be rebuilt from columns.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Row<Cow<'_, [u8]>>>> {
        Ok(self.entry(key.as_ref())?.and_then(|stored| entry::into_unexpired(stored, self.horizon)))
    }

    /// The row of each of `keys`. On a large table this is faster than a `get` for each.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Row<Cow<'_, [u8]>>>>> {
        let entries = self.contents.layers.get_batch(keys).map_err(|cause| self.damage(cause))?;
        Ok(entries.into_iter().map(|stored| entry::into_unexpired(stored?, self.horizon)).collect())
    }

    /// The rows that `scan` selects.
    pub fn scan(&self, scan: &Scan) -> Rows {
        Rows::new(self.matches(scan, &key_range(scan)))
    }

    /// How many rows `scan` selects. A large table is counted on every core.
    pub fn count(&self, scan: &Scan) -> Result<u64> {
        let stored: u64 = self.contents.layers.runs().map(|run| run.len()).sum();
        if scan.limit.is_some() || stored < ROWS_WORTH_THREADS {
            return self.matches(scan, &key_range(scan)).count();
        }
        let (queue, token) = (Queue::new(Pool::scans()), CancelToken::current().unwrap_or_default());
        let parts = Arc::new(Mutex::new(field_scan::parts_of(self, scan, &key_range(scan), 4 * cores())?));
        let counter = || {
            let (parts, token) = (Arc::clone(&parts), token.clone());
            let mut scanner = FieldScanner::new(self, &scan.filter, &Fields::default());
            move || {
                token.run(|| std::iter::from_fn(|| parts.lock().pop()).map(|part| scanner.count(part)).sum())
            }
        };
        let others: Vec<Job<Result<u64>>> = (1..cores()).map(|_| queue.spawn(counter())).collect();
        std::iter::once(counter()()).chain(others.into_iter().map(Job::wait)).sum()
    }

    /// The rows that match `filter`, in no order, for [`FieldScanner`]s to read side by side. Each kind of layer gives
    /// about so many `parts`.
    pub fn scan_parts(&self, filter: &Filter, parts: usize) -> Result<Vec<ScanPart>> {
        let scan = Scan::from(filter.clone());
        self.source().memory.record_scan();
        field_scan::parts_of(self, &scan, &key_range(&scan), parts)
    }

    /// Gives the key and timestamp of each row that matches `filter`.
    pub(crate) fn for_each_timestamp(
        &self,
        filter: &Filter,
        visit: impl FnMut(&[u8], i64) -> Result<()>,
    ) -> Result<()> {
        let scan = Scan::from(filter.clone());
        self.matches(&scan, &key_range(&scan)).for_each_timestamp(visit)
    }

    fn matches(&self, scan: &Scan, range: &KeyRange) -> Matches {
        Matches::new(self, scan, range)
    }

    #[inline]
    pub(crate) fn layers(&self) -> &TableLayers {
        &self.contents.layers
    }

    #[inline]
    pub(crate) fn indexes(&self) -> &[ReadyIndex] {
        &self.contents.indexes
    }

    /// A number that is higher in each snapshot that has more writes.
    pub(crate) fn sequence(&self) -> u64 {
        self.contents.churn
    }

    #[inline]
    pub(crate) fn entry(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        self.contents.layers.get(key).map_err(|cause| self.damage(cause))
    }

    /// Visits each key with its entry, in order, even if a tombstone won.
    pub(crate) fn for_each_entry(&self, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let mut cursor = self.contents.layers.cursor(&key_range(&Scan::all()), Direction::Forward);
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

    #[cold]
    pub(crate) fn damage(&self, cause: keyfold_index::Error) -> Error {
        self.source().damage_in(self.contents.build, cause)
    }

    /// Whether a rebuild has been called for since it was taken.
    pub(crate) fn predates_rebuild(&self) -> bool {
        !self.source().is_sound(self.contents.build)
    }

    pub(crate) fn source(&self) -> &TableLog {
        &self.contents.source
    }

    /// The key of the row that `record` is about.
    pub(crate) fn row_key<'a>(&self, record: &Record<'a>) -> Result<Option<Cow<'a, [u8]>>> {
        Ok(self.source().effect(record)?.map(|(key, _)| key))
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Snapshot").field(self.position()).finish()
    }
}

fn key_range(scan: &Scan) -> KeyRange {
    let bounds = KeyRange::new(scan.from.as_deref().unwrap_or_default(), scan.to.as_deref());
    bounds.intersect(&KeyRange::bounds(scan.filter.key_bounds()))
}
