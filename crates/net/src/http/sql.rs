//! `/sql`: a query by GET, once or live, and statements by POST.

use std::sync::Arc;

use keyfold_runtime::CancelToken;
use keyfold_store::json::Keys;
use keyfold_store::sql::{LiveStatement, Parameters, QueryProgress, SessionBackend, Statement};
use keyfold_store::{Cost, DescribedWatch, Permission};
use keyfold_table::{Error, ErrorKind, Result};

use super::body::{JSON, Response, whole, with_notes};
use super::events::{EventStream, Start};
use super::failure::Failure;
use super::guard;
use super::script::{Script, Source, refuse_control};
use super::visitor::{Call, Visitor};
use crate::protocol::Access;
use crate::server::cursors::Holds;
use crate::server::sql_queues::Tables;
use crate::server::state::StreamPermit;
use crate::server::workers::Workers;

/// As long as a statement's text may be.
const LONGEST_BODY: usize = 16 << 20;
/// A body of up to this length takes less time to parse than to hand to another thread.
const SHORT_BODY: usize = 8 << 10;
/// So many of a request's texts choose its queue.
const MOST_LOOKED_AT: usize = 16;

impl Visitor {
    pub(super) async fn get_sql(self: &Arc<Self>, mut call: Call<'_>) -> Result<Response> {
        let (text, values) = (call.params.parsed::<String>("q")?, call.params.sql_values()?);
        let is_live = call.params.flag("watch")?;
        call.params.finish()?;
        let text = text.ok_or_else(|| Error::invalid("give the query as q, as in /sql?q=SELECT+1"))?;
        refuse_control(&text)?;
        let permit = self.admit_stream(&call)?;
        if is_live {
            // A live query's positions cannot be resumed from.
            let start = if call.last_event_id().is_some() { Start::Reset } else { Start::Afresh };
            return self.watch_sql(LiveStatement::new(&text, values)?, start, permit).await;
        }
        let statement = Statement { in_transaction: false, text, parameters: Parameters::new(values)? };
        let (server, mut session) = (Arc::clone(&self.server), self.server.sql_session(Access::Read));
        session.refuse_writes(Error::new(ErrorKind::Denied, "a GET only reads: send this statement by POST"));
        let queue = self.server.sql_queues.of(Tables::named_in(&statement.text));
        let start = move || {
            let _parsing = server.room_to_parse(statement.parsed_len())?;
            session.run(statement, &QueryProgress::default())
        };
        let (head, rows) = self.run_sql(&queue, start).await?.into_parts();
        let write = |out: &mut Vec<u8>, _: &[u8], row: &[u8]| out.extend_from_slice(row);
        Ok(with_notes(self.lines(&queue, Holds::Query, rows, write, permit).await?, &head.notes))
    }

    async fn watch_sql(
        self: &Arc<Self>,
        statement: LiveStatement,
        start: Start,
        permit: StreamPermit,
    ) -> Result<Response> {
        let _turn = self.sql_turn().await;
        let DescribedWatch { head, events } = self.server.watch_sql(statement).await?;
        let tables = head.tables.iter().filter_map(|name| self.server.table(name).ok()).collect();
        Ok(self.events(tables, EventStream::new(events, Keys::Groups), start, permit))
    }

    pub(super) async fn post_sql(&self, mut call: Call<'_>) -> Result<Response, Failure> {
        let values = call.params.sql_values()?;
        call.params.finish()?;
        let (server, mut session) = (Arc::clone(&self.server), self.server.sql_session(call.access));
        if let Err(refusal) =
            call.access.check(Permission::Write).and_then(|()| guard::refuse_form(call.head, &server.options))
        {
            session.refuse_writes(refusal);
        }
        let (body, room) = call.upload.read(LONGEST_BODY).await?;
        let (sources, room) = if body.len() <= SHORT_BODY {
            (Source::parse(body, &values)?, room)
        } else {
            // No statement runs on the store's own queues, so none can hold this up.
            let parse = move || Ok((Source::parse(body, &values)?, room));
            self.server.workers.run(Cost::Brief, CancelToken::new(), parse).await?
        };
        let tables =
            sources.iter().take(MOST_LOOKED_AT).map(|source| Tables::named_in(&source.sql)).collect();
        let queue = self.server.sql_queues.of(tables);
        let run = move || {
            let _room = room;
            Ok(Script::run(&server, session, &sources))
        };
        // Only a panic fails the work itself, and that may have come after the commit.
        let reply =
            self.run_sql(&queue, run).await.map_err(|panic| Error::new(ErrorKind::UnknownOutcome, panic))?;
        Ok(whole(JSON, self.backlog.add(reply?)))
    }

    /// Dropping the future cancels the work.
    async fn run_sql<T: Send + 'static>(
        &self,
        queue: &Workers,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.sql_turn().await;
        queue.run(Cost::Whole, CancelToken::new(), work).await
    }
}
