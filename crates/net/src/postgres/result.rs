//! A result on its way to the client, which may take a few rows at a time.

use bytes::Bytes;
use keyfold_postgres::Columns;
use keyfold_table::{Error, Result};

use super::live_rows::LiveRows;
use super::messages::message_len;
use crate::server::cursors::Cursor;
use crate::server::state::StreamPermit;

/// Where the next messages come from.
pub(super) enum Source {
    Ended,
    Failed(Error),
    Cursor(Cursor, #[expect(dead_code, reason = "it counts the stream")] StreamPermit),
    Live(Box<LiveRows>),
}

pub(super) struct ResultStream {
    pub(super) columns: Columns,
    /// How many rows a write has changed.
    pub(super) changed: Option<u64>,
    /// Whole messages.
    unsent: Bytes,
    source: Source,
}

impl ResultStream {
    pub(super) fn new(columns: Columns, first: Bytes, source: Source) -> Self {
        Self { columns, changed: None, unsent: first, source }
    }

    /// That of a write with no RETURNING.
    pub(super) fn of_write(changed: u64) -> Self {
        Self { changed: Some(changed), ..Self::new(Columns::default(), Bytes::new(), Source::Ended) }
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.source, Source::Live(_))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.unsent.is_empty() && matches!(self.source, Source::Ended)
    }

    pub(super) fn holds_rows(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Of the messages at hand, those up to the `most`th row, and how many rows they are.
    pub(super) fn take(&mut self, most: u64) -> (Bytes, u64) {
        let (mut len, mut rows) = (0, 0);
        while rows < most
            && let Some(next) = message_len(&self.unsent[len..])
        {
            rows += u64::from(self.unsent[len] != b'N');
            len += next;
        }
        // Even an empty rest would keep the whole part in memory.
        (
            if len == self.unsent.len() {
                std::mem::take(&mut self.unsent)
            } else {
                self.unsent.split_to(len)
            },
            rows,
        )
    }

    /// The next message, if there is one at hand.
    pub(super) fn take_message(&mut self) -> Option<Bytes> {
        let len = message_len(&self.unsent)?;
        Some(self.unsent.split_to(len))
    }

    /// Waits for more messages, once those at hand are taken. Dropping the future ends a result that is not live.
    pub(super) async fn refill(&mut self) -> Result<()> {
        match &mut self.source {
            Source::Ended => {}
            Source::Failed(error) => return Err(error.clone()),
            Source::Live(live) => self.unsent = live.next_part().await?,
            Source::Cursor(..) => {
                let cancelled = Source::Failed(keyfold_runtime::Interrupted::Cancelled(None).into());
                let source = std::mem::replace(&mut self.source, cancelled);
                let Source::Cursor(cursor, _) = &source else { return Ok(()) };
                let (part, more) = cursor.next_part().await?;
                self.unsent = part;
                self.source =
                    more.map_or_else(Source::Failed, |more| if more { source } else { Source::Ended });
            }
        }
        Ok(())
    }

    /// Runs for as long as the socket is slow to take rows.
    pub(super) async fn keep_alive(&mut self) {
        match &mut self.source {
            Source::Live(live) => live.keep_alive().await,
            _ => std::future::pending().await,
        }
    }
}
