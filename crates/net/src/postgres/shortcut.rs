//! Runs a repeated query by key, or a plain INSERT, on the connection's own task. Handing it to another thread, and
//! planning it there, would take several times as long.

use std::sync::Arc;

use keyfold_postgres::{Framing, RowEncoder, may_read_catalog};
use keyfold_runtime::CancelToken;
use keyfold_store::sql::{Inserted, KeyLookup, Missed, Shortcut};
use keyfold_table::ErrorKind;

use super::portal::{Kept, Portal, Route};
use super::result::{ResultStream, Source};
use super::state::Connection;
use super::wire::{Failure, Outcome};
use crate::server::submit::Submitter;

/// A longer statement is not worth planning twice to find out.
const LONGEST: usize = 4 << 10;
/// A shortcut takes about so many times the bytes of its text.
const GROWTH: usize = 64;

impl Connection {
    /// The result of the statement in `portal`, unless it must be run.
    pub(super) async fn take_shortcut(&mut self, portal: &mut Portal) -> Outcome<Option<ResultStream>> {
        let (parsed, known) = (Arc::clone(&portal.parsed), portal.parsed.route.lock().clone());
        let next = match known {
            Route::Planned => return Ok(None),
            Route::Short(shortcut) => match self.follow(&shortcut, portal).await? {
                Ok(result) => return Ok(Some(result)),
                Err(Missed::Once) => return Ok(None),
                Err(Missed::ForGood) => Route::NotRun,
            },
            Route::NotRun => Route::NotSought,
            Route::NotSought if parsed.text.len() > LONGEST || may_read_catalog(&parsed.text) => {
                Route::Planned
            }
            Route::NotSought => {
                let statement = self.statement_of(&parsed.text, portal.parameters.clone());
                let found =
                    self.work(statement, |_, local, statement| Ok(local.shortcut(&statement))).await?;
                match found.and_then(|shortcut| {
                    Some((shortcut, self.room_to_keep(GROWTH * parsed.text.len()).ok()?))
                }) {
                    Some(shortcut) => Route::Short(shortcut.into()),
                    None => Route::Planned,
                }
            }
        };
        *parsed.route.lock() = next;
        Ok(None)
    }

    async fn follow(
        &mut self,
        (shortcut, _): &(Shortcut, Kept),
        portal: &mut Portal,
    ) -> Outcome<Result<ResultStream, Missed>> {
        let (parameters, asked) = (&portal.parameters, self.wire.last_read);
        Ok(match shortcut {
            Shortcut::Lookup(lookup) => {
                let row = self.session.with(|local| Ok(local.look_up(lookup, parameters, asked)))?;
                row.and_then(|row| result(lookup, portal, row).ok_or(Missed::Once))
            }
            Shortcut::Insert(insert) => {
                match self.session.with(|local| Ok(local.insert(insert, parameters)))? {
                    Ok(Inserted { count, commit: None }) => Ok(ResultStream::of_write(count)),
                    Ok(Inserted { count, commit: Some(commit) }) => {
                        self.submit(insert.table(), commit).await?.map(|()| ResultStream::of_write(count))
                    }
                    Err(missed) => Err(missed),
                }
            }
        })
    }

    /// It holds no thread while it waits, so any number of connections share a sync.
    async fn submit(&mut self, table: &str, commit: Vec<u8>) -> Outcome<Result<(), Missed>> {
        let (server, caller) = (Arc::clone(&self.session.server), CancelToken::new());
        let table = server.table(table)?;
        let committing =
            Submitter { server: &server, table: &table, caller: caller.clone(), held: () }.commit(commit);
        let mut committing = std::pin::pin!(committing);
        let outcome = match self.unless_given_up(&mut committing).await {
            Err(Failure::Error(_)) => self.end_of_cancelled(committing, &caller).await,
            outcome => outcome?,
        };
        match outcome {
            // A key has been taken, or the table has changed. Nothing was written.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConditionFailed | ErrorKind::Invalid | ErrorKind::Dropped
                ) =>
            {
                Ok(Err(Missed::Once))
            }
            outcome => Ok(Ok(outcome?)),
        }
    }
}

/// `None` if the row is not as the client was told that it would be. Running the query then says what is wrong.
fn result(lookup: &KeyLookup, portal: &Portal, row: Option<Vec<u8>>) -> Option<ResultStream> {
    let columns = portal.columns.as_ref().unwrap_or(lookup.columns());
    let encoder = RowEncoder::new(Arc::clone(columns), &portal.formats, Framing::DataRow).ok()?;
    let (encoder, mut message) =
        (encoder.reading(lookup.columns().iter().map(|(name, _)| &**name), false), Vec::new());
    if let Some(row) = row {
        message.reserve(row.len() + 16);
        encoder.put(&mut message, &row).ok()?;
    }
    Some(ResultStream::new(Arc::clone(columns), message.into(), Source::Ended))
}
