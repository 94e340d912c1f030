//! What each path gives.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::HeaderValue;
use keyfold_runtime::Share;
use keyfold_store::json::{self, Keys};
use keyfold_store::{Request, RequestKind, TableInfo};
use keyfold_table::{Error, ErrorKind, Result, Rows, Snapshot};
use keyfold_view::{Groups, checked_scan, note_order};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use tokio::time::timeout;

use super::body::{JSON, Response, whole};
use super::events::{EventStream, Start};
use super::metrics;
use super::params::Params;
use super::visitor::Visitor;
use crate::protocol::PART_LEN;
use crate::server::attached::Attached;
use crate::server::cursors::Holds;
use crate::server::health::Side;
use crate::server::part::Part;
use crate::server::state::{DECODED_GROWTH, StreamPermit};

const JSON_LINES: &str = "application/x-ndjson";

fn with_notes(mut response: Response, notes: &[impl Deref<Target = str>]) -> Response {
    let notes = notes.iter().map(|note| utf8_percent_encode(note, CONTROLS).to_string());
    for note in notes.filter_map(|note| HeaderValue::try_from(note).ok()) {
        response.headers_mut().append("keyfold-note", note);
    }
    response
}

impl Visitor {
    pub(super) async fn route(self: &Arc<Self>, request: &hyper::Request<Incoming>) -> Result<Response> {
        let query = request.uri().query().unwrap_or_default();
        let mut params = Params::new(query);
        let last_id = request.headers().get("last-event-id").filter(|id| !id.is_empty());
        let segments: Vec<_> = request.uri().path().splitn(5, '/').skip(1).collect();
        let permit = || self.server.admit_stream(query.len() * DECODED_GROWTH);
        match segments[..] {
            ["healthz"] => metrics::check_health(&self.server).map(|()| whole("text/plain", "ok\n")),
            ["metrics"] => Ok(whole("text/plain; version=0.0.4", metrics::render(&self.server))),
            ["tables"] => {
                params.finish()?;
                self.tables().await
            }
            ["tables", table, "rows", key] => {
                let with_meta = params.flag("meta")?;
                params.finish()?;
                self.row(table, percent_decode_str(key).collect(), with_meta).await
            }
            ["tables", table, "rows"] => {
                let (scan, counts) = (params.scan()?, params.flag("count")?);
                let (with_cursors, explains) = (params.flag("cursors")?, params.flag("explain")?);
                params.finish()?;
                let permit = permit()?;
                if explains {
                    return self.explain(table, Request::Explain(scan, counts)).await;
                }
                if counts {
                    let count: u64 =
                        self.attach(table, RequestKind::Count)?.call(Request::Count(scan)).await?;
                    return Ok(whole(JSON, format!("{count}\n")));
                }
                let at = self.attach(table, RequestKind::Scan)?;
                let asked = scan.clone();
                let read =
                    move |rows: &Snapshot| Ok((checked_scan(rows, &asked)?, note_order(rows, &asked)?));
                let (rows, notes) = at.run(RequestKind::Scan, move |table| table.read(read)).await?;
                let write = move |out: &mut Vec<u8>, key: &[u8], value: &[u8]| match with_cursors {
                    true => json::row_with_cursor(out, key, value, &scan),
                    false => json::row(out, key, value),
                };
                Ok(with_notes(self.lines(&at, at.holds_snapshot(), rows, write, permit).await?, &notes))
            }
            ["tables", table, "watch"] => {
                let options = params.watch()?;
                params.finish()?;
                let start = if options.resume.is_some() { Start::Resume } else { Start::Afresh };
                self.subscribe(table, Request::Watch(options), Keys::Bytes, (start, last_id), permit()?).await
            }
            ["tables", table, "groups"] => {
                let (query, is_live) = (params.query()?, params.flag("watch")?);
                let explains = params.flag("explain")?;
                params.finish()?;
                let permit = permit()?;
                if explains {
                    return self.explain(table, Request::ExplainGroup(query)).await;
                }
                if is_live {
                    let start = (Start::Afresh, last_id);
                    return self
                        .subscribe(table, Request::WatchGroups(query), Keys::Groups, start, permit)
                        .await;
                }
                let at = self.attach(table, RequestKind::Group)?;
                let Groups { rows, notes, .. } = at.call(Request::Group(query)).await?;
                let write = |out: &mut Vec<u8>, _: &[u8], row: &[u8]| out.extend_from_slice(row);
                Ok(with_notes(
                    self.lines(&at, Holds::Result(Share::Queries), rows, write, permit).await?,
                    &notes,
                ))
            }
            _ => Err(Error::new(
                ErrorKind::NotFound,
                "the paths are /tables, /tables/T/rows, /tables/T/rows/KEY, /tables/T/watch, /tables/T/groups, \
                 /healthz and /metrics",
            )),
        }
    }

    async fn explain(&self, table: &str, request: Request<'static>) -> Result<Response> {
        let lines: Vec<String> = self.attach(table, request.kind())?.call(request).await?;
        Ok(whole("text/plain; charset=utf-8", lines.join("\n") + "\n"))
    }

    async fn tables(&self) -> Result<Response> {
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

    async fn row(&self, table: &str, key: Vec<u8>, with_meta: bool) -> Result<Response> {
        let (at, budget) = (self.attach(table, RequestKind::Get)?, self.server.budget().clone());
        // It gives nothing for a value that is longer than `longest`.
        let show = move |rows: &Snapshot, longest: usize| {
            let missing = || format!("there is no key {:?}", String::from_utf8_lossy(&key));
            let row = rows.get(&key)?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))?;
            if row.value.len() > longest {
                return Ok(None);
            }
            let mut line = Part::patient(&budget);
            let out = line.room_for(row.value.len())?;
            if with_meta {
                json::row_with_meta(out, &key, row.lend().map(Some))
            } else {
                json::row(out, &key, &row.value)
            }
            out.push(b'\n');
            Ok::<_, Error>(Some(line.finish()))
        };
        at.prepare_to_read().await?;
        let line = match at.latest().map(|rows| show(&rows, PART_LEN)) {
            Some(Ok(Some(line))) => Some(line),
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => return Err(error),
            _ => at.run(RequestKind::Get, move |table| table.read(|rows| show(rows, usize::MAX))).await?,
        };
        Ok(whole(JSON, line.unwrap_or_default()))
    }

    async fn lines(
        self: &Arc<Self>,
        at: &Attached,
        holds: Holds,
        mut rows: Rows,
        write: impl Fn(&mut Vec<u8>, &[u8], &[u8]) + Send + 'static,
        permit: StreamPermit,
    ) -> Result<Response> {
        let write_line = move |out: &mut Vec<u8>, key: &[u8], value: &[u8]| {
            write(out, key, value);
            out.push(b'\n');
        };
        let fill = Box::new(move |part: &mut Part| part.fill(&mut rows, &write_line));
        self.parts(JSON_LINES, self.server.cursors.add(&at.table.workers, holds, fill), permit).await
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
        Ok(self.events(Arc::clone(&at.table), stream, start, permit))
    }
}
