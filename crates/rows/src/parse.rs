//! The parts from which a reader of a file format is built: a JSON scanner, short numbers, dates, vector instructions,
//! and buffers that become [columns](crate::Column).

pub use keyfold_scalar::{
    ColumnBuffer, Holding, POWERS_OF_TEN, is_date, is_timestamp, parse_interval, rescale,
};

pub use crate::digits::{eight_digits, non_digits, short_number};
pub use crate::fields::raw_field;
pub use crate::flat::FlatMembers;
pub use crate::json::{Fault, Name, Scanner, each_member, is_space};
pub use crate::simd::{Cpu, Kernel, Simd};
