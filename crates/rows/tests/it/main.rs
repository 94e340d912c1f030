//! Fields, filters and change events, through the public interface.

mod changed_files;
mod debezium;
mod fields;
mod filter;
mod lints;
