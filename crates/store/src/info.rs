//! What a table says of itself.

use keyfold_log::Settings;
use keyfold_table::Token;

/// A table's size, position and settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableInfo {
    /// How many rows it has.
    pub rows: u64,
    /// The bytes that its log takes, where the store can tell.
    pub bytes: Option<u64>,
    /// Where an unfiltered watch could resume.
    pub position: Token,
    /// How many records were skipped for having no key.
    pub keyless_records: u64,
    /// What it was created with.
    pub settings: Settings,
}
