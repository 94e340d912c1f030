//! Rows from CSV, TSV, JSON Lines and JSON arrays, plain or gzipped, in a file or on a pipe.
//!
//! A [`DataFile`] is read in one of two ways, by the same rules: record by record for an import, or a few
//! columns at a time on several threads for a query.
//!
//! ```
//! use keyfold_formats::{DataFile, FileError, Input, ReadOptions};
//!
//! let input = Input::reader("stock.csv", "sku;price\n0042;1,50\n".as_bytes());
//! let key = ["sku".to_owned()];
//! let mut file = DataFile::open(input, &ReadOptions::default(), &key)?;
//! file.check(&key, &|_| {})?;
//! file.each_record(&key, |record| {
//!     assert_eq!(record.value, br#"{"sku":"0042","price":1.50}"#);
//!     Ok::<_, FileError>(())
//! })?;
//! assert_eq!(file.guesses().unwrap(), "guessed: delimiter ';', decimal commas");
//! # Ok::<(), FileError>(())
//! ```
//!
//! [`debezium`] reads change events. This crate knows nothing of logs or tables.

mod array;
mod batch;
mod csv;
pub mod debezium;
mod error;
mod events;
mod file;
mod input;
mod key;
mod lines;
mod names;
mod options;
mod problem;
mod quote;
mod report;
mod stream;
#[cfg(test)]
mod tests;
mod text;

pub use batch::{Batch, Pass};
pub use csv::{CsvExport, CsvLine};
pub use error::{FileError, Place};
pub use events::{Event, EventStream};
use file::Source;
pub use file::{Checked, DataFile, Record};
pub use input::Input;
pub use keyfold_rows::Column;
pub use options::{Decimal, Format, ReadOptions};
pub use problem::Problem;
pub use quote::{listed, quoted};
pub use report::{FieldType, FieldTypes, Skipped, TextColumn};
pub use stream::{LineStream, Reader};

/// The limits of a table's rows, which this crate must meet without knowing of tables.
const MAX_KEY_LEN: usize = 65_535;
const MAX_VALUE_LEN: usize = 64 << 20;

/// Where `name` is among `names`: exactly, or else in any letter case if only one fits.
fn find_name(names: &[String], name: &str) -> Option<usize> {
    names.iter().position(|known| known == name).or_else(|| {
        let name = name.trim().to_lowercase();
        let mut fitting = (0..names.len()).filter(|&index| names[index].to_lowercase() == name);
        fitting.next().filter(|_| fitting.next().is_none())
    })
}

/// Refuses a key of `parts` that is too long, or whose parts are all blank.
#[inline]
fn check_key(key: &[u8], parts: usize) -> Result<(), Problem> {
    if key.len() > MAX_KEY_LEN {
        Err(Problem::KeyTooLong(key.len()))
    } else if parts > 0 && key.iter().all(|&byte| byte == b' ' || (byte == b'/' && parts > 1)) {
        Err(Problem::EmptyKey)
    } else {
        Ok(())
    }
}
