//! Clears a key out of the partitions where other writers had put it.

use std::collections::BTreeSet;

use keyfold_log::{Batch, Headers, Write, partition_of};

use crate::entry::{self, Candidate};
use crate::{Error, ErrorKind, Result, Snapshot};

/// The header of a tombstone that removes a key's record from one partition, without deleting the row.
pub(crate) const EVICTED: &str = "keyfold-evicted";

/// Tombstones for the older records that `written`'s keys have in other partitions. `before` and `after` are the
/// table around that write. Left alone, such a record could win by a later timestamp, or come back once a delete
/// has been compacted away.
pub(crate) fn evictions(written: &Batch, before: &Snapshot, after: &Snapshot) -> Result<Batch> {
    let mut evictions = Batch::new();
    let count = after.source().log.settings().partitions.unwrap_or(1);
    for Write { key, partition, .. } in written.iter() {
        let (old, new) = (before.entry(key)?.unwrap_or_default(), after.entry(key)?.unwrap_or_default());
        let is_ours =
            |held: Candidate<'_>| held.partition == partition.unwrap_or_else(|| partition_of(key, count));
        for (rank, left) in entry::candidates(&new).enumerate() {
            if is_hidden(rank, &left) && entry::candidates(&new).next().is_some_and(is_ours)
                || entry::candidates(&old).any(|old| old == left)
            {
                push_eviction(&mut evictions, key, left.partition);
            }
        }
    }
    Ok(evictions)
}

/// The keys of `table` that have a value which another partition's record hides. To clear one, write the key: an
/// eviction cannot be made conditional, so one in the key's own partition could remove another writer's row.
pub(crate) fn keys_with_hidden_values(table: &Snapshot) -> Result<BTreeSet<Vec<u8>>> {
    let mut keys = BTreeSet::new();
    if table.position().offsets.len() > 1 {
        table.for_each_entry(|key, stored| {
            if entry::candidates(stored).enumerate().any(|(rank, held)| is_hidden(rank, &held)) {
                keys.insert(key.to_vec());
            }
        })?;
    }
    Ok(keys)
}

fn is_hidden(rank: usize, candidate: &Candidate<'_>) -> bool {
    rank > 0 && candidate.value.is_some()
}

fn push_eviction(evictions: &mut Batch, key: &[u8], partition: u32) {
    let mut header = Vec::new();
    Headers::pack(&mut header, EVICTED, b"");
    evictions.push(Write { key, value: None, headers: Headers(&header), partition: Some(partition) });
}

/// The error of a write whose evictions failed. The write itself was stored, so it is not a refusal.
pub(crate) fn unfinished(cause: Error) -> Error {
    let cause =
        if cause.kind() == ErrorKind::Fenced { "the role was lost".into() } else { cause.to_string() };
    let message = format!("the write was stored, but its keys may also be left in other partitions: {cause}");
    Error::new(ErrorKind::UnknownOutcome, message)
}

/// Whether `table` holds any of `written`'s keys from another partition, of `count`, than the one it goes to.
pub(crate) fn has_strays(written: &Batch, table: &Snapshot, count: u32) -> Result<bool> {
    for Write { key, partition, .. } in written.iter() {
        let stored = table.entry(key)?.unwrap_or_default();
        let mut held = entry::candidates(&stored);
        if held.any(|held| held.partition != partition.unwrap_or_else(|| partition_of(key, count))) {
            return Ok(true);
        }
    }
    Ok(false)
}
