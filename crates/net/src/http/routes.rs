//! What each path gives.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use keyfold_store::Table;
use keyfold_store::json::{self, Keys};
use keyfold_table::{Changes, Error, ErrorKind, Feed, Result, Row, Rows, Subscription, Update, WatchOptions};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::{sleep, timeout};

use super::params::Params;
use super::{JSON, Response, Visitor, metrics, whole};
use crate::protocol::{HEARTBEAT, PART_LEN};
use crate::server::shared::Lane;

const JSON_LINES: &str = "application/x-ndjson";
/// The event id while a snapshot is unfinished. A client that comes back with it is told to reset.
const UNFINISHED: &str = "snapshot";

const KEEP_ALIVE: Duration = Duration::from_secs(1);

type WriteRow = fn(&mut Vec<u8>, &[u8], &[u8]);

impl Visitor {
    pub(super) async fn route(self: &Arc<Self>, request: &Request<Incoming>) -> Result<Response> {
        let mut params = Params::new(request.uri().query().unwrap_or_default());
        let last_id = request.headers().get("last-event-id").filter(|id| !id.is_empty());
        let segments: Vec<_> = request.uri().path().splitn(5, '/').skip(1).collect();
        match segments[..] {
            ["healthz"] => metrics::check_health(&self.shared).map(|()| whole("text/plain", "ok\n".into())),
            ["metrics"] => Ok(whole("text/plain; version=0.0.4", metrics::render(&self.shared).into())),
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
                params.finish()?;
                if counts {
                    let count = self.on_table(table, Lane::Heavy, |table| table.count(scan)).await?;
                    return Ok(whole(JSON, format!("{count}\n").into()));
                }
                self.rows(self.on_table(table, Lane::Brief, |table| table.scan(scan)).await?, json::row).await
            }
            ["tables", table, "watch"] => {
                let mut options = self.shared.bounded_watch(params.watch()?);
                params.finish()?;
                if let Some(id) = last_id {
                    let resume = id.to_str().ok().and_then(|id| id.parse().ok());
                    options = WatchOptions {
                        filter: options.filter.unchecked(),
                        resume,
                        changes_only: false,
                        ..options
                    };
                }
                let start = match (&options.resume, last_id) {
                    (Some(_), _) => Start::Resume,
                    (None, Some(_)) => Start::Reset,
                    (None, None) => Start::Afresh,
                };
                self.events(
                    self.on_table(table, Lane::Brief, |table| table.watch(options)).await?,
                    Keys::Bytes,
                    start,
                )
            }
            ["tables", table, "groups"] => {
                let (mut query, is_live) = (params.query()?, params.flag("watch")?);
                params.finish()?;
                if is_live {
                    if last_id.is_some() {
                        query = query.unchecked();
                    }
                    let groups =
                        self.on_table(table, Lane::Heavy, move |table| table.watch_groups(&query)).await?;
                    return self.events(
                        groups,
                        Keys::Groups,
                        last_id.map_or(Start::Afresh, |_| Start::Reset),
                    );
                }
                let query = self.shared.bounded_query(query);
                let groups = self.on_table(table, Lane::Heavy, move |table| table.group(&query)).await?;
                let mut response = self.rows(groups.rows, |out, _, row| out.extend_from_slice(row)).await?;
                let notes = groups.notes.iter().map(|note| utf8_percent_encode(note, CONTROLS).to_string());
                for note in notes.filter_map(|note| HeaderValue::try_from(note).ok()) {
                    response.headers_mut().append("keyfold-note", note);
                }
                Ok(response)
            }
            _ => Err(Error::new(
                ErrorKind::NotFound,
                "the paths are /tables, /tables/T/rows, /tables/T/rows/KEY, /tables/T/watch, /tables/T/groups, \
                 /healthz and /metrics",
            )),
        }
    }

    async fn on_table<T: Send + 'static>(
        &self,
        name: &str,
        lane: Lane,
        work: impl FnOnce(&Table) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attached = self.attach(name)?;
        self.shared.run(lane, move || work(attached.caught_up()?)).await
    }

    async fn tables(&self) -> Result<Response> {
        let store = self.shared.store.clone();
        let list = move || {
            let mut lines = Vec::new();
            for name in store.table_names()? {
                match store.table(&name).and_then(|table| table.catch_up().and_then(|()| table.info())) {
                    Ok(info) => json::table_info(&mut lines, &name, &info),
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    // Each of the others would take as long to fail.
                    Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                    Err(error) => {
                        lines.extend_from_slice(br#"{"table":"#);
                        keyfold_wire::write_json_string(&mut lines, name.as_bytes());
                        lines.extend_from_slice(br#","error":"#);
                        keyfold_wire::write_json_string(&mut lines, error.to_string().as_bytes());
                        lines.push(b'}');
                    }
                }
                lines.push(b'\n');
            }
            Ok(whole(JSON_LINES, lines))
        };
        self.shared.run(Lane::Heavy, list).await
    }

    async fn row(&self, table: &str, key: Vec<u8>, with_meta: bool) -> Result<Response> {
        let show = move |key: &[u8], row: Option<Row<&[u8]>>| {
            let missing = || {
                Error::new(ErrorKind::NotFound, format!("there is no key {:?}", String::from_utf8_lossy(key)))
            };
            let (row, mut line) = (row.ok_or_else(missing)?, Vec::new());
            if with_meta {
                json::row_with_meta(&mut line, key, row.map(Some))
            } else {
                json::row(&mut line, key, row.value)
            }
            line.push(b'\n');
            Ok(whole(JSON, line))
        };
        if let Some(snapshot) = self.attach(table)?.snapshot()
            && let Ok(row) = snapshot.get(&key)
        {
            return show(&key, row);
        }
        self.on_table(table, Lane::Brief, move |table| table.live()?.read(|rows| show(&key, rows.get(&key)?)))
            .await
    }

    /// JSON Lines. The first chunk is made before the status is sent, so most errors get a status of their own.
    async fn rows(self: &Arc<Self>, rows: Rows, write: WriteRow) -> Result<Response> {
        let permit = self.shared.admit_stream()?;
        let (first, mut rest) = self.next_lines(rows, write).await?;
        if rest.is_none() {
            return Ok(whole(JSON_LINES, first));
        }
        let (visitor, (sender, chunks)) = (Arc::clone(self), mpsc::channel(1));
        tokio::spawn(async move {
            let _permit = permit;
            while let Some(rows) = rest.take() {
                let chunk = visitor.next_lines(rows, write).await.map(|(lines, more)| {
                    rest = more;
                    lines
                });
                if !visitor.send(&sender, chunk).await {
                    break;
                }
            }
        });
        Ok(whole(JSON_LINES, first).map(|body| body.continued_by(chunks)))
    }

    async fn next_lines(&self, mut rows: Rows, write: WriteRow) -> Result<(Vec<u8>, Option<Rows>)> {
        let fill = move || {
            let mut lines = Vec::new();
            while lines.len() < PART_LEN {
                let Some((key, value)) = rows.next_row()? else { return Ok((lines, None)) };
                write(&mut lines, key, value);
                lines.push(b'\n');
            }
            Ok((lines, Some(rows)))
        };
        self.shared.run(Lane::Brief, fill).await
    }

    fn events(self: &Arc<Self>, subscription: Subscription, keys: Keys, start: Start) -> Result<Response> {
        let permit = self.shared.admit_stream()?;
        let mut stream = EventStream { subscription, keys, rest: Changes::default(), has_ended: false };
        let first = match start {
            Start::Resume => ":\n\n".into(),
            Start::Afresh => format!("id: {UNFINISHED}\n\n"),
            Start::Reset => format!("id: {UNFINISHED}\ndata: {}\n\n", json::RESET),
        };
        let (visitor, (sender, chunks)) = (Arc::clone(self), mpsc::channel(1));
        tokio::spawn(async move {
            let (_permit, mut stopped) = (permit, std::pin::pin!(visitor.shared.stopped()));
            while !stream.has_ended {
                let chunk = tokio::select! {
                    chunk = stream.next_chunk() => chunk,
                    () = sleep(HEARTBEAT) => ":\n\n".into(),
                    () = sender.closed() => break,
                    () = &mut stopped => break,
                };
                tokio::select! {
                    biased;
                    is_read = visitor.send(&sender, Ok(chunk)) => if !is_read { break },
                    () = stream.keep_alive() => {}
                }
            }
        });
        Ok(whole("text/event-stream", first.into()).map(|body| body.continued_by(chunks)))
    }

    /// Says whether the client is still reading.
    async fn send(&self, sender: &Sender<Result<Bytes>>, chunk: Result<Vec<u8>>) -> bool {
        let sent = timeout(self.shared.options.limits.stall, sender.send(chunk.map(Bytes::from))).await;
        sent.inspect_err(|_| self.stalled.notify_one()).is_ok_and(|sent| sent.is_ok())
    }
}

enum Start {
    Afresh,
    Resume,
    /// The client holds rows, and no position that accounts for them.
    Reset,
}

/// A subscription as server-sent events.
struct EventStream {
    subscription: Subscription,
    keys: Keys,
    rest: Changes,
    has_ended: bool,
}

impl EventStream {
    /// The events that are there, once there is one. Dropping the future loses none.
    async fn next_chunk(&mut self) -> Vec<u8> {
        poll_fn(|cx| {
            let mut out = Vec::new();
            while out.len() < PART_LEN && !self.has_ended {
                if self.rest.is_empty() {
                    let Poll::Ready(update) = self.subscription.poll_update(cx) else { break };
                    self.write(&mut out, update);
                }
                for change in self.rest.split_front(PART_LEN).iter() {
                    event(&mut out, None, |out| json::change(out, &change, self.keys));
                }
            }
            if out.is_empty() { Poll::Pending } else { Poll::Ready(out) }
        })
        .await
    }

    /// A socket shows a slow reader's progress only now and then, so its own limit judges whether it has stalled.
    async fn keep_alive(&mut self) {
        loop {
            sleep(KEEP_ALIVE).await;
            self.subscription.keep_alive();
        }
    }

    fn write(&mut self, out: &mut Vec<u8>, update: Result<Update>) {
        match update {
            Ok(Update::Changes(changes)) => self.rest = changes,
            Ok(Update::Ready(token)) => event(out, Some(&token.to_string()), |out| json::ready(out, &token)),
            Ok(Update::Commit(token)) => {
                event(out, Some(&token.to_string()), |out| json::commit(out, &token))
            }
            Ok(Update::Reset) => {
                event(out, Some(UNFINISHED), |out| out.extend_from_slice(json::RESET.as_bytes()))
            }
            Err(error) => {
                self.has_ended = true;
                event(out, None, |out| {
                    out.extend_from_slice(br#"{"event":"error","error":"#);
                    keyfold_wire::write_json_string(out, error.to_string().as_bytes());
                    out.push(b'}');
                });
            }
        }
    }
}

#[inline]
fn event(out: &mut Vec<u8>, id: Option<&str>, write_data: impl FnOnce(&mut Vec<u8>)) {
    if let Some(id) = id {
        out.extend_from_slice(format!("id: {id}\n").as_bytes());
    }
    out.extend_from_slice(b"data: ");
    write_data(out);
    out.extend_from_slice(b"\n\n");
}
