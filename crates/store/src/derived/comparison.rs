//! Walks the table beside the rows that it should hold.

use std::cmp::Ordering;

use keyfold_log::Batch;
use keyfold_rows::same_row;
use keyfold_runtime::check_cancelled;
use keyfold_table::{ErrorKind, LiveTable, ReplaceOptions, ReplaceSummary, Result, Rows, Scan};

use super::claims::Claims;
use super::pipeline;
use crate::Table;

/// A leader on Kafka cannot renew its lease during a transaction, so each holds about this much.
const TRANSACTION_BYTES: usize = 1 << 20;
/// The derivation has guards of its own.
const UNGUARDED: ReplaceOptions = ReplaceOptions { dry_run: false, allow_mass_removal: true };

/// A key that differs, with the row that the table holds and the one that it should.
pub(super) struct Difference<'a> {
    pub(super) key: &'a [u8],
    pub(super) held: Option<&'a [u8]>,
    pub(super) wanted: Option<&'a [u8]>,
}

/// Gives `visit` each difference in key order.
pub(super) fn compare(
    table: &Table,
    claims: &Claims,
    mut visit: impl FnMut(Difference<'_>) -> Result<()>,
) -> Result<ReplaceSummary> {
    let mut held_rows = match table.catch_up().and_then(|()| table.scan(Scan::all())) {
        Err(error) if error.kind() == ErrorKind::NotFound => Rows::from_pairs::<&str, &str>([]),
        rows => rows?,
    };
    let (mut wanted_rows, mut summary) = (claims.rows(), ReplaceSummary::default());
    let (mut held, mut wanted) = (held_rows.next_row()?, wanted_rows.next_row()?);
    loop {
        check_cancelled()?;
        let (key, order) = match (held, wanted) {
            (None, None) => return Ok(summary),
            (Some((key, _)), None) => (key, Ordering::Less),
            (None, Some((key, _))) => (key, Ordering::Greater),
            (Some((key, _)), Some((other, _))) => (key.min(other), key.cmp(other)),
        };
        let old = held.filter(|_| order.is_le()).map(|(_, row)| row);
        let new = wanted.filter(|_| order.is_ge()).map(|(_, row)| row);
        if old.zip(new).is_some_and(|(old, new)| same_row(old, new)) {
            summary.unchanged += 1;
        } else {
            match order {
                Ordering::Less => summary.removed += 1,
                Ordering::Equal => summary.changed += 1,
                Ordering::Greater => summary.added += 1,
            }
            visit(Difference { key, held: old, wanted: new })?;
        }
        if order.is_le() {
            held = held_rows.next_row()?;
        }
        if order.is_ge() {
            wanted = wanted_rows.next_row()?;
        }
    }
}

/// Writes the whole difference, as one batch where the log can.
pub(super) fn replace(table: &Table, claims: &Claims) -> Result<ReplaceSummary> {
    match table.live() {
        Ok(live) if !live.abilities().atomic_batches && is_unwritten(&live) => {
            pipeline::fill(&live, claims.rows())
        }
        _ => table.replace(claims.rows(), UNGUARDED),
    }
}

/// False if that cannot be told, since a replacement then meets the same error and deals with it.
fn is_unwritten(table: &LiveTable) -> bool {
    let rows = table.catch_up().and_then(|()| table.snapshot());
    rows.is_ok_and(|rows| rows.position().offsets.iter().all(|&offset| offset == 0))
}

/// The same, in batches of bounded size. A key is written once, with its newest row, so no row goes back if only some land.
pub(super) fn replace_in_parts(table: &Table, claims: &Claims) -> Result<ReplaceSummary> {
    let mut part = Batch::new();
    let summary = compare(table, claims, |Difference { key, wanted, .. }| {
        match wanted {
            Some(row) => part.put(key, row),
            None => part.delete(key),
        };
        if part.as_bytes().len() >= TRANSACTION_BYTES {
            table.write(&part)?;
            part.clear();
        }
        Ok(())
    })?;
    // This writes the last part, and clears the values that other partitions hide.
    table.replace(claims.rows(), UNGUARDED)?;
    Ok(summary)
}
