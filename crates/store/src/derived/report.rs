//! What a derivation tells its caller.

use std::fmt;

use keyfold_table::ReplaceSummary;

/// What one step of a [`Derivation`](super::Derivation) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeriveReport {
    /// What it wrote. Unchanged rows are counted only if it compared the whole table.
    pub difference: ReplaceSummary,
    /// Whether it compared the whole table with the result, as it does at the start.
    pub compared_all: bool,
    /// The rows that the table lacks now.
    pub left_out: LeftOut,
    /// Why a row was left out, if this step left out a new one.
    pub example: Option<String>,
}

/// How many rows are not in a derived table, by cause. `Display` says that in a sentence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Those whose key is null, blank, nested or too long.
    pub bad_key: u64,
    /// Those that share their key with another.
    pub repeated_key: u64,
    /// Those with a cell that could not be evaluated.
    pub failed_cell: u64,
    /// Those that do not fit the table's declared columns, or are too long for it.
    pub refused: u64,
    /// Those that the query itself leaves out, since a condition could not be evaluated.
    pub failed_condition: u64,
}

impl LeftOut {
    /// All of them.
    pub fn total(&self) -> u64 {
        self.by_cause().iter().map(|(count, _)| count).sum()
    }

    fn by_cause(&self) -> [(u64, &'static str); 5] {
        [
            (self.bad_key, "with no usable key"),
            (self.repeated_key, "with a repeated key"),
            (self.failed_cell, "with a cell that fails"),
            (self.refused, "that the table refuses"),
            (self.failed_condition, "with a condition that fails"),
        ]
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = self.by_cause().into_iter().filter(|(count, _)| *count > 0);
        let causes = Vec::from_iter(causes.map(|(count, cause)| format!("{count} {cause}"))).join(", ");
        match self.total() {
            0 => f.write_str("no row is left out"),
            1 => write!(f, "1 row is left out: {causes}"),
            total => write!(f, "{total} rows are left out: {causes}"),
        }
    }
}
