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
mod record;
mod report;
mod scan;
mod source_file;
mod stream;
#[cfg(test)]
mod tests;
mod text;

pub use batch::{Batch, Pass};
pub use csv::{CsvExport, CsvLine, is_missing_cell};
pub use error::{FileError, Place};
pub use events::WatchEvent;
pub use file::{Checked, DataFile};
pub use input::Input;
pub use key::{check_key, push_part as push_key_part};
pub use keyfold_rows::Column;
pub use lines::LineDecoder;
pub use options::{Decimal, Format, ReadOptions};
pub use problem::Problem;
pub use quote::{listed, quoted};
pub use record::Record;
pub use report::{FieldType, FieldTypes, Skipped, TextColumn};
pub use scan::FieldScan;
pub use stream::{EventStream, InputReader, LineStream};
