//! Answers a repeated query for one row by its key on the connection's own task. Handing it to another thread, and planning
//! it there, would take several times as long.

use std::sync::Arc;

use keyfold_postgres::{Framing, RowEncoder, may_read_catalog};
use keyfold_store::Cost;
use keyfold_store::sql::{KeyLookup, Looked};

use super::portal::{Portal, Shortcut};
use super::result::{ResultStream, Source};
use super::state::Connection;
use super::wire::Outcome;

/// A longer statement is not worth planning twice to find out.
const LONGEST: usize = 4 << 10;

impl Connection {
    /// The result of the query in `portal`, unless it must be run.
    pub(super) async fn look_up(&mut self, portal: &mut Portal) -> Outcome<Option<ResultStream>> {
        let (parsed, known) = (&portal.parsed, portal.parsed.shortcut.lock().clone());
        let next = match known {
            _ if self.session.in_transaction() => return Ok(None),
            Shortcut::None => return Ok(None),
            Shortcut::Lookup(lookup) => match lookup.get(&portal.parameters) {
                Looked::Found(row) => return Ok(result(&lookup, portal, Some(&row))),
                Looked::Absent => return Ok(result(&lookup, portal, None)),
                Looked::Undecided => return Ok(None),
                Looked::Outdated => Shortcut::NotRun,
            },
            Shortcut::NotRun => Shortcut::NotSought,
            Shortcut::NotSought if parsed.text.len() > LONGEST || may_read_catalog(&parsed.text) => {
                Shortcut::None
            }
            Shortcut::NotSought => {
                let statement = self.statement_of(&parsed.text, portal.parameters.clone());
                let lookup = self.work(Cost::Whole, move |_, local| Ok(local.key_lookup(&statement))).await?;
                lookup.map_or(Shortcut::None, |lookup| Shortcut::Lookup(Arc::new(lookup)))
            }
        };
        *parsed.shortcut.lock() = next;
        Ok(None)
    }
}

/// `None` if the row is not as the client was told that it would be. Running the query then says what is wrong.
fn result(lookup: &KeyLookup, portal: &Portal, row: Option<&[u8]>) -> Option<ResultStream> {
    let columns = portal.columns.as_ref().unwrap_or(lookup.columns());
    let encoder = RowEncoder::new(Arc::clone(columns), &portal.formats, Framing::DataRow).ok()?;
    let (encoder, mut message) =
        (encoder.reading(lookup.columns().iter().map(|(name, _)| &**name)), Vec::new());
    if let Some(row) = row {
        message.reserve(row.len() + 16);
        encoder.put(&mut message, row).ok()?;
    }
    Some(ResultStream::new(Arc::clone(columns), message.into(), Source::Ended))
}
