//! Compaction: rewriting the old part of a log as the last record of each key.
//!
//! It reads committed files and writes a new one, so it needs the writers' lock only to move the mark.

mod rewrite;
mod schedule;
mod survey;
mod survivors;

pub(crate) use self::rewrite::compact_fully;
pub(crate) use self::schedule::{Compactor, Growth};
