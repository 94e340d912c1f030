//! How to read a file, where guessing would not do.

use std::str::FromStr;

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A header and rows, separated by commas, semicolons, tabs or bars.
    Csv,
    /// The same, separated by tabs.
    Tsv,
    /// One JSON object a line.
    JsonLines,
    /// An array of JSON objects, or objects one after another on any number of lines.
    Json,
    /// Keys and values as a scan prints them in JSON Lines. An import takes a watch's events too.
    Rows,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match &*name.to_ascii_lowercase() {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "jsonl" | "ndjson" => Self::JsonLines,
            "json" => Self::Json,
            "rows" => Self::Rows,
            _ => return Err("the formats are csv, tsv, jsonl, json and rows"),
        })
    }
}

/// The decimal mark of a CSV file's numbers. The other mark may then group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl FromStr for Decimal {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err("the decimal mark is point or comma"),
        }
    }
}

/// How to read a file. The default guesses what can be guessed safely, and refuses the rest.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// What the file holds.
    pub format: Option<Format>,
    /// The label of its encoding, such as `windows-1252`. A byte-order mark overrides it.
    pub encoding: Option<String>,
    /// Counts and skips bad records instead of refusing the file.
    pub skip_bad_rows: bool,
    /// CSV: the ASCII character between cells.
    pub delimiter: Option<u8>,
    /// CSV: quotes are ordinary characters.
    pub no_quotes: bool,
    /// CSV: the line that holds the header, from 1; or 0 if there is none.
    pub header_line: Option<usize>,
    /// CSV: names to use instead of the header's.
    pub columns: Vec<String>,
    /// CSV: cells that are null in every column.
    pub nulls: Vec<String>,
    /// CSV: columns that are text even if they look numeric.
    pub text: Vec<String>,
    /// CSV: the decimal mark.
    pub decimal: Option<Decimal>,
}
