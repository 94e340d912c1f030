//! What running SQL takes, whichever protocol carried it.

use std::sync::Arc;

use keyfold_runtime::{CancelToken, Reservation};
use keyfold_store::sql::{LiveStatement, LocalSession};
use keyfold_store::{Cost, DescribedWatch, Permission, Request, StoreBackend};
use keyfold_table::{Error, ErrorKind, Result};

use super::cursors::{Cursor, Holds, IdleClock};
use super::sql_queues::Tables;
use super::state::ServerState;
use super::workers::Running;
use crate::protocol::Access;

/// Few statements are parsed at once, so one that takes less than this need not wait for room in the budget.
const SMALL_STATEMENT: usize = 4 << 20;

impl ServerState {
    /// A session that may do what `access` allows, and reads no files.
    pub(crate) fn sql_session(self: &Arc<Self>, access: Access) -> LocalSession {
        let mut session = LocalSession::new(self.store.clone());
        if let Err(refusal) = access.check(Permission::Write) {
            session.refuse_writes(refusal);
        }
        // The server keeps the session, so the session must not keep the server.
        let server = Arc::downgrade(self);
        session.confirm_topic_drops(move |name| {
            server.upgrade().ok_or_else(transaction_taken_back)?.check_drop(name)
        });
        session
    }

    /// Room for a statement that takes `len` bytes while it is parsed and planned.
    pub(crate) fn room_to_parse(&self, len: usize) -> Result<Reservation> {
        let mut parsing = self.budget().live_reservation();
        if len >= SMALL_STATEMENT {
            parsing.try_resize(len, "parsing the statement").map_err(|refusal| {
                Error::from(refusal).followed_by(". Nothing was run: send shorter statements, or use import")
            })?;
        }
        Ok(parsing)
    }

    /// Starts a live query. Dropping the future cancels that.
    pub(crate) fn watch_sql(self: &Arc<Self>, statement: LiveStatement) -> Running<DescribedWatch> {
        let server = Arc::clone(self);
        self.sql_queues.run(Tables::named_in(statement.text()), Cost::Whole, CancelToken::new(), move || {
            let _parsing = server.room_to_parse(statement.parsed_len())?;
            server.store.call(Request::WatchSql(statement))?.try_into()
        })
    }

    /// Keeps the transaction of `session` between its statements, until it is long idle or memory is short.
    pub(crate) fn keep_transaction(&self, session: Box<LocalSession>, idle: IdleClock) -> Cursor {
        idle.touch();
        self.cursors.keep(
            &self.sql_workers,
            Holds::Transaction(session),
            idle,
            self.options.limits.idle_snapshot,
        )
    }
}

pub(crate) fn transaction_taken_back() -> Error {
    let message = "the server ended this transaction with nothing written, since it was idle for too long, or was among \
                   the least used when the server ran out of its memory budget: keep transactions short";
    Error::new(ErrorKind::Limit, message)
}
