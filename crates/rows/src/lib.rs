//! What a row means: its fields, and expressions and filters over them.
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
//! This crate knows nothing of logs, tables, indexes or files. A row is a key and a value, both bytes.

mod batcher;
mod cast;
mod declared;
mod digits;
mod expr;
mod extractor;
mod fields;
mod filter;
mod flat;
mod json;
mod lints;
pub mod list;
mod mapped;
pub mod parse;
mod simd;
pub mod sql;

pub use batcher::Batcher;
pub use cast::Cast;
pub use declared::{DeclaredFields, FieldKind};
pub use expr::{
    Expr, Field, FieldRange, HeldText, IndexTerm, Literal, Op, OrderTest, Pattern, RowBatch, Side,
    SqlCondition, ValueRange, ValueRanges, ValueSet,
};
pub use extractor::Extractor;
pub use fields::{Fields, field, is_object, members, same_row, whole_value};
pub use filter::{Comparison, FieldTest, Filter, FilterError, KnownRows};
pub use json::{MAX_DEPTH, Raw};
pub use keyfold_scalar::{Column, Function, Kinds, RowError, SqlType, Type, Vector};
pub use keyfold_wire::{Number, Value};
pub use lints::{FieldNotes, Lints, UncheckedFields};
pub use mapped::Mapped;
