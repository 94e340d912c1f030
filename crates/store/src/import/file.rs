//! Imports input that can be checked whole before any of it is written.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use keyfold_formats::{DataFile, FileError, Format};
use keyfold_log::Batch;
use keyfold_table::{Error, Result};
use keyfold_view::file_error;

use super::declared::RowMaker;
use super::distinct::DistinctKeys;
use super::error::with_committed;
use super::pipeline::BATCH_BYTES;
use super::records::Records;
use super::summary::OnProgress;
use super::types::TableTypes;
use super::{ImportOptions, ImportProgress, ImportStage, ImportSummary, limit, replace, standby};
use crate::Table;

/// The size of a batch on Kafka. It can be larger, since subscribers get it in parts, and each batch costs a wait
/// for the brokers.
const STREAMED_BATCH_BYTES: usize = 32 << 20;

/// `waited_since` is given if the file came on a pipe while another member led.
pub(super) fn import(
    table: &Table,
    file: &mut DataFile,
    mut maker: Option<RowMaker>,
    options: &ImportOptions,
    progress: OnProgress<'_>,
    waited_since: Option<i64>,
) -> Result<ImportSummary> {
    let mut types = maker.is_none().then(|| TableTypes::sample(table)).transpose()?;
    types.iter().for_each(|types| file.spell_like(types.names()));
    maker.iter_mut().for_each(|maker| maker.prepare(file));
    let total = Some(file.size());
    let report = |stage, done| progress(ImportProgress { stage, done, total });
    let mut checked =
        file.check(&options.key, &|done| report(ImportStage::Checking, done)).map_err(|error| {
            // Do not suggest skipping: a replacement would remove the row of each skipped record.
            file_error(FileError { is_skippable: error.is_skippable && !options.replace, ..error })
        })?;
    let records = Records { file, key: &options.key, maker: maker.as_ref() };
    let skipped = records.check_fit(&mut checked, options.read.skip_bad_rows)?;
    waited_since.map_or(Ok(()), |since| standby::refuse_stale(table, records, options, since))?;
    if let Some(types) = types.as_mut().filter(|_| !options.retype && file.format() != Format::Rows) {
        types.refuse_changes(&checked.types, Some(file))?;
    }
    let mut summary = ImportSummary {
        records: checked.records,
        guesses: file.guesses(),
        text_columns: if maker.is_some() { Vec::new() } else { file.text_columns() },
        skipped,
        ..ImportSummary::default()
    };
    if options.replace {
        summary.difference = Some(replace::import(table, records, &checked, options, &report)?);
    } else {
        limit::check(table, records, &checked, options)?;
        summary.repeated_keys = put_all(table, records, options, &report)?;
    }
    Ok(summary)
}

/// Writes the records while another thread parses the next ones. Returns how many repeated a key.
fn put_all(
    table: &Table,
    records: Records<'_>,
    options: &ImportOptions,
    report: &(dyn Fn(ImportStage, u64) + Sync),
) -> Result<u64> {
    let (sender, batches) = crossbeam_channel::bounded(2);
    // Written batches come back, since fresh memory costs a fault for each page.
    let (recycler, spares) = crossbeam_channel::unbounded();
    let batch_bytes = &AtomicUsize::new(BATCH_BYTES);
    let parse = move || -> Result<u64> {
        let (mut keys, mut batch) = (DistinctKeys::new(), Batch::new());
        let send =
            |batch, offset| sender.send((batch, offset)).map_err(|_| Error::invalid("the import was ended"));
        records.each(|record| {
            if batch.as_bytes().len() >= batch_bytes.load(Ordering::Relaxed) {
                let spare = spares.try_recv().unwrap_or_default();
                send(std::mem::replace(&mut batch, spare), record.offset as u64)?;
            }
            batch.put(record.key, record.value);
            keys.add(record.key)
        })?;
        send(batch, records.file.size())?;
        keys.repeats()
    };
    thread::scope(|scope| {
        let parser = scope.spawn(parse);
        let mut committed = 0;
        let written = batches.into_iter().try_for_each(|(mut batch, offset)| {
            if !options.dry_run {
                match options.skip_read_back.then(|| table.live()) {
                    Some(Ok(live)) if !live.abilities().atomic_batches => {
                        batch_bytes.store(STREAMED_BATCH_BYTES, Ordering::Relaxed);
                        live.write_unread(&batch)?
                    }
                    // The table is a directory's or a server's, or does not exist yet.
                    _ => table.write(&batch)?,
                };
                committed += batch.len() as u64;
            }
            report(ImportStage::Writing, offset);
            batch.clear();
            let _ = recycler.send(batch);
            Ok(())
        });
        let parsed = parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        written.and(parsed).map_err(|error| with_committed(error, committed))
    })
}
