//! Numbers: exact arithmetic, and the functions that give the nearest float.

mod decimal;
mod functions;
mod mantissas;
mod quotient;

pub use self::decimal::parse_number;
pub(crate) use self::decimal::{Rounding, divide_rounding, times_ratio};
pub(crate) use self::functions::add;
pub use self::quotient::{big_quotient, power_of_two, small_quotient};
