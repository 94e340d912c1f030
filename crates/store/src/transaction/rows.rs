//! A transaction's scan: the snapshot's rows, merged with its own writes.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use keyfold_table::{Error, ErrorKind, Result, RowDigest, Scan, ScanCondition};
use parking_lot::Mutex;

use super::AsyncRows;
use super::conflict::Conflict;

/// The last write of each key. `None` is a delete.
pub(super) type OwnWrites = BTreeMap<Bytes, Option<Bytes>>;

/// Those of `writes` that `scan` may meet.
pub(super) fn writes_within(scan: &Scan, writes: &OwnWrites) -> OwnWrites {
    let keys = scan.key_range();
    let onward = writes.range::<[u8], _>((Bound::Included(keys.start()), Bound::Unbounded));
    onward
        .take_while(|(key, _)| keys.contains(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// How far a scan of the snapshot has been read. Its rows and its transaction share it.
#[derive(Clone)]
pub(super) struct ScanProgress(Arc<Mutex<Progress>>);

struct Progress {
    scan: Scan,
    rows: u64,
    digest: RowDigest,
    has_ended: bool,
    /// The rest of its rows in a later snapshot, until its reader takes them over.
    moved: Option<Box<dyn AsyncRows>>,
}

/// A scan in a later snapshot, which has given the same rows so far.
pub(super) struct Repeated {
    progress: ScanProgress,
    rest: Box<dyn AsyncRows>,
    /// How many rows were compared, and whether that was all.
    extent: (u64, bool),
}

impl Repeated {
    /// Lets go of its rows, unless the scan may be or has been read further.
    pub(super) fn if_open(self) -> Option<Self> {
        let is_held = Arc::strong_count(&self.progress.0) > 2;
        let progress = self.progress.0.lock();
        let is_open = (is_held && !progress.has_ended) || (progress.rows, progress.has_ended) != self.extent;
        drop(progress);
        is_open.then_some(self)
    }

    /// Has the scan go on in the later snapshot. It returns false if more of it has been read since it was compared.
    pub(super) fn take_over(self) -> bool {
        let mut progress = self.progress.0.lock();
        progress.moved = Some(self.rest);
        (progress.rows, progress.has_ended) == self.extent
    }
}

impl ScanProgress {
    /// A scan of the snapshot that gives enough rows for `scan`, however many of them `writes` hide.
    pub(super) fn new(scan: &Scan, writes: &OwnWrites) -> Self {
        let scan =
            Scan { limit: scan.limit.map(|limit| limit.saturating_add(writes.len() as u64)), ..scan.clone() };
        Self(Arc::new(Mutex::new(Progress {
            scan,
            rows: 0,
            digest: RowDigest::default(),
            has_ended: false,
            moved: None,
        })))
    }

    pub(super) fn scan(&self) -> Scan {
        self.0.lock().scan.clone()
    }

    pub(super) fn is_open(&self) -> bool {
        Arc::strong_count(&self.0) > 1 && !self.0.lock().has_ended
    }

    /// That the rows which were read are as they were. Those beyond them may change.
    pub(super) fn condition(&self) -> Option<ScanCondition> {
        let Progress { scan, rows, digest, has_ended, .. } = &*self.0.lock();
        let limit = if *has_ended { scan.limit } else { Some(*rows) };
        (limit != Some(0))
            .then(|| ScanCondition { scan: Scan { limit, ..scan.clone() }, digest: digest.finish() })
    }

    /// Reads `rows`, the same scan in a later snapshot, as far as this has been read. It gives `None` if they differ.
    pub(super) async fn repeat(&self, mut rows: Box<dyn AsyncRows>) -> Result<Option<Repeated>> {
        let (count, has_ended, digest) = {
            let progress = self.0.lock();
            (progress.rows, progress.has_ended, progress.digest.finish())
        };
        let mut found = RowDigest::default();
        for _ in 0..count + u64::from(has_ended) {
            let Some((key, value)) = next_stored(&mut *rows).await? else { break };
            found.add(&key, &value);
        }
        Ok((found.finish() == digest).then(|| Repeated {
            progress: self.clone(),
            rest: rows,
            extent: (count, has_ended),
        }))
    }

    fn take_moved(&self) -> Option<Box<dyn AsyncRows>> {
        self.0.lock().moved.take()
    }

    /// Returns false, and notes nothing, if the scan has moved while `row` was being read.
    fn note(&self, row: Option<&(Bytes, Bytes)>) -> bool {
        let mut progress = self.0.lock();
        if progress.moved.is_some() {
            return false;
        }
        match row {
            Some((key, value)) => {
                progress.digest.add(key, value);
                progress.rows += 1;
            }
            None => progress.has_ended = true,
        }
        true
    }
}

/// A snapshot ends with its connection, so a scan that loses that is a reason to start again.
async fn next_stored(rows: &mut dyn AsyncRows) -> Result<Option<(Bytes, Bytes)>> {
    rows.next().await.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => {
            Error::new(ErrorKind::ConditionFailed, format!("the snapshot has ended, so start again: {error}"))
        }
        _ => error,
    })
}

/// The rows of a scan in an [`AsyncTransaction`](super::AsyncTransaction).
pub struct TransactionRows {
    scan: Scan,
    /// `None` once no more of the snapshot's rows will be read.
    stored: Option<(Box<dyn AsyncRows>, ScanProgress)>,
    /// The snapshot's next row, if it has been read.
    ahead: Option<(Bytes, Bytes)>,
    /// The transaction's writes in its range when it began. It does not see later ones.
    writes: OwnWrites,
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
        writes: OwnWrites,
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
            if let Some(moved) = progress.take_moved() {
                *rows = moved;
            }
            let row = self.conflict.note(next_stored(&mut **rows).await)?;
            if !progress.note(row.as_ref()) {
                continue;
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_takes_only_the_writes_in_its_range() {
        let writes = OwnWrites::from_iter(["a", "b", "b/1", "c", "d"].map(|key| (key.into(), None)));
        let within = |scan| Vec::from_iter(writes_within(&scan, &writes).into_keys());
        assert_eq!(within(Scan::all().starting_at("b").before("d").reversed()), ["b", "b/1", "c"]);
        assert_eq!(within(keyfold_rows::Filter::all().prefix("b/").unwrap().into()), ["b/1"]);
        assert!(within(Scan::all().starting_at("d").before("b")).is_empty());
    }
}
