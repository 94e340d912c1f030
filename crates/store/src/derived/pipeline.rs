//! Large writes to a log whose batches are not atomic, such as a Kafka topic with no fence.
//!
//! A plain write returns once the table has read it back, so sending and folding take turns. Here the parts are sent
//! one after another while the table folds them on another thread, and only the last is waited for.

use keyfold_log::Batch;
use keyfold_runtime::check_cancelled;
use keyfold_table::{LiveTable, ReplaceSummary, Result, Rows};

/// A smaller batch gains nothing from a pipeline.
pub(super) const PART_BYTES: usize = 4 << 20;

/// Writes `batch` in parts.
pub(super) fn write(table: &LiveTable, batch: &Batch) -> Result<()> {
    let mut part = Batch::new();
    for write in batch.iter() {
        send_if_full(table, part.push(write))?;
    }
    finish(table, &part)
}

/// Writes `rows` to a log that has never had a record, and so needs no comparison.
pub(super) fn fill(table: &LiveTable, mut rows: Rows) -> Result<ReplaceSummary> {
    let (mut part, mut summary) = (Batch::new(), ReplaceSummary::default());
    while let Some((key, row)) = rows.next_row()? {
        send_if_full(table, part.put(key, row))?;
        summary.added += 1;
    }
    finish(table, &part).map(|()| summary)
}

fn send_if_full(table: &LiveTable, part: &mut Batch) -> Result<()> {
    if part.as_bytes().len() >= PART_BYTES {
        check_cancelled()?;
        table.write_unread(part)?;
        part.clear();
    }
    Ok(())
}

/// Returns once the table shows every write.
fn finish(table: &LiveTable, last: &Batch) -> Result<()> {
    if !last.is_empty() {
        table.write_unread(last)?;
    }
    table.catch_up()
}
