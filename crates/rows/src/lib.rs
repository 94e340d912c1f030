//! What a row means: its fields, filters over them, and (with the feature `files`) rows from CSV and JSON.
//!
//! ```
//! use keyfold_rows::{Filter, Value, field};
//!
//! let row = br#"{"carrier":"UA","dep_delay":75}"#;
//! assert_eq!(field(row, "carrier"), Value::from("UA"));
//! assert!("dep_delay > 60".parse::<Filter>()?.matches(b"N14228", row));
//! # Ok::<(), keyfold_rows::FilterError>(())
//! ```
//!
//! This crate knows nothing of logs, tables or indexes. A row is a key and a value, both bytes.

// Columns and vector code have parts that only the file reader uses.
#![cfg_attr(not(feature = "files"), allow(dead_code))]

mod batcher;
mod column;
mod comparison;
pub mod debezium;
mod digits;
mod extractor;
mod fields;
#[cfg(feature = "files")]
pub mod files;
mod filter;
mod flat;
mod json;
mod key;
mod lanes;
mod lints;

pub use batcher::Batcher;
pub use column::Column;
pub use comparison::{Comparison, FilterError, Op};
pub use extractor::Extractor;
pub use fields::{Fields, field, is_object, members, same_row};
pub use filter::Filter;
pub use json::{MAX_DEPTH, Raw};
pub use keyfold_wire::{Number, Value};
pub use lints::Lints;
