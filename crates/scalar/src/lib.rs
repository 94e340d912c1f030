//! SQL's types and scalar functions, over batches of values.
//!
//! This crate must not know about rows, fields, syntax or tables.

mod column;
mod error;
mod function;
mod types;
mod vector;

pub use column::{Column, ColumnBuffer, Holding, POWERS_OF_TEN, rescale};
pub use error::RowError;
pub use function::Function;
pub use types::{Kinds, Type};
pub use vector::Vector;
