//! Merges layers into one run.

use std::io::Write;

use keyfold_index::{Direction, KeyRange, RunBuilder};
use keyfold_log::TOMBSTONE_LIFE;
use keyfold_runtime::check_cancelled;

use super::column_writer::ColumnWriter;
use crate::layers::TableLayers;
use crate::table_log::TableLog;
use crate::{Result, entry};

/// A merge checks for cancellation after this many keys.
const KEYS_BETWEEN_CHECKS: usize = 4096;

enum RunWriter<W> {
    Rows(Box<RunBuilder<W>>),
    Columns(Box<ColumnWriter<W>>),
}

/// How a run is to be written.
#[derive(Clone, Copy, Default)]
pub(super) struct RunKind {
    /// No older run lies beneath it, so removals are left out.
    pub(super) is_bottom: bool,
    pub(super) is_columnar: bool,
}

/// Writes `layers` as one run, and shows `visit` each key and entry that goes in.
pub(super) fn write_run<W: Write>(
    source: &TableLog,
    layers: &TableLayers,
    RunKind { is_bottom, is_columnar }: RunKind,
    out: W,
    mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>,
) -> Result<W> {
    let horizon = source.clock.now_ms().saturating_sub(TOMBSTONE_LIFE.as_millis() as i64);
    let mut out = match is_columnar {
        true => RunWriter::Columns(ColumnWriter::new(out, &source.budget).into()),
        false => RunWriter::Rows(RunBuilder::new(out).into()),
    };
    let mut cursor = layers.cursor(&KeyRange::all(), Direction::Forward).read_once();
    for passed in 0.. {
        if passed % KEYS_BETWEEN_CHECKS == 0 {
            check_cancelled()?;
        }
        let Some((key, stored)) = cursor.next_entry().map_err(|cause| source.damage(cause))? else { break };
        if !is_bottom || stored.is_some_and(|stored| !entry::is_spent(stored, horizon)) {
            visit(key, stored)?;
            match &mut out {
                RunWriter::Rows(rows) => rows.push(key, stored)?,
                RunWriter::Columns(columns) => columns.push(key, stored)?,
            }
        }
    }
    match out {
        RunWriter::Rows(rows) => Ok(rows.finish()?),
        RunWriter::Columns(columns) => columns.finish(),
    }
}
