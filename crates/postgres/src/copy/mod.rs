//! COPY: its statement, and its text, CSV and binary formats.

mod options;
mod reader;

pub use options::{CopyFormat, CopyOptions};
pub use reader::CopyReader;

use crate::error::{PgError, PgResult};
use crate::words::Words;

/// A COPY statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Copy {
    /// `COPY table (columns) FROM STDIN`
    In {
        /// Its name in SQL, with any quotes.
        table: String,
        /// The same for those that are named.
        columns: Vec<String>,
        /// How the rows are written.
        options: CopyOptions,
    },
    /// `COPY (query) TO STDOUT`, or the same for a table.
    Out {
        /// A query, or a SUBSCRIBE.
        query: String,
        /// How the rows are written.
        options: CopyOptions,
    },
}

impl Copy {
    /// Reads what follows the word COPY.
    pub(crate) fn parse(words: &mut Words<'_>) -> PgResult<Self> {
        if words.eat("(") {
            let query = words.bracketed()?.into();
            return Ok(Self::Out { query, options: options(words, "to", "stdout")? });
        }
        let (mut table, mut columns) = (words.spelled_name()?.to_owned(), Vec::new());
        if words.eat(".") {
            table = format!("{table}.{}", words.spelled_name()?);
        }
        if words.eat("(") {
            while columns.is_empty() || words.eat(",") {
                columns.push(words.spelled_name()?.to_owned());
            }
            words.expect(")")?;
        }
        if words.peek().is_some_and(|word| word.eq_ignore_ascii_case("from")) {
            return Ok(Self::In { table, columns, options: options(words, "from", "stdin")? });
        }
        let list = if columns.is_empty() { "*".into() } else { columns.join(", ") };
        Ok(Self::Out {
            query: format!("SELECT {list} FROM {table}"),
            options: options(words, "to", "stdout")?,
        })
    }
}

fn options(words: &mut Words<'_>, direction: &str, client: &str) -> PgResult<CopyOptions> {
    words.expect(direction)?;
    if words.eat("program") || words.string().is_ok() {
        let message =
            "COPY never reaches the server's files or programs: use STDIN or STDOUT, as psql's \\copy does";
        return Err(PgError::new("42501", message));
    }
    words.expect(client)?;
    CopyOptions::parse(words)
}
