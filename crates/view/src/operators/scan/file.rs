//! The records of a file as batches. Only the fields that are needed are parsed.

use keyfold_formats::{DataFile, FileError, Input, Pass, Problem, ReadOptions};
use keyfold_message::Message;
use keyfold_rows::{Fields, Filter};
use keyfold_runtime::CancelToken;
use keyfold_table::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::batch::{RowName, WeightedBatch};
use crate::operator::{Arrival, Operator, Sink, StepOutcome};

pub(super) struct FileScan {
    file: DataFile,
    filter: Filter,
    fields: Fields,
    checked: Vec<String>,
}

impl FileScan {
    pub(super) fn new(
        input: Input,
        options: &ReadOptions,
        filter: Filter,
        fields: Fields,
        checked: Vec<String>,
    ) -> Result<Self> {
        let file = DataFile::open(input, options, fields.names()).map_err(file_error)?;
        Ok(Self { file, filter, fields, checked })
    }
}

impl Operator for FileScan {
    /// One pass over the file. It ends in a reset if it guessed a column's type wrongly.
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let (names, token) = (self.fields.names(), CancelToken::current().unwrap_or_default());
        let pass = self.file.scan(names, &self.filter, sinks, |sink, records| {
            token.check().map_err(|cause| PassError(cause.into()))?;
            let columns: SmallVec<[_; 8]> = (0..names.len()).map(|field| records.column(field)).collect();
            let name = |row| RowName::Place(records.place(row));
            token.run(|| sink(&WeightedBatch::of_columns(records.len(), &columns, &name))).map_err(PassError)
        });
        if pass.map_err(|PassError(error)| error)? != Pass::Done {
            return Ok(StepOutcome::Reset);
        }
        self.file.lint(&self.checked, &self.filter).map_err(file_error)?;
        Ok(StepOutcome::Commit)
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(usize::MAX)
    }

    fn notes(&self) -> Result<Vec<Message>> {
        Ok(self.file.notes())
    }

    fn why_text(&self, field: &str) -> Option<Message> {
        self.file.why_text(field)
    }
}

/// An error of the file or of a sink.
struct PassError(Error);

impl From<FileError> for PassError {
    fn from(error: FileError) -> Self {
        Self(file_error(error))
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
