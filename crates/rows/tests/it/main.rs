//! Fields, filters and change events, through the public interface.

mod debezium;
mod fields;
mod filter;
mod lints;
