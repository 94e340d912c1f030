//! Mappers for records that wrap their rows.

use keyfold_formats::debezium;
use keyfold_table::{Mapped, Mapper};

/// Reads a topic of Debezium's JSON change events as the table that they describe. Give it to
/// [`TableOptions::mapper`](keyfold_table::TableOptions::mapper).
#[derive(Clone, Copy, Debug, Default)]
pub struct Debezium;

impl Mapper for Debezium {
    fn identity(&self) -> &str {
        "debezium-1"
    }

    fn map(&self, key: &[u8], value: Option<&[u8]>) -> Result<Mapped, String> {
        debezium::change(key, value).map_err(|error| error.to_string())
    }
}
