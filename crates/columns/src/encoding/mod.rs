//! Compressed arrays, any item of which can be read alone.
//!
//! Decoding checks their sizes, and not each item. An item that is out of range reads as zero or as empty, since only
//! a file with forged checksums can hold one.

mod integers;
mod numerals;
mod presence;
mod simd;
mod strings;
mod symbols;

pub(crate) use integers::Integers;
pub(crate) use numerals::{Numerals, NumeralsBuilder};
pub(crate) use presence::Presence;
pub(crate) use simd::outside;
pub(crate) use strings::{Span, Strings, Texts};
pub(crate) use symbols::{SymbolTables, Trainer};
