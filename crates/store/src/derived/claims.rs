//! Which rows of the result claim each key of the table.
//!
//! A key is in the table while exactly one row claims it. Its entry holds the count of its rows and the XOR of their
//! bytes, so it stays small however many there are, and when one is left the XOR is that row.

use foldhash::HashMap;
use keyfold_index::{Cursor, Direction, KeyRange, SpillingMap};
use keyfold_log::Batch;
use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::{Changes, Pair, ReplaceSummary, Result, RowSource, Rows};
use keyfold_wire::{Reader, varint};

const LEAST_BYTES: usize = 64 << 10;
/// What a touched key takes beside its bytes.
const TOUCH_BYTES: usize = 128;

pub(super) struct Claims {
    entries: SpillingMap,
    /// How many rows share their key with another.
    repeated_rows: u64,
    /// The keys that were touched since the last write. It is `None` if the whole table must be compared.
    touched: Option<HashMap<Vec<u8>, Touched>>,
    touched_bytes: usize,
    most_touched_bytes: usize,
    memory: Reservation,
}

/// The row that the table has for a key, and the one that it should have.
struct Touched {
    held: Option<Vec<u8>>,
    wanted: Option<Vec<u8>>,
}

impl Claims {
    /// A commit that touches more than `most_commit_bytes` is written by comparing the whole table.
    pub(super) fn new(budget: &Budget, most_commit_bytes: usize) -> Self {
        let allowance = (budget.limit(Share::Queries) / 16).max(LEAST_BYTES);
        Self {
            entries: SpillingMap::new(allowance),
            repeated_rows: 0,
            touched: None,
            touched_bytes: 0,
            most_touched_bytes: allowance.min(most_commit_bytes),
            memory: budget.live_reservation(),
        }
    }

    pub(super) fn repeated_rows(&self) -> u64 {
        self.repeated_rows
    }

    /// About how many more bytes may be touched before the whole table must be compared.
    pub(super) fn room(&self) -> usize {
        self.touched.as_ref().map_or(0, |_| self.most_touched_bytes - self.touched_bytes)
    }

    /// The most of that room that `changes` are likely to take: each has two rows, and a key is made from its row.
    pub(super) fn room_for(changes: &Changes) -> usize {
        2 * (changes.as_bytes().len() + changes.len() * TOUCH_BYTES)
    }

    /// How many rows claim `key`.
    pub(super) fn count(&self, key: &[u8]) -> Result<u64> {
        Ok(self.entry(key)?.0)
    }

    /// Takes back the claim of the row that `goes`, and adds that of the one that `comes`. It gives the key's new count.
    pub(super) fn change(&mut self, key: &[u8], goes: Option<&[u8]>, comes: Option<&[u8]>) -> Result<u64> {
        let (before, sum) = self.entries.get(key)?.map_or(Ok((0, &[][..])), split_entry)?;
        let after = (before + u64::from(comes.is_some())).saturating_sub(goes.is_some().into());
        let entry = make_entry(after, [Some(sum), goes, comes]);
        if let Some(touched) = &mut self.touched {
            let first = || Touched { held: (before == 1).then(|| sum.into()), wanted: None };
            touched.entry(key.into()).or_insert_with(first).wanted = (after == 1).then(|| entry[1..].into());
            self.touched_bytes += TOUCH_BYTES + key.len() + sum.len() + entry.len();
            self.touched.take_if(|_| self.touched_bytes > self.most_touched_bytes);
        }
        if after == 0 { self.entries.remove(key) } else { self.entries.put(key, &entry) }?;
        let repeated = |count| if count > 1 { count } else { 0 };
        self.repeated_rows = self.repeated_rows + repeated(after) - repeated(before);
        self.recount();
        Ok(after)
    }

    /// Tells the budget what it holds now. The last writes count until then.
    pub(super) fn recount(&mut self) {
        self.memory.resize(self.entries.heap_bytes() + self.touched_bytes);
    }

    /// The writes that bring the table up to date since the last call, or `None` if it must be compared with all
    /// the [`rows`](Self::rows).
    pub(super) fn take_writes(&mut self) -> Option<(Batch, ReplaceSummary)> {
        self.touched_bytes = 0;
        let mut touched = Vec::from_iter(self.touched.replace(HashMap::default())?);
        touched.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        let (mut batch, mut summary) = (Batch::new(), ReplaceSummary::default());
        for (key, Touched { held, wanted }) in touched {
            match wanted {
                _ if held == wanted => {}
                Some(row) => {
                    *if held.is_some() { &mut summary.changed } else { &mut summary.added } += 1;
                    batch.put(key, row);
                }
                None => {
                    summary.removed += 1;
                    batch.delete(key);
                }
            }
        }
        Some((batch, summary))
    }

    /// What the table should hold, in key order.
    pub(super) fn rows(&self) -> Rows {
        Rows::new(SoleClaims {
            entries: self.entries.cursor(&KeyRange::all(), Direction::Forward),
            key: Vec::new(),
            row: Vec::new(),
        })
    }

    fn entry(&self, key: &[u8]) -> Result<(u64, &[u8])> {
        self.entries.get(key)?.map_or(Ok((0, &[])), split_entry)
    }
}

fn make_entry(count: u64, rows: [Option<&[u8]>; 3]) -> Vec<u8> {
    let len = rows.iter().flatten().map(|row| row.len()).max().unwrap_or(0);
    let mut entry = Vec::with_capacity(len + 1);
    varint::put(&mut entry, count);
    let start = entry.len();
    entry.resize(start + len, 0);
    for row in rows.into_iter().flatten() {
        entry[start..].iter_mut().zip(row).for_each(|(byte, other)| *byte ^= other);
    }
    // A row is JSON, so it never ends in a zero, and nor does a count.
    while entry.pop_if(|byte| *byte == 0).is_some() {}
    entry
}

fn split_entry(entry: &[u8]) -> Result<(u64, &[u8])> {
    let mut reader = Reader::new(entry);
    Ok((reader.varint()?, reader.rest()))
}

struct SoleClaims {
    entries: Cursor,
    key: Vec<u8>,
    row: Vec<u8>,
}

impl RowSource for SoleClaims {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        while let Some((key, entry)) = self.entries.next_row()? {
            if let (1, row) = split_entry(entry)? {
                key.clone_into(&mut self.key);
                row.clone_into(&mut self.row);
                return Ok(Some((&self.key, &self.row)));
            }
        }
        Ok(None)
    }
}
