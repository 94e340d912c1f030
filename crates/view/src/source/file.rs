//! A file as a source.
//!
//! The type of a CSV column depends on all its cells. So one pass settles the types before any row is given, for all the
//! scans of a query at once. JSON needs no such pass.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use keyfold_formats::{Batch, DataFile, FieldScan, FileError, Input, Problem, ReadOptions};
use keyfold_message::{Message, Setting, message};
use keyfold_rows::sql::DateSample;
use keyfold_rows::{Filter, Kinds};
use keyfold_runtime::{CancelToken, cores};
use keyfold_table::{DistinctEstimator, Error, ErrorKind, FieldNames, Result, kinds_in};
use parking_lot::{Mutex, RwLock};

/// Dates are judged by so many of the first values.
const SAMPLED_DATES: usize = 1000;

#[derive(Debug)]
pub(crate) struct FileSource {
    pub(crate) file: RwLock<DataFile>,
    /// If it is `Some`, a scan guesses types and [resets](crate::operator::StepOutcome::Reset) when it was wrong, which
    /// mostly saves a pass. It then refuses a file that lacks one of these fields, or a filter that seems a mistake.
    pub(crate) checked: Option<Vec<String>>,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    /// The fields that the scans which have been opened will read.
    announced: BTreeSet<String>,
    fields: Option<Vec<String>>,
    /// All the kinds that a field has.
    kinds: HashMap<String, Kinds>,
    dates: HashMap<String, DateSample>,
}

impl FileSource {
    pub(super) fn open(
        input: Input,
        options: &ReadOptions,
        wanted: &[String],
        checked: Option<Vec<String>>,
    ) -> Result<Self> {
        let file = DataFile::open(input, options, wanted).map_err(file_error)?;
        Ok(Self { file: file.into(), checked, known: Mutex::default() })
    }

    /// Has the first pass settle the types for `scan` too.
    pub(crate) fn announce(&self, scan: &FieldScan) {
        self.known.lock().announced.extend(scan.fields().map_or_else(|| self.names(), Vec::from));
    }

    pub(crate) fn settle(&self, scan: &FieldScan) -> Result<()> {
        let announced = Vec::from_iter(self.known.lock().announced.iter().cloned());
        settle(&mut self.file.write(), scan, &announced)
    }

    /// Goes on with `scan`, on a thread for each of `workers`.
    pub(crate) fn step<W: Send>(
        &self,
        scan: &mut FieldScan,
        workers: &mut [W],
        consume: impl Fn(&mut W, &Batch<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let step = self.file.read().scan_step(scan, workers, cancellable(consume));
        // A query with a limit may never take another step.
        if scan.has_skipped() {
            self.file.write().note_skipped(scan);
        }
        step.map_err(|PassError(error)| error)
    }

    /// Takes the first step of `scan` on this thread. A query is being planned, and which other columns it will need is
    /// not yet known, so a pass learns the types of all.
    fn start(&self, scan: &mut FieldScan, mut consume: impl FnMut(&Batch<'_>) + Send) -> Result<()> {
        let names = self.names();
        settle(&mut self.file.write(), scan, &names)?;
        scan.stop_at(Instant::now());
        self.step(scan, &mut [&mut consume], |consume, batch| {
            consume(batch);
            Ok(())
        })
    }

    /// Reads the whole file on every core, and gives what each has gathered.
    fn gather<W: Default + Send>(
        &self,
        mut scan: FieldScan,
        consume: impl Fn(&mut W, &Batch<'_>) -> Result<()> + Sync,
    ) -> Result<Vec<W>> {
        let mut workers = Vec::from_iter(std::iter::repeat_with(W::default).take(cores()));
        self.step(&mut scan, &mut workers, consume).map(|()| workers)
    }

    /// Those of the header, or of the first record.
    fn names(&self) -> Vec<String> {
        self.file.read().names()
    }

    fn is_csv(&self) -> bool {
        self.file.read().is_csv()
    }

    pub(super) fn is_empty(&self) -> Result<bool> {
        // `None` ends the reading early.
        let read = self.file.read().each_record(&[], |_| Err(None));
        read.map_or_else(|error| error.map_or(Ok(false), |error| Err(file_error(error))), |()| Ok(true))
    }

    pub(super) fn has_field(&self, name: &str) -> Result<bool> {
        let is_named = |own: &String| own == name;
        Ok(self.names().iter().any(is_named) || self.fields()?.iter().any(is_named))
    }

    pub(super) fn fields(&self) -> Result<Vec<String>> {
        if self.is_csv() {
            return Ok(self.names());
        } else if let Some(fields) = &self.known.lock().fields {
            return Ok(fields.clone());
        }
        let scan = FieldScan::new(&[""; 0], &Filter::all()).with_values();
        let gathered = self.gather(scan, |(names, value): &mut (FieldNames, Vec<u8>), batch| {
            (0..batch.len()).try_for_each(|row| names.add(batch.value(row, value)))
        })?;
        let mut all = FieldNames::starting_with(self.names());
        gathered.into_iter().try_for_each(|(names, _)| all.merge(names))?;
        Ok(self.known.lock().fields.insert(all.finish()).clone())
    }

    pub(super) fn member_names(&self, field: &str) -> Result<Vec<String>> {
        let (scan, mut all) = (FieldScan::new(&[field], &Filter::all()), FieldNames::default());
        self.settle(&scan)?;
        let gathered = self
            .gather(scan, |names: &mut FieldNames, batch| names.add_objects(batch.column(0), batch.len()))?;
        gathered.into_iter().try_for_each(|names| all.merge(names))?;
        Ok(all.finish())
    }

    pub(super) fn dates(&self, field: &str) -> Result<DateSample> {
        if let Some(dates) = self.known.lock().dates.get(field) {
            return Ok(dates.clone());
        }
        let mut dates = DateSample::default();
        let mut take = dates.taking(SAMPLED_DATES);
        // `None` ends the reading early.
        let read = self.file.read().each_record(&[], move |record| {
            take(&keyfold_rows::field(record.value, field)).then_some(()).ok_or(None)
        });
        read.err().flatten().map_or(Ok(()), |error| Err(file_error(error)))?;
        self.known.lock().dates.insert(field.into(), dates.clone());
        Ok(dates)
    }

    /// The cell that made `field` text, if it is a CSV column that also has numbers, and what to do about it.
    pub(crate) fn stray_text(&self, field: &str) -> Option<Message> {
        let column = self.file.read().text_columns().into_iter().find(|column| column.name == field)?;
        Some(message!(
            column.message(),
            "; mend that, name such cells with ",
            Setting::Nulls,
            ", or use TRY_CAST"
        ))
    }

    /// It fails if numbers are wanted of a column that one cell made text, since only here can that cell be named.
    pub(super) fn kinds(&self, field: &str, wanted: Kinds) -> Result<Kinds> {
        let kinds = self.find_kinds(field, wanted)?;
        match (wanted == Kinds::NUMBER).then(|| self.stray_text(field)).flatten() {
            Some(cause) => {
                let opening = format!("{}: cannot compare text with a number: ", self.file.read().name());
                Err(Error::invalid(opening).followed_by(cause))
            }
            None => Ok(kinds),
        }
    }

    fn find_kinds(&self, field: &str, wanted: Kinds) -> Result<Kinds> {
        if let Some(&kinds) = self.known.lock().kinds.get(field) {
            return Ok(kinds);
        }
        let (mut scan, mut kinds) = (FieldScan::new(&[field], &Filter::all()), Kinds::NONE);
        self.start(&mut scan, |batch| kinds = kinds | kinds_in(batch.column(0), batch.len()))?;
        // A CSV column has one kind.
        if !scan.is_done() && (!self.is_csv() || kinds == Kinds::NONE) {
            if kinds.intersects(wanted) {
                return Ok(kinds);
            }
            let gathered =
                self.gather(FieldScan::new(&[field], &Filter::all()), |kinds: &mut Kinds, batch| {
                    *kinds = *kinds | kinds_in(batch.column(0), batch.len());
                    Ok(())
                })?;
            kinds = gathered.into_iter().fold(kinds, |all, more| all | more);
        }
        self.known.lock().kinds.insert(field.into(), kinds);
        Ok(kinds)
    }

    /// The first rows stand for all.
    pub(super) fn estimate(&self, filter: &Filter) -> Result<f64> {
        if filter.is_all() || filter.expr().reads_key() {
            return Ok(self.file.read().estimated_records() as f64);
        }
        let (mut scan, mut rows) = (FieldScan::new(&[""; 0], filter), 0);
        self.start(&mut scan, |batch| rows += batch.len())?;
        Ok(rows as f64 / scan.share_done())
    }

    pub(super) fn distinct(&self, field: &str) -> Result<f64> {
        let (mut scan, mut estimator) =
            (FieldScan::new(&[field], &Filter::all()), DistinctEstimator::default());
        self.start(&mut scan, |batch| estimator.add_stretch(batch.column(0), batch.len(), 1.0))?;
        Ok(estimator.of_part(scan.share_done()).estimate())
    }
}

/// Settles the types that `scan` needs. If that takes a pass, it also learns those of `others`.
pub(super) fn settle(file: &mut DataFile, scan: &FieldScan, others: &[String]) -> Result<()> {
    let token = CancelToken::current().unwrap_or_default();
    let check = || token.check().map_err(|cause| PassError(cause.into()));
    file.settle(scan, others, &check).map_err(|PassError(error)| error)
}

/// An error of the file or of a sink.
pub(crate) struct PassError(pub(crate) Error);

impl From<FileError> for PassError {
    fn from(error: FileError) -> Self {
        Self(file_error(error))
    }
}

/// `consume`, which obeys this thread's [`CancelToken`] on whichever thread it runs.
pub(crate) fn cancellable<W>(
    consume: impl Fn(&mut W, &Batch<'_>) -> Result<()> + Sync,
) -> impl Fn(&mut W, &Batch<'_>) -> Result<(), PassError> + Sync {
    let token = CancelToken::current().unwrap_or_default();
    move |worker, batch| {
        token.check().map_err(|cause| PassError(cause.into()))?;
        token.run(|| consume(worker, batch)).map_err(PassError)
    }
}

/// A file's error as that of a table or a query.
pub fn file_error(error: FileError) -> Error {
    let kind = match &*error.problem {
        Problem::Io(_) => ErrorKind::Io,
        problem if problem.is_limit() => ErrorKind::Limit,
        _ => ErrorKind::Invalid,
    };
    Error::with_message(kind, error.message())
}
