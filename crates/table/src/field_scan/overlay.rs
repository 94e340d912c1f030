//! A snapshot as a transaction's own writes would leave it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use keyfold_index::KeyRange;
use parking_lot::Mutex;

use crate::statistics::Statistics;
use crate::table_log::NO_HORIZON;
use crate::{Result, Row, Snapshot};

/// Writes that are not yet committed. `None` deletes a row.
pub type PendingWrites = BTreeMap<Bytes, Option<Bytes>>;

/// The rows of a snapshot, if there is one, as some writes would leave them. Clones share what has been learnt of them.
#[derive(Clone, Debug)]
pub struct Overlay {
    pub(super) snapshot: Option<Snapshot>,
    pub(super) writes: Arc<PendingWrites>,
    /// `None` if it has just the rows of the snapshot's layers, and so shares their statistics.
    statistics: Option<Arc<Mutex<Statistics>>>,
}

impl Overlay {
    /// Lays `writes` over `snapshot`.
    pub fn new(snapshot: Option<Snapshot>, writes: Arc<PendingWrites>) -> Self {
        let shares = writes.is_empty() && snapshot.as_ref().is_some_and(|it| it.horizon() == NO_HORIZON);
        Self { snapshot, writes, statistics: (!shares).then(Arc::default) }
    }

    /// What lies under the writes.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    /// The writes.
    pub fn writes(&self) -> &PendingWrites {
        &self.writes
    }

    /// About how many rows it has, without reading any. A key counts once for each layer that has it.
    pub fn size(&self) -> u64 {
        let layers = self.snapshot.iter().map(Snapshot::layers);
        let stored = layers.map(|layers| {
            let in_rows = layers.maps().iter().map(|map| map.len() as u64);
            in_rows.chain(layers.runs().map(|run| run.len())).sum::<u64>()
        });
        stored.sum::<u64>() + self.writes.len() as u64
    }

    pub(super) fn statistics(&self) -> parking_lot::MutexGuard<'_, Statistics> {
        let shared = || self.snapshot.as_ref().map(Snapshot::statistics);
        self.statistics.as_deref().or_else(shared).expect("with no snapshot it has its own").lock()
    }

    pub(super) fn writes_in<'a>(
        &'a self,
        range: &KeyRange,
    ) -> impl Iterator<Item = (&'a Bytes, &'a Option<Bytes>)> + use<'a> {
        let bounds = (Bound::Included(range.start()), range.end().map_or(Bound::Unbounded, Bound::Excluded));
        (!range.is_empty()).then(|| self.writes.range::<[u8], _>(bounds)).into_iter().flatten()
    }

    #[inline]
    pub(super) fn is_written(&self, key: &[u8]) -> bool {
        !self.writes.is_empty() && self.writes.contains_key(key)
    }

    /// The snapshot's row of `key`, unless a write hides it.
    pub(super) fn stored_row(&self, key: &[u8]) -> Result<Option<Row<Cow<'_, [u8]>>>> {
        self.snapshot
            .as_ref()
            .filter(|_| !self.is_written(key))
            .map_or(Ok(None), |snapshot| snapshot.get(key))
    }
}

impl From<Snapshot> for Overlay {
    fn from(snapshot: Snapshot) -> Self {
        Self::new(Some(snapshot), Arc::default())
    }
}
