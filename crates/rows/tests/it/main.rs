//! Fields, filters and lints, through the public interface.

mod evaluation;
mod expr;
mod fields;
mod filter;
mod lints;
mod sql;
mod sql_filter;
