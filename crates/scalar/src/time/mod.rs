//! Dates, timestamps and intervals. Between functions they are text, in forms whose bytes sort as the values do.

mod format;
mod functions;
mod instant;
mod interval;
mod iso;
mod unit;
mod zone;

pub(crate) use self::functions::add;
pub use self::interval::parse_interval;
pub use self::iso::{Timestamp, is_date, is_timestamp};
