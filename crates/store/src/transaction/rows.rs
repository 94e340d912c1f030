//! A transaction's scan: the snapshot's rows, merged with its own writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use keyfold_table::{Result, RowDigest, Scan, ScanCondition};
use parking_lot::Mutex;

use super::AsyncRows;
use super::conflict::Conflict;

/// The last write of each key. `None` is a delete.
pub(super) type OwnWrites = BTreeMap<Bytes, Option<Bytes>>;

/// How far a scan of the snapshot has been read. Its rows and its transaction share it.
#[derive(Clone)]
pub(super) struct ScanProgress(Arc<Mutex<Progress>>);

struct Progress {
    scan: Scan,
    rows: u64,
    digest: RowDigest,
    has_ended: bool,
}

impl ScanProgress {
    /// A scan of the snapshot that gives enough rows for `scan`, however many of them `writes` hide.
    pub(super) fn new(scan: &Scan, writes: &OwnWrites) -> Self {
        let scan =
            Scan { limit: scan.limit.map(|limit| limit.saturating_add(writes.len() as u64)), ..scan.clone() };
        Self(Arc::new(Mutex::new(Progress { scan, rows: 0, digest: RowDigest::default(), has_ended: false })))
    }

    pub(super) fn scan(&self) -> Scan {
        self.0.lock().scan.clone()
    }

    pub(super) fn is_open(&self) -> bool {
        Arc::strong_count(&self.0) > 1 && !self.0.lock().has_ended
    }

    /// That the rows which were read are as they were. Those beyond them may change.
    pub(super) fn condition(&self) -> Option<ScanCondition> {
        let Progress { scan, rows, digest, has_ended } = &*self.0.lock();
        let limit = if *has_ended { scan.limit } else { Some(*rows) };
        (limit != Some(0))
            .then(|| ScanCondition { scan: Scan { limit, ..scan.clone() }, digest: digest.finish() })
    }

    fn note(&self, row: Option<&(Bytes, Bytes)>) {
        let mut progress = self.0.lock();
        match row {
            Some((key, value)) => {
                progress.digest.add(key, value);
                progress.rows += 1;
            }
            None => progress.has_ended = true,
        }
    }
}

/// The rows of a scan in an [`AsyncTransaction`](super::AsyncTransaction).
pub struct TransactionRows {
    scan: Scan,
    /// `None` once no more of the snapshot's rows will be read.
    stored: Option<(Box<dyn AsyncRows>, ScanProgress)>,
    /// The snapshot's next row, if it has been read.
    ahead: Option<(Bytes, Bytes)>,
    writes: Arc<OwnWrites>,
    /// The transaction's own rows that the scan selects, each after its place, with the next to give last.
    own: Vec<(Vec<u8>, (Bytes, Bytes))>,
    left: u64,
    conflict: Conflict,
}

impl TransactionRows {
    pub(super) fn new(
        scan: Scan,
        stored: Box<dyn AsyncRows>,
        progress: ScanProgress,
        writes: Arc<OwnWrites>,
        conflict: Conflict,
    ) -> Self {
        let placed = |(key, value): (&Bytes, &Option<Bytes>)| {
            let value = value.as_ref()?;
            Some((scan.position_of(key, value)?, (key.clone(), value.clone())))
        };
        let mut own: Vec<_> = writes.iter().filter_map(placed).collect();
        own.sort_unstable();
        if !scan.reverse {
            own.reverse();
        }
        let left = scan.limit.unwrap_or(u64::MAX);
        Self { scan, stored: Some((stored, progress)), ahead: None, writes, own, left, conflict }
    }

    /// The next key and value.
    pub async fn next(&mut self) -> Result<Option<(Bytes, Bytes)>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.read_ahead().await?;
        let is_own_next = match (self.own.last(), &self.ahead) {
            (Some((own, _)), Some((key, value))) => {
                self.scan.position_of(key, value).is_some_and(|stored| (*own < stored) != self.scan.reverse)
            }
            (own, _) => own.is_some(),
        };
        self.left -= 1;
        if self.left == 0 {
            self.stored = None;
        }
        Ok(if is_own_next { self.own.pop().map(|(_, row)| row) } else { self.ahead.take() })
    }

    async fn read_ahead(&mut self) -> Result<()> {
        while let (None, Some((rows, progress))) = (&self.ahead, &mut self.stored) {
            let row = self.conflict.note(rows.next().await)?;
            progress.note(row.as_ref());
            match row {
                Some((key, _)) if self.writes.contains_key(&key) => {}
                Some(row) => self.ahead = Some(row),
                None => self.stored = None,
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for TransactionRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TransactionRows").finish_non_exhaustive()
    }
}
