//! The records of a file as batches. Only the fields that are needed are parsed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_formats::{Batch, FieldScan, Pass};
use keyfold_message::Message;
use keyfold_rows::{Column, Expr, Filter, RowBatch, Value, Vector};
use keyfold_table::{Error, Result, ScanColumn, whole_value};
use smallvec::SmallVec;

use super::pace::StepPace;
use crate::Progress;
use crate::batch::{RowName, WeightedBatch};
use crate::operator::{Arrival, Operator, Sink, StepOutcome};
use crate::source::{FileSource, PassError, cancellable, file_error};

pub(super) struct FileScan {
    source: Arc<FileSource>,
    scan: FieldScan,
    /// What the file is given to test.
    filter: Filter,
    output: RecordColumns,
    progress: Arc<Progress>,
    /// About how many records there are.
    size: u64,
    pace: StepPace,
}

/// Makes the columns of a scan from a batch of records.
struct RecordColumns {
    columns: Vec<ScanColumn>,
    /// The fields that the batch starts with: those of `columns`, and then those of `on_places`.
    fields: Vec<String>,
    /// The tests of a record's place, which stands for its key.
    on_places: Filter,
}

impl FileScan {
    pub(super) fn new(
        source: Arc<FileSource>,
        filter: &Filter,
        columns: Vec<ScanColumn>,
        progress: Arc<Progress>,
    ) -> Self {
        // To a query that is checked, keys are those that a file of printed rows has.
        let (on_places, others): (Vec<_>, Vec<_>) = filter
            .expr()
            .conjuncts()
            .iter()
            .cloned()
            .partition(|test| source.checked.is_none() && test.reads_key());
        let [on_places, filter] = [on_places, others].map(|tests| Filter::from_expr(Expr::all(tests)));
        let fields = columns.iter().filter_map(ScanColumn::as_field).map(String::from);
        let fields = Vec::from_iter(fields.chain(on_places.fields().iter().cloned()));
        let mut scan = FieldScan::new(&fields, &filter);
        if columns.contains(&ScanColumn::Value) || on_places.expr().reads_value() {
            scan = scan.with_values();
        }
        source.announce(&scan);
        let size = source.file.read().estimated_records();
        progress.total.fetch_add(size, Relaxed);
        let output = RecordColumns { columns, fields, on_places };
        Self { source, scan, filter, output, progress, size, pace: StepPace::default() }
    }

    /// One pass over the file. It ends in a reset if it guessed a column's type wrongly.
    fn pass_with_guesses(&self, checked: &[String], sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let (mut file, output) = (self.source.file.write(), &self.output);
        let give = cancellable(|sink: &mut Sink<'_>, records| output.give(records, sink));
        if file.scan(&output.fields, &self.filter, sinks, give).map_err(|PassError(error)| error)?
            != Pass::Done
        {
            return Ok(StepOutcome::Reset);
        }
        file.lint(checked, &self.filter).map_err(file_error)?;
        self.progress.done.fetch_add(self.size, Relaxed);
        Ok(StepOutcome::Commit)
    }

    /// One cell makes its whole column text, so the row that fails is seldom the one at fault.
    fn explain(&self, error: Error) -> Error {
        let causes = self.output.fields.iter().filter(|_| self.progress.has_failed_row());
        let causes = causes.filter_map(|field| self.source.stray_text(field));
        causes.fold(error, |error, cause| error.followed_by("\nnote: ").followed_by(cause))
    }

    fn rows_done(&self) -> u64 {
        (self.size as f64 * self.scan.share_done()) as u64
    }
}

impl Operator for FileScan {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if let Some(checked) = &self.source.checked {
            return self.pass_with_guesses(checked, sinks);
        } else if self.scan.share_done() == 0.0 {
            self.source.settle(&self.scan)?;
        }
        let (before, output) = (self.rows_done(), &self.output);
        self.scan.stop_at(self.pace.next_deadline());
        let step = self.source.step(&mut self.scan, sinks, |sink, records| output.give(records, sink));
        step.map_err(|error| self.explain(error))?;
        self.progress.done.fetch_add(self.rows_done() - before, Relaxed);
        Ok(if self.scan.is_done() { StepOutcome::Commit } else { StepOutcome::Busy })
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(self.source.file.read().most_threads())
    }

    fn notes(&self) -> Result<Vec<Message>> {
        Ok(self.source.file.read().notes())
    }

    fn why_text(&self, field: &str) -> Option<Message> {
        self.source.file.read().why_text(field)
    }
}

impl RecordColumns {
    fn give(&self, records: &Batch<'_>, sink: Sink<'_>) -> Result<()> {
        let mut keys = Vec::new();
        if self.columns.contains(&ScanColumn::Key) || !self.on_places.is_all() {
            keys.extend(records.places().map_err(file_error)?.iter().map(ToString::to_string));
        }
        let (mut fields, mut buffer) = ((0..).map(|field| records.column(field)), Vec::new());
        let vectors = self.columns.iter().filter_map(|column| match column {
            ScanColumn::Field(_) => fields.next().map(Vector::from),
            ScanColumn::Key => Some(keys.iter().map(|key| Value::from(key.as_str())).collect()),
            ScanColumn::Value => {
                let value = |row| whole_value(records.value(row, &mut buffer)).into_owned();
                Some((0..records.len()).map(value).collect())
            }
            ScanColumn::Version | ScanColumn::Timestamp => {
                Some(Vector::Constant(Value::Null).flatten(records.len()))
            }
        });
        let (mut vectors, mut kept) = (SmallVec::<[_; 8]>::from_iter(vectors), None);
        if !self.on_places.is_all() {
            let rows = kept.insert(Vec::from_iter(0..records.len()));
            self.on_places.expr().select(&PlacedRecords { records, fields: &self.fields, keys: &keys }, rows);
            vectors = vectors.into_iter().map(|vector| vector.into_taken(rows)).collect();
        }
        let columns: SmallVec<[_; 8]> = vectors.iter().map(Vector::column).collect();
        let name = |row: usize| RowName::Place(records.place(kept.as_ref().map_or(row, |kept| kept[row])));
        match kept.as_ref().map_or(records.len(), Vec::len) {
            0 => Ok(()),
            len => sink(&WeightedBatch::of_columns(len, &columns, &name)),
        }
    }
}

struct PlacedRecords<'a> {
    records: &'a Batch<'a>,
    fields: &'a [String],
    keys: &'a [String],
}

impl RowBatch for PlacedRecords<'_> {
    fn field(&self, name: &str) -> Option<Column<'_>> {
        Some(self.records.column(self.fields.iter().position(|own| own == name)?))
    }

    fn key(&self, row: usize) -> &[u8] {
        self.keys[row].as_bytes()
    }

    fn value<'a>(&'a self, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        self.records.value(row, buffer)
    }
}
