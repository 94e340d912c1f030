//! What can be wrong with a file, each with the way out.

use std::io;

use keyfold_message::{Message, Setting, message};
use keyfold_rows::MAX_DEPTH;
use keyfold_rows::parse::{Fault, Scanner};

use crate::quote::quoted;

/// What is wrong with a file or one of its records.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
#[non_exhaustive]
#[allow(missing_docs, reason = "`message` says what each variant means")]
pub enum Problem {
    Io(#[from] io::Error),
    BadOption(Message),
    Query(Message),
    UnknownEncoding(String),
    NotUtf8,
    Misencoded(&'static str),
    Binary,
    GzipBomb(u64),
    RecordTooLong(usize),
    TooManyColumns(usize),
    DuplicateColumn { name: String, first: usize, second: usize },
    ColumnCount { given: usize, found: usize },
    NoSuchColumn { name: String, known: String },
    FieldCount { found: usize, expected: usize },
    UnclosedQuote,
    TextAfterQuote,
    ManyOpenQuotes,
    AmbiguousNumber { column: String, cell: String },
    Changed,
    NotJson(String),
    TruncatedJson,
    TooDeep,
    NotAnObject,
    NotARow,
    EventAmongRows,
    NotAnEvent,
    EventWithoutValue,
    EmptyKey,
    MissingKey { name: String, known: String },
    NestedKey(String),
    KeyTooLong(usize),
    ValueTooLong(usize),
}

impl Problem {
    /// What is wrong, and what would help.
    pub fn message(&self) -> Message {
        match self {
            Self::Io(cause) => message!("{cause}"),
            Self::BadOption(message) => message.clone(),
            Self::Query(message) => message.clone(),
            Self::UnknownEncoding(label) => {
                message!("{label:?} is not an encoding; try utf-8, utf-16le, windows-1252 or shift_jis")
            }
            Self::NotUtf8 => message!(
                "the text is not UTF-8; name its encoding, such as windows-1252, with ",
                Setting::Encoding
            ),
            Self::Misencoded(encoding) => {
                message!("the text is not valid {encoding}; name its encoding with ", Setting::Encoding)
            }
            Self::Binary => message!(
                "this is not CSV or JSON text; save a spreadsheet as CSV, unpack an archive, or, if it is UTF-16, \
                 name utf-16le with ",
                Setting::Encoding
            ),
            Self::GzipBomb(ratio) => message!(
                "it unpacks to over {ratio} times its size, which is the limit; if that is right, unpack it first"
            ),
            Self::RecordTooLong(limit) => {
                format!("the record is longer than the limit of {} MiB", limit >> 20).into()
            }
            Self::TooManyColumns(limit) => message!("the header has more than the limit of {limit} columns"),
            Self::DuplicateColumn { name, first, second } => message!(
                "columns {first} and {second} are both named {name}; name all columns with ",
                Setting::Columns
            ),
            Self::ColumnCount { given, found } => {
                message!(Setting::Columns, " gives {given} names, but the file has {found} columns")
            }
            Self::NoSuchColumn { name, known } => {
                message!("there is no column {name}; the columns are {known}")
            }
            Self::FieldCount { found, expected } => {
                let fields = if *found == 1 { "field" } else { "fields" };
                message!("the row has {found} {fields}, but the header has {expected}")
            }
            Self::UnclosedQuote => message!(
                "a quote opens and never closes; if quotes are ordinary text in this file, use ",
                Setting::NoQuotes
            ),
            Self::TextAfterQuote => message!(
                "a quote opens a cell but does not end it; double a quote inside a cell, or use ",
                Setting::NoQuotes,
                " if quotes are ordinary text in this file"
            ),
            Self::ManyOpenQuotes => message!(
                "too many quotes are left open to skip them all; use ",
                Setting::NoQuotes,
                " if they are ordinary text"
            ),
            Self::AmbiguousNumber { column, cell } => message!(
                "{cell} in column {column} is ambiguous; use ",
                Setting::DecimalPoint,
                " if commas group thousands, ",
                Setting::DecimalComma,
                " if they mark decimals, or ",
                Setting::Text(column.clone()),
                " to keep it as text"
            ),
            Self::Changed => {
                message!("it changed while it was being read; try again once it is whole, or read a copy")
            }
            Self::NotJson(text) => message!("this is not valid JSON, from {text} on"),
            Self::TruncatedJson => message!("the JSON ends too soon"),
            Self::TooDeep => message!("the JSON nests deeper than the limit of {MAX_DEPTH}"),
            Self::NotAnObject => message!("the record is not a JSON object"),
            Self::NotARow => message!(
                Setting::FormatRows,
                " needs key or key_base64, and value or value_base64, as scan prints them"
            ),
            Self::EventAmongRows => message!(
                "this is an event of a watch, and only an import of nothing but events can read it as rows"
            ),
            Self::NotAnEvent => message!("this is not an event as watch prints them"),
            Self::EventWithoutValue => message!("the event has no value; watch without ", Setting::KeysOnly),
            Self::EmptyKey => message!("the key is empty"),
            Self::MissingKey { name, known } => {
                message!("the key's field {name} is missing; the record has {known}")
            }
            Self::NestedKey(name) => message!("the key's field {name} is not text, a number or a boolean"),
            Self::KeyTooLong(len) => message!("the key has {len} bytes; the limit is 65,535"),
            Self::ValueTooLong(len) => message!("the row's value has {len} bytes; the limit is 64 MiB"),
        }
    }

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

/// Names the folder in an error of a temporary file, which has no name of its own.
pub(crate) fn in_temp_file(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let message = format!(
        "cannot use a temporary file in {}: {error}; set TMPDIR to use another folder",
        folder.display()
    );
    io::Error::new(error.kind(), message)
}
