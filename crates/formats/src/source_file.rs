//! What the CSV and JSON readers know about the file that they read.

use std::sync::atomic::{AtomicUsize, Ordering};

use keyfold_rows::parse::Cpu;

use crate::error::ProblemAt;
use crate::text::{Stop, Text};
use crate::{FileError, Format, Place, Problem, ReadOptions};

/// A file's text and how it is to be read.
pub(crate) struct SourceFile {
    pub(crate) name: String,
    pub(crate) text: Text,
    pub(crate) format: Format,
    /// Of JSON, the first line that is an object.
    pub(crate) first_object: Vec<u8>,
    pub(crate) options: ReadOptions,
    pub(crate) max_record_len: usize,
    /// How much text a thread takes at a time.
    pub(crate) span_len: usize,
    pub(crate) cpu: Cpu,
    /// No key and value read so far are longer than this together.
    pub(crate) row_len_bound: AtomicUsize,
}

impl SourceFile {
    #[inline]
    pub(crate) fn note_row_len(&self, len: usize) {
        // Threads that only read the bound do not slow each other.
        if len > self.row_len_bound.load(Ordering::Relaxed) {
            self.row_len_bound.fetch_max(len, Ordering::Relaxed);
        }
    }

    pub(crate) fn place(&self, offset: usize) -> Place {
        self.place_of_line(self.text.line(offset))
    }

    /// The same for many `offsets`, which rise.
    pub(crate) fn places(&self, offsets: &[usize]) -> Result<Vec<Place>, FileError> {
        let lines = self.text.lines(offsets).map_err(|(_, flaw)| self.error(flaw))?;
        Ok(lines.into_iter().map(|line| self.place_of_line(line)).collect())
    }

    fn place_of_line(&self, line: u64) -> Place {
        if self.format == Format::Json { Place::Record(line) } else { Place::Line(line) }
    }

    pub(crate) fn error(&self, ProblemAt { offset, problem }: ProblemAt) -> FileError {
        let has_place = !matches!(problem, Problem::BadOption(_) | Problem::Binary | Problem::Changed);
        FileError::new(&self.name, has_place.then(|| self.place(offset)), problem)
    }

    /// The error behind `stop`, or `None` if it only asks for another pass.
    pub(crate) fn failure<E: From<FileError>>(&self, stop: Stop<E>) -> Option<E> {
        match stop {
            Stop::ProblemAt(flaw) => Some(self.error(flaw).among_records().into()),
            Stop::Caller(error) => Some(error),
            Stop::WrongType | Stop::WrongCut => None,
        }
    }
}
