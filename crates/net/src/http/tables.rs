//! The list of tables, and the reads of a whole table: scans, groups and watches.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::HeaderValue;
use keyfold_runtime::Share;
use keyfold_store::json::{self, Keys};
use keyfold_store::{Request, RequestKind, TableInfo};
use keyfold_table::{Error, ErrorKind, Result, Snapshot};
use keyfold_view::{Groups, checked_scan, note_order};
use tokio::time::timeout;

use super::body::{JSON, JSON_LINES, Response, whole, with_notes};
use super::events::{EventStream, Start};
use super::visitor::{Call, Visitor};
use crate::server::cursors::Holds;
use crate::server::health::Side;
use crate::server::state::StreamPermit;

impl Visitor {
    pub(super) async fn scan(self: &Arc<Self>, table: &str, mut call: Call<'_>) -> Result<Response> {
        let (scan, counts) = (call.params.scan()?, call.params.flag("count")?);
        let (with_cursors, explains) = (call.params.flag("cursors")?, call.params.flag("explain")?);
        call.params.finish()?;
        let permit = self.admit_stream(&call)?;
        if explains {
            return self.explain(table, Request::Explain(scan, counts)).await;
        }
        if counts {
            let count: u64 = self.attach(table, RequestKind::Count)?.call(Request::Count(scan)).await?;
            return Ok(whole(JSON, format!("{count}\n")));
        }
        let at = self.attach(table, RequestKind::Scan)?;
        let asked = scan.clone();
        let read = move |rows: &Snapshot| Ok((checked_scan(rows, &asked)?, note_order(rows, &asked)?));
        let (rows, notes) = at.run(RequestKind::Scan, move |table| table.read(read)).await?;
        let write = move |out: &mut Vec<u8>, key: &[u8], value: &[u8]| match with_cursors {
            true => json::row_with_cursor(out, key, value, &scan),
            false => json::row(out, key, value),
        };
        Ok(with_notes(self.lines(&at.table.workers, at.holds_snapshot(), rows, write, permit).await?, &notes))
    }

    pub(super) async fn watch(self: &Arc<Self>, table: &str, mut call: Call<'_>) -> Result<Response> {
        let options = call.params.watch()?;
        call.params.finish()?;
        let start =
            (if options.resume.is_some() { Start::Resume } else { Start::Afresh }, call.last_event_id());
        self.subscribe(table, Request::Watch(options), Keys::Bytes, start, self.admit_stream(&call)?).await
    }

    pub(super) async fn group(self: &Arc<Self>, table: &str, mut call: Call<'_>) -> Result<Response> {
        let (query, is_live) = (call.params.query()?, call.params.flag("watch")?);
        let explains = call.params.flag("explain")?;
        call.params.finish()?;
        let permit = self.admit_stream(&call)?;
        if explains {
            return self.explain(table, Request::ExplainGroup(query)).await;
        }
        if is_live {
            let start = (Start::Afresh, call.last_event_id());
            return self.subscribe(table, Request::WatchGroups(query), Keys::Groups, start, permit).await;
        }
        let at = self.attach(table, RequestKind::Group)?;
        let Groups { rows, notes, .. } = at.call(Request::Group(query)).await?;
        let write = |out: &mut Vec<u8>, _: &[u8], row: &[u8]| out.extend_from_slice(row);
        let lines = self.lines(&at.table.workers, Holds::Result(Share::Queries), rows, write, permit).await?;
        Ok(with_notes(lines, &notes))
    }

    async fn explain(&self, table: &str, request: Request<'static>) -> Result<Response> {
        let lines: Vec<String> = self.attach(table, request.kind())?.call(request).await?;
        Ok(whole("text/plain; charset=utf-8", lines.join("\n") + "\n"))
    }

    pub(super) async fn list_tables(&self, call: Call<'_>) -> Result<Response> {
        call.params.finish()?;
        let mut lines = Vec::new();
        for name in self.server.table_names().await? {
            match self.info(&name).await {
                Ok(info) => json::table_info(&mut lines, &name, &info),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // Each of the others would take as long to fail.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => json::error(&mut lines, Some(("table", &name)), &error),
            }
            lines.push(b'\n');
        }
        Ok(whole(JSON_LINES, lines))
    }

    /// It gives up on a table that is stuck, so that the others are listed.
    async fn info(&self, name: &str) -> Result<TableInfo> {
        let at = self.attach(name, RequestKind::Info)?;
        let (health, was_sound) = (&at.table.health, at.table.health.failure().is_none());
        let mut info = std::pin::pin!(at.table.catch_up());
        let caught_up = loop {
            match (timeout(Duration::from_millis(100), &mut info).await, health.stuck(Side::Reads)) {
                (Ok(caught_up), _) => break caught_up,
                (Err(_), Some(wait)) => return Err(Error::new(ErrorKind::TimedOut, wait)),
                (Err(_), None) => {}
            }
        };
        // That a topic which nobody has asked for cannot be read is no fault of this server's.
        if caught_up.is_err() && was_sound && self.server.shares_tables() {
            health.forget_failure();
        }
        caught_up?;
        let info = at.call(Request::Info).await?;
        Ok(TableInfo { definition: at.call(Request::Definition).await, ..info })
    }

    /// A client that comes back with the id of its last event carries on from there, if it can.
    async fn subscribe(
        self: &Arc<Self>,
        table: &str,
        request: Request<'static>,
        keys: Keys,
        (start, last_id): (Start, Option<&HeaderValue>),
        permit: StreamPermit,
    ) -> Result<Response> {
        let resumed = last_id.and_then(|id| request.resumed(id.to_str().ok().and_then(|id| id.parse().ok())));
        let (request, start) = match resumed {
            Some((request, true)) => (request, Start::Resume),
            Some((request, false)) => (request, Start::Reset),
            None => (request, start),
        };
        let at = self.attach(table, request.kind())?;
        let stream = EventStream::new(at.call(request).await?, keys);
        Ok(self.events(vec![Arc::clone(&at.table)], stream, start, permit))
    }
}
