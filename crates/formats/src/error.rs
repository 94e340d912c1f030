//! What can be wrong with a file, each with the way out.

use std::{fmt, io};

use keyfold_rows::parse::{Fault, Scanner};

/// Why a file was refused.
#[derive(Debug, thiserror::Error)]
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
}

impl fmt::Display for FileError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.file)?;
        if let Some(place) = self.place {
            write!(formatter, ", {place}")?;
        }
        write!(formatter, ": {}", self.problem)?;
        // These have a cause that concerns the whole file, and skipping would drop good rows.
        if self.is_skippable && !matches!(*self.problem, Problem::NotUtf8 | Problem::NotARow) {
            formatter.write_str(" (--skip-bad-rows leaves such rows out)")?;
        }
        Ok(())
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

/// What is wrong with a file or one of its records. The messages name the command line's options.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    BadOption(&'static str),
    #[error("{0}")]
    Query(keyfold_rows::FilterError),
    #[error("{0:?} is not an encoding; try utf-8, utf-16le, windows-1252 or shift_jis")]
    UnknownEncoding(String),
    #[error("the text is not UTF-8; name its encoding with --encoding, such as --encoding windows-1252")]
    NotUtf8,
    #[error("the text is not valid {0}; name its encoding with --encoding")]
    Misencoded(&'static str),
    #[error(
        "this is not CSV or JSON text; save a spreadsheet as CSV, unpack an archive, or name UTF-16 with \
         --encoding utf-16le"
    )]
    Binary,
    #[error("it unpacks to over {0} times its size, which is the limit; if that is right, unpack it first")]
    GzipBomb(u64),
    #[error("the record is longer than the limit of {} MiB", .0 >> 20)]
    RecordTooLong(usize),
    #[error("the header has more than the limit of {0} columns")]
    TooManyColumns(usize),
    #[error("columns {first} and {second} are both named {name}; name all columns with --columns A,B,...")]
    DuplicateColumn { name: String, first: usize, second: usize },
    #[error("--columns gives {given} names, but the file has {found} columns")]
    ColumnCount { given: usize, found: usize },
    #[error("there is no column {name}; the columns are {known}")]
    NoSuchColumn { name: String, known: String },
    #[error("the row has {found} {}, but the header has {expected}", if *.found == 1 { "field" } else { "fields" })]
    FieldCount { found: usize, expected: usize },
    #[error("a quote opens and never closes; if quotes are ordinary text in this file, pass --no-quotes")]
    UnclosedQuote,
    #[error(
        "a quote opens a cell but does not end it; double a quote inside a cell, or pass --no-quotes if \
         quotes are ordinary text in this file"
    )]
    TextAfterQuote,
    #[error("too many quotes are left open to skip them all; pass --no-quotes if they are ordinary text")]
    ManyOpenQuotes,
    #[error(
        "{cell} in column {column} is ambiguous; pass --decimal point if commas group thousands, --decimal \
         comma if they mark decimals, or --text {column} to keep it as text"
    )]
    AmbiguousNumber { column: String, cell: String },
    #[error("it changed while it was being read; try again once it is whole, or read a copy")]
    Changed,
    #[error("this is not valid JSON, from {0} on")]
    NotJson(String),
    #[error("the JSON ends too soon")]
    TruncatedJson,
    #[error("the JSON nests deeper than the limit of {}", keyfold_rows::MAX_DEPTH)]
    TooDeep,
    #[error("the record is not a JSON object")]
    NotAnObject,
    #[error("--format rows needs key or key_base64, and value or value_base64, as scan prints them")]
    NotARow,
    #[error("this is an event of a watch, and only an import of nothing but events can read it as rows")]
    EventAmongRows,
    #[error("this is not an event as watch prints them")]
    NotAnEvent,
    #[error("the event has no value; watch without --keys-only")]
    EventWithoutValue,
    #[error("the key is empty")]
    EmptyKey,
    #[error("the key's field {name} is missing; the record has {known}")]
    MissingKey { name: String, known: String },
    #[error("the key's field {0} is not text, a number or a boolean")]
    NestedKey(String),
    #[error("the key has {0} bytes; the limit is 65,535")]
    KeyTooLong(usize),
    #[error("the row's value has {0} bytes; the limit is 64 MiB")]
    ValueTooLong(usize),
}

impl Problem {
    /// Whether the input is past a stated limit.
    pub fn is_limit(&self) -> bool {
        use Problem::*;
        matches!(
            self,
            GzipBomb(_) | RecordTooLong(_) | TooManyColumns(_) | TooDeep | KeyTooLong(_) | ValueTooLong(_)
        )
    }

    /// Whether the rest of the file can be read without the record.
    pub(crate) fn is_of_one_record(&self) -> bool {
        use Problem::*;
        matches!(self, NotUtf8 | FieldCount { .. } | UnclosedQuote | TextAfterQuote)
            || matches!(self, NotJson(_) | TruncatedJson | TooDeep | NotAnObject | NotARow)
            || matches!(self, EmptyKey | MissingKey { .. } | NestedKey(_) | KeyTooLong(_) | ValueTooLong(_))
    }
}

impl Problem {
    /// The `fault` at which `scanner` stopped.
    pub(crate) fn in_json(fault: Fault, scanner: &Scanner<'_>) -> Self {
        let rest = &scanner.rest()[..scanner.rest().len().min(20)];
        match fault {
            Fault::Truncated => Self::TruncatedJson,
            Fault::Syntax => Self::NotJson(quoted(rest.split(|&byte| byte == b'\n').next().unwrap_or(rest))),
            Fault::NotUtf8 => Self::NotUtf8,
            Fault::TooDeep => Self::TooDeep,
        }
    }
}

/// A user's text for a message: quoted, escaped, and cut if it is long.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 60;
    let text = text.as_ref();
    let start = String::from_utf8_lossy(&text[..text.len().min(4 * LONGEST + 4)]);
    let shown: String = start.chars().take(LONGEST).collect();
    format!("{shown:?}{}", if shown.len() < start.len() { "..." } else { "" })
}

/// Names the folder in an error of a temporary file, which has no name of its own.
pub(crate) fn in_temp_file(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let message = format!(
        "cannot use a temporary file in {}: {error}; set TMPDIR to use another folder",
        folder.display()
    );
    io::Error::new(error.kind(), message)
}

/// Names for a message.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 60;
    let shown = names.iter().take(MOST).map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=MOST => shown,
        all => format!("{shown} and {} more", all - MOST),
    }
}

/// The bad records that a pass has met.
#[derive(Debug, Default)]
pub(crate) struct BadRows {
    skip: bool,
    pub(crate) count: u64,
    pub(crate) first: Option<Flaw>,
}

/// A problem at a byte offset, which becomes a line only if it is reported.
#[derive(Debug)]
pub(crate) struct Flaw {
    pub(crate) offset: usize,
    pub(crate) problem: Problem,
}

impl BadRows {
    pub(crate) fn new(skip: bool) -> Self {
        Self { skip, ..Self::default() }
    }

    /// Counts the record, or fails if it may not be skipped.
    #[cold]
    pub(crate) fn report(&mut self, offset: usize, problem: Problem) -> Result<(), Flaw> {
        let flaw = Flaw { offset, problem };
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
