//! SQL's types and scalar functions, over batches of values.
//!
//! ```
//! use keyfold_scalar::{Function, Type, Vector};
//! use keyfold_wire::Value;
//!
//! let times = Function::resolve("*", &[Type::Number, Type::Number]).unwrap();
//! let prices = Vector::from_iter([Value::from(0.1), Value::Null]);
//! let totals = times.call(&[prices, Vector::Constant(3.into())], 2)?;
//! assert_eq!([totals.value(0), totals.value(1)], [Value::from(0.3), Value::Null]);
//! # Ok::<(), keyfold_scalar::RowError>(())
//! ```
//!
//! This crate must not know about rows, fields, syntax or tables.

mod arguments;
mod batch;
mod cast;
mod column;
mod error;
mod function;
mod json;
mod number;
mod overload;
mod sql_type;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod types;
mod vector;

pub use batch::MAX_BATCH_BYTES;
pub use column::{Column, ColumnBuffer, Holding, POWERS_OF_TEN, rescale};
pub use error::RowError;
pub use function::Function;
pub use number::{big_quotient, parse_number, power_of_two, small_quotient};
pub use sql_type::SqlType;
pub use time::{Timestamp, is_date, is_timestamp, parse_interval};
pub use types::{Kinds, Type};
pub use vector::Vector;
