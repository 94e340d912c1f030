//! One thread's candidates for the first few ranks of each partition.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use keyfold_rows::Column;
use keyfold_runtime::{Reservation, Share};
use keyfold_table::Result;
use smallvec::SmallVec;

use crate::OrderTerm;
use crate::execution::Execution;
use crate::operators::sorting::{Abbreviation, abbreviate, grant};
use crate::packed::{Typed, pack_row};

/// With a higher rank than this, all the rows are sorted.
pub(super) const MOST_LEADERS: u64 = 128;
/// Beaten candidates are not looked for among fewer.
const LEAST_SWEPT: usize = 1 << 12;

type PartitionKey = SmallVec<[u8; 16]>;

/// For each partition it keeps the N best abbreviations of the first term, and drops rows that are after them all.
///
/// That is only a filter. It may keep too many rows, and may take two spellings of a number for two partitions.
pub(super) struct Leaders {
    count: usize,
    /// Whether rows that tie count once.
    is_dense: bool,
    partitions: HashMap<PartitionKey, u32, RandomState>,
    key_bytes: usize,
    /// `count` for each partition, in order.
    best: Vec<Abbreviation>,
    candidates: Vec<Candidate>,
    /// The candidates' packed rows, end to end.
    rows: Vec<u8>,
    /// How many candidates the last sweep left.
    swept: usize,
    reservation: Reservation,
}

#[repr(Rust, packed(8))]
struct Candidate {
    abbreviation: Abbreviation,
    /// The place in `best` that it must not come after.
    bound: usize,
    len: usize,
}

impl Leaders {
    pub(super) fn new(count: usize, is_dense: bool, execution: &Execution) -> Self {
        Self::empty(count, is_dense, execution.budget.reservation(Share::Queries))
    }

    fn empty(count: usize, is_dense: bool, reservation: Reservation) -> Self {
        let (partitions, key_bytes, best, candidates, rows, swept) = Default::default();
        Self { count, is_dense, partitions, key_bytes, best, candidates, rows, swept, reservation }
    }

    /// Takes in so many `rows`, and says whether it has room for more.
    pub(super) fn add(
        &mut self,
        partition: &[usize],
        term: OrderTerm,
        columns: &[Column<'_>],
        rows: usize,
    ) -> bool {
        let (mut abbreviations, mut key) = (Vec::new(), Vec::new());
        abbreviate(term, columns, rows, &mut abbreviations);
        // One loop for each stage lets the processor wait for several rows' memory at once.
        let starts = Vec::from_iter((0..rows).map(|row| {
            key.clear();
            partition.iter().for_each(|&column| Typed::at(&columns[column], row).pack(&mut key));
            self.find(&key) * self.count
        }));
        for (&start, &abbreviation) in starts.iter().zip(&abbreviations) {
            let best = &mut self.best[start..][..self.count];
            if abbreviation < best[self.count - 1] {
                let may_tie =
                    |other: &Abbreviation| !other.is_after(abbreviation) && !abbreviation.is_after(*other);
                if !(self.is_dense && best.iter().any(may_tie)) {
                    let place = best.partition_point(|&other| other <= abbreviation);
                    best.copy_within(place..self.count - 1, place + 1);
                    best[place] = abbreviation;
                }
            }
        }
        for (row, (start, abbreviation)) in starts.into_iter().zip(abbreviations).enumerate() {
            let (bound, before) = (start + self.count - 1, self.rows.len());
            if !abbreviation.is_after(self.best[bound]) {
                pack_row(columns, row, &mut self.rows);
                self.candidates.push(Candidate { abbreviation, bound, len: self.rows.len() - before });
            }
        }
        if self.candidates.len() > 2 * self.swept.max(LEAST_SWEPT) {
            self.sweep();
        }
        let bytes = self.heap_bytes();
        grant(&mut self.reservation, bytes)
    }

    #[inline]
    fn find(&mut self, key: &[u8]) -> usize {
        if let Some(&id) = self.partitions.get(key) {
            return id as usize;
        }
        let (id, key) = (self.partitions.len(), PartitionKey::from_slice(key));
        self.key_bytes += if key.spilled() { key.len() } else { 0 };
        self.partitions.insert(key, id as u32);
        self.best.resize(self.best.len() + self.count, Abbreviation::LAST);
        id
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.partitions.capacity() * size_of::<(PartitionKey, u32)>()
            + self.key_bytes
            + self.best.capacity() * size_of::<Abbreviation>()
            + self.candidates.capacity() * size_of::<Candidate>()
            + self.rows.capacity()
    }

    fn sweep(&mut self) {
        let (mut from, mut to) = (0, 0);
        self.candidates.retain(|&Candidate { abbreviation, bound, len }| {
            let stays = !abbreviation.is_after(self.best[bound]);
            if stays {
                self.rows.copy_within(from..from + len, to);
                to += len;
            }
            from += len;
            stays
        });
        self.rows.truncate(to);
        self.swept = self.candidates.len();
    }

    /// Lends `read` its candidates' packed rows, and starts afresh.
    pub(super) fn drain(
        &mut self,
        read: impl FnOnce(&mut dyn Iterator<Item = &[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.sweep();
        let empty =
            Self::empty(self.count, self.is_dense, self.reservation.budget().reservation(Share::Queries));
        let Self { candidates, rows, .. } = std::mem::replace(self, empty);
        let mut rest = &rows[..];
        read(&mut candidates.iter().filter_map(|candidate| rest.split_off(..candidate.len)))
    }
}
