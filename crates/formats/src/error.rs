//! A problem, and where in a file it is.

use std::fmt;

use keyfold_message::{Message, Setting, message};

use crate::Problem;

/// Why a file was refused.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
pub struct FileError {
    /// The file's name.
    pub file: String,
    /// Where in it the problem is, if it has a place.
    pub place: Option<Place>,
    /// What is wrong.
    pub problem: Box<Problem>,
    /// Whether [`skip_bad_rows`](super::ReadOptions::skip_bad_rows) would get past it.
    pub is_skippable: bool,
}

impl FileError {
    pub(crate) fn new(file: &str, place: Option<Place>, problem: impl Into<Problem>) -> Self {
        Self { file: file.to_owned(), place, problem: Box::new(problem.into()), is_skippable: false }
    }

    /// For a problem that was met while reading records.
    pub(crate) fn among_records(self) -> Self {
        Self { is_skippable: self.problem.is_of_one_record(), ..self }
    }

    /// The file, the place, what is wrong and what would help.
    pub fn message(&self) -> Message {
        let place = self.place.map_or(String::new(), |place| format!(", {place}"));
        let mut message = message!(&*self.file, "{place}: ", self.problem.message());
        // These have a cause that concerns the whole file, and skipping would drop good rows.
        if self.is_skippable && !matches!(*self.problem, Problem::NotUtf8 | Problem::NotARow) {
            message.push(message!(" (", Setting::SkipBadRows, " leaves such rows out)"));
        }
        message
    }
}

/// A place in a file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// A line.
    Line(u64),
    /// An element of a JSON array.
    Record(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(formatter, "line {line}"),
            Self::Record(record) => write!(formatter, "record {record}"),
        }
    }
}

/// The bad records that a pass has met.
#[derive(Debug, Default)]
pub(crate) struct BadRows {
    skip: bool,
    pub(crate) count: u64,
    pub(crate) first: Option<ProblemAt>,
}

/// A problem at a byte offset, which becomes a line only if it is reported.
#[derive(Debug)]
pub(crate) struct ProblemAt {
    pub(crate) offset: usize,
    pub(crate) problem: Problem,
}

impl BadRows {
    pub(crate) fn new(skip: bool) -> Self {
        Self { skip, ..Self::default() }
    }

    /// Counts the record, or fails if it may not be skipped.
    #[cold]
    pub(crate) fn report(&mut self, offset: usize, problem: Problem) -> Result<(), ProblemAt> {
        let flaw = ProblemAt { offset, problem };
        if !self.skip || !flaw.problem.is_of_one_record() {
            return Err(flaw);
        }
        self.merge(Self { skip: true, count: 1, first: Some(flaw) });
        Ok(())
    }

    pub(crate) fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum.merge(part));
        sum
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().into_iter().chain(other.first).min_by_key(|flaw| flaw.offset);
    }
}
