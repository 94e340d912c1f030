//! What an import tells its caller.

use keyfold_formats::{Skipped, TextColumn};
use keyfold_table::ReplaceSummary;

/// What an import did, or on a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImportSummary {
    /// How many good records the file has.
    pub records: u64,
    /// How many of them replaced an earlier record of the file.
    pub repeated_keys: u64,
    /// If the input was the events of a watch, whose row events are the records: how many were removes.
    pub removals: Option<u64>,
    /// How the file differed from the table, if it replaced it.
    pub difference: Option<ReplaceSummary>,
    /// One line on what was guessed about the file.
    pub guesses: Option<String>,
    /// The columns that hold numbers and yet are text.
    pub text_columns: Vec<TextColumn>,
    /// The bad records that were left out.
    pub skipped: Option<Skipped>,
}

/// What a standby made of the records that came on its pipe while it waited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Takeover {
    /// How many came.
    pub records: u64,
    /// How many it wrote: the last of each key, unless the table had that or something newer.
    pub kept: u64,
    /// How many it passed over because their row was deleted, or given another value, after they came.
    pub overtaken: u64,
}

/// How far an import has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImportProgress {
    /// What it is doing.
    pub stage: ImportStage,
    /// How many bytes of the file this stage has passed.
    pub done: u64,
    /// How many there are, unless the input is a stream.
    pub total: Option<u64>,
}

pub(super) type OnProgress<'a> = &'a (dyn Fn(ImportProgress) + Sync);

/// The passes of an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportStage {
    /// Looking for bad records, and finding the types.
    Checking,
    /// Putting the records of a replacement in key order.
    Sorting,
    /// Comparing a replacement with the table, and writing the difference.
    Comparing,
    /// Committing records.
    Writing,
}
