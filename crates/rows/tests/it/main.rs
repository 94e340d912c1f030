//! Fields, filters and lints, through the public interface.

mod fields;
mod filter;
mod lints;
