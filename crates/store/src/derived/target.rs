//! What a derivation relies on in the table that it writes.

use keyfold_table::{Error, ErrorKind, Result};

use crate::{Schema, Table};

/// When any of this changes, other rows may fit, so the derivation starts over.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Target {
    /// `None` if there is no such table.
    pub(super) log_id: Option<u128>,
    pub(super) schema: Option<Schema>,
    /// The most bytes of a key and its value, if the log has a limit of its own. A server does not tell it.
    pub(super) record_limit: Option<usize>,
}

impl Target {
    /// `table` as it is now. It fails if rows would expire from it.
    pub(super) fn inspect(table: &Table) -> Result<Self> {
        let found = table
            .catch_up()
            .and_then(|()| table.info())
            .and_then(|info| Ok((info.definition.clone()?, info)));
        let (definition, info) = match found {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            found => found?,
        };
        if info.settings.ttl.is_some() {
            return Err(Error::invalid(format!(
                "the table {:?} has a ttl, so it would lose the rows that do not change: remove its ttl, and have the \
                 query leave out old rows by comparing with now()",
                table.name()
            )));
        }
        Ok(Self {
            log_id: Some(info.position.position().log_id),
            schema: definition.schema,
            record_limit: table.live().ok().and_then(|live| live.log().record_limit()),
        })
    }
}
