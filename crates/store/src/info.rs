//! What a table says of itself.

use keyfold_log::Settings;
use keyfold_table::{Result, Token};

use crate::Definition;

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
    /// Its settings now.
    pub settings: Settings,
    /// Its declared columns and indexes, or why they are not known. A Kafka reader may have no right to the catalogue,
    /// and an older server has none.
    pub definition: Result<Definition>,
}
