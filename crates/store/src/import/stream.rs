//! Commits JSON Lines as they come.

use std::thread;
use std::time::SystemTime;

use crossbeam_channel::{Receiver, Sender};
use keyfold_formats::{FieldTypes, Format, LineStream, Place, Skipped};
use keyfold_log::Batch;
use keyfold_table::{Error, Result};
use keyfold_view::file_error;

use super::backlog::StandbyBacklog;
use super::declared::RowMaker;
use super::distinct::DistinctKeys;
use super::error::with_committed;
use super::pipeline::{BATCH_BYTES, join};
use super::records::add_up;
use super::standby::{self, Arrival, Standby};
use super::summary::OnProgress;
use super::types::TableTypes;
use super::{ImportOptions, ImportProgress, ImportStage, ImportSummary};
use crate::Table;

/// How many reads may wait for the writer, which commits them together.
const QUEUE_LEN: usize = 32;

/// The records of one read.
struct ReadChunk {
    batch: Batch,
    /// The types so far.
    types: FieldTypes,
    offset: usize,
    /// When it was read, in milliseconds since 1970.
    came: i64,
}

pub(super) fn import(
    table: &Table,
    lines: Box<LineStream>,
    maker: Option<RowMaker>,
    options: &ImportOptions,
    progress: OnProgress<'_>,
    standby: Option<Standby<'_>>,
) -> Result<ImportSummary> {
    let checks_types = !options.retype && lines.format() != Format::Rows && maker.is_none();
    let may_skip = options.read.skip_bad_rows;
    let (sender, parts) = crossbeam_channel::bounded(QUEUE_LEN);
    // Not a scoped thread: after a failed write nobody waits for it, since the pipe may stay quiet for ever.
    let reader = thread::Builder::new()
        .name("keyfold-import".into())
        .spawn(move || read(lines, maker, may_skip, &sender))?;
    let (mut reader, mut summary) = (Some(reader), ImportSummary::default());
    let mut end = || reader.take().map_or(Ok(()), |reader| join(reader).map(|read| summary = read));
    let (table, mut next, needless) = match standby {
        Some(standby) => {
            stand_by(table, &standby, &parts, &mut end).map_err(|error| with_committed(error, 0))?
        }
        None => (table.clone(), None, 0),
    };
    let mut types = checks_types.then(|| TableTypes::sample(&table)).transpose()?;
    let mut records = 0;
    let mut write_all = || {
        while let Some(ReadChunk { mut batch, types: seen, mut offset, .. }) =
            next.take().or_else(|| parts.recv().ok())
        {
            types.as_mut().map_or(Ok(()), |types| types.refuse_changes(&seen, None))?;
            // A part that brings a new type starts the next commit, so that the records before it are stored even if
            // its type is refused.
            while let Ok(part) = parts.try_recv() {
                if part.types != seen || batch.as_bytes().len() >= BATCH_BYTES {
                    next = Some(part);
                    break;
                }
                batch.append(&part.batch);
                offset = part.offset;
            }
            table.write(&batch)?;
            records += batch.len() as u64;
            progress(ImportProgress { stage: ImportStage::Writing, done: offset as u64, total: None });
        }
        Ok(())
    };
    write_all().and_then(|()| end()).map_err(|error| with_committed(error, records))?;
    // Like an empty file, an empty stream makes an empty table.
    if records == 0 {
        table.write(&Batch::new())?;
    }
    Ok(ImportSummary { records: records + needless, ..summary })
}

/// Reads on until this member leads. Returns the leader's table, the records to write first, and how many others
/// the table already reflects. `end` gives the outcome of the reading.
fn stand_by(
    table: &Table,
    standby: &Standby<'_>,
    parts: &Receiver<ReadChunk>,
    mut end: impl FnMut() -> Result<()>,
) -> Result<(Table, Option<ReadChunk>, u64)> {
    let (mut backlog, mut last) = (StandbyBacklog::new(table), None);
    let leaders_table = standby.gather(parts, |arrival| {
        match arrival {
            Arrival::Item(part) => {
                backlog.add(&part.batch, part.came);
                last = Some(part);
            }
            // The store may be out of reach for a while.
            Arrival::Tick => _ = backlog.prune(),
            Arrival::End => end()?,
        }
        Ok(())
    })?;
    let (batch, takeover) = backlog.finish(&leaders_table)?;
    (standby.on_takeover)(takeover);
    let first = last.filter(|_| !batch.is_empty()).map(|last| ReadChunk { batch, ..last });
    Ok((leaders_table, first, takeover.records - takeover.kept - takeover.overtaken))
}

fn read(
    mut lines: Box<LineStream>,
    mut maker: Option<RowMaker>,
    may_skip: bool,
    parts: &Sender<ReadChunk>,
) -> Result<ImportSummary> {
    let (mut keys, mut offset) = (DistinctKeys::new(), 0);
    let (mut records, mut misfits) = (0, None::<Skipped>);
    loop {
        let mut batch = Batch::new();
        let more = lines.read(|record| {
            (records, offset) = (records + 1, record.offset);
            let row = maker.as_mut().map_or(Ok(record), |maker| {
                maker.now = SystemTime::now();
                maker.make(record)
            });
            match row {
                _ if misfits.is_some() && !may_skip => {}
                Ok(row) => _ = batch.put(row.key, row.value),
                Err(cause) => {
                    misfits
                        .get_or_insert(Skipped {
                            count: 0,
                            first: Place::Record(records),
                            cause: cause.into(),
                        })
                        .count += 1;
                }
            }
        });
        batch.iter().try_for_each(|write| keys.add(write.key))?;
        let part = |batch| ReadChunk { batch, types: lines.field_types(), offset, came: standby::now() };
        let is_unwanted = !batch.is_empty() && parts.send(part(batch)).is_err();
        if let Some(Skipped { first, cause, .. }) = misfits.as_ref().filter(|_| !may_skip) {
            return Err(Error::invalid(format!("{first}: {cause}")));
        }
        if !more.map_err(file_error)? || is_unwanted {
            let skipped = add_up(lines.skipped().cloned(), misfits);
            return Ok(ImportSummary { repeated_keys: keys.repeats()?, skipped, ..ImportSummary::default() });
        }
    }
}
