//! The options that say how to read a file.

use std::path::Path;

use keyfold::formats::{Decimal, Format, ReadOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the file")]
pub(crate) struct ReadArgs {
    /// csv, tsv, jsonl, json, or rows (what scan or watch prints as jsonl) [default: by name and content]
    #[arg(long, value_name = "FORMAT")]
    format: Option<Format>,
    /// The character between cells, or `tab` [default: the best fit of , ; | and tab]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// A cell that is null in every column; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// Columns that are text even if they look numeric
    #[arg(long, value_name = "COL", value_delimiter = ',')]
    text: Vec<String>,
    /// The decimal mark, point or comma; the other one may group thousands
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// Such as windows-1252 or shift_jis [default: UTF-8, or UTF-16 with a byte-order mark]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The line of the header, or 0 if there is none [default: the first below any titles]
    #[arg(long, value_name = "N")]
    header_line: Option<usize>,
    /// Names to use instead of the header's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// Quotes are ordinary characters
    #[arg(long)]
    no_quotes: bool,
    /// Count and skip bad rows instead of refusing the file
    #[arg(long)]
    skip_bad_rows: bool,
}

impl ReadArgs {
    pub(crate) fn into_options(self) -> ReadOptions {
        let Self {
            format,
            delimiter,
            null,
            text,
            decimal,
            encoding,
            header_line,
            columns,
            no_quotes,
            skip_bad_rows,
        } = self;
        ReadOptions {
            format,
            encoding,
            skip_bad_rows,
            delimiter,
            no_quotes,
            header_line,
            columns,
            nulls: null,
            text,
            decimal,
        }
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] => Ok(*byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

/// Refuses a URL in place of a file to read.
pub(crate) fn check_local(file: &Path) -> anyhow::Result<()> {
    keyfold::log::check_local_path("the file", file).map_err(|error| {
        anyhow::anyhow!("{error}. To read a URL, pipe it in with a tool such as curl, and name the file -")
    })
}
