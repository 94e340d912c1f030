//! What a session does for each request that it cannot answer at once.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::Position;
use keyfold_store::Table;
use keyfold_table::{Changes, Error, ErrorKind, Result, Rows, Snapshot, Subscription};
use keyfold_wire::Reader;
use tokio::time::Instant;

use super::order::Effect::{self, Define, Read, Replace};
use super::session::{Event, Session};
use super::shared::Lane::{self, Brief, Heavy};
use super::shared::{Attached, Shared};
use super::streams::{Head, Parts, Source, StreamKey};
use crate::protocol::{Answer, Call, Encode, PART_LEN, Request, rows};

/// A wait looks at its table at growing intervals, up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// It has room for several predicates of the longest kind. Every change of a table is tested against them.
const LONGEST_QUESTION: usize = 256 << 10;
const KEYS_TOGETHER: usize = 256;

impl Session {
    pub(super) fn call_store(&mut self, id: u64, request: Request) -> Result<()> {
        let store = self.shared.store.clone();
        match request {
            Request::Tables => self.job(id, Brief, move || store.table_names()),
            Request::Roles => self.job(id, Brief, move || store.roles()),
            Request::Stage { upload, offset, rows } => {
                let spool = self.uploads.stage(
                    upload,
                    offset,
                    rows.into(),
                    self.shared.options.limits.upload_bytes,
                )?;
                self.job(id, Brief, spool)
            }
            Request::Unstage { upload } => {
                self.uploads.discard(upload);
                Answer::put_end(self.outbox.tail(), id, Ok(&()));
                Ok(())
            }
            Request::Credit(_) | Request::Cancel | Request::Table(..) => {
                unreachable!("the session handles those")
            }
        }
    }

    pub(super) fn call_table(&mut self, id: u64, at: Arc<Attached>, call: Call, len: usize) -> Result<()> {
        if len > LONGEST_QUESTION && !matches!(call, Call::GetMany { .. }) {
            let message = format!("the request is {len} bytes long, and the limit is {LONGEST_QUESTION}");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (shared, head) = (Arc::clone(&self.shared), Head { id, len });
        match call {
            Call::Get { key } => {
                let key = key.to_vec();
                self.table_job(id, Brief, at, Read, |at| at.caught_up()?.get_row(key))
            }
            Call::GetMany { keys } => {
                let keys = keys.to_vec();
                let Some(snapshot) = at.snapshot().filter(|_| self.may_read_at_once(at.table.name())) else {
                    return self.stream(head, Brief, at, |table| Ok(plain(look_up(table.snapshot()?, keys))));
                };
                let key = self.add_stream(head, at)?;
                self.streams.opened(key, Ok(plain(look_up(snapshot, keys))), &mut self.outbox);
                Ok(())
            }
            Call::Scan(scan) => self.stream(head, Brief, at, |table| Ok(plain(packed(table.scan(*scan)?)))),
            Call::Count(scan) => self.table_job(id, Heavy, at, Read, |at| at.caught_up()?.count(*scan)),
            Call::Watch(options) => {
                at.check_reach()?;
                self.stream(head, Brief, at, move |table| {
                    table.watch(shared.bounded_watch(*options)).map(feed)
                })
            }
            Call::Group(query) => self.stream(head, Heavy, at, move |table| {
                let groups = table.group(&shared.bounded_query(*query))?;
                Ok((packed(groups.rows), groups.notes.iter().map(ToString::to_string).collect()))
            }),
            Call::WatchGroups(query) => {
                at.check_reach()?;
                self.stream(head, Heavy, at, move |table| table.watch_groups(&query).map(feed))
            }
            Call::History { key } => {
                let key = key.to_vec();
                self.stream(head, Heavy, at, |table| Ok(plain(listed(table.history(key)?))))
            }
            Call::Info => self.table_job(id, Heavy, at, Read, |at| at.caught_up()?.info()),
            Call::CatchUp => self.table_job(id, Brief, at, Read, |at| at.table.catch_up()),
            Call::WaitFor(position, timeout) => {
                let permit = shared.admit_stream()?;
                self.await_event(async move {
                    let outcome = wait_for(&shared, at, *position, timeout).await;
                    drop(permit);
                    Event::Waited(end_frame(id, outcome))
                });
                Ok(())
            }
            Call::Create(settings) => self.table_job(id, Brief, at, Define, move |at| {
                shared.store.create(at.table.name(), &settings).map(drop)
            }),
            Call::Drop => self.table_job(id, Brief, at, Define, move |at| shared.drop_table(at.table.name())),
            Call::Replace { upload, len, options } => {
                let rows = self.uploads.finish(upload, len);
                self.table_job(id, Heavy, at, Replace, move |at| at.table.replace(rows()?, options))
            }
            Call::Expire => self.table_job(id, Heavy, at, Read, |at| at.table.expire()),
            Call::Compact => self.table_job(id, Heavy, at, Read, |at| at.table.compact()),
            Call::Verify => self.table_job(id, Heavy, at, Read, |at| at.table.verify()),
            Call::Write { .. } => unreachable!("the session handles writes"),
        }
    }

    fn job<T: Encode>(
        &mut self,
        id: u64,
        lane: Lane,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<()> {
        self.jobs += 1;
        self.spawn(lane, move || Ok(end_frame(id, work())), move |frame| answered(id, frame));
        Ok(())
    }

    fn table_job<T: Encode>(
        &mut self,
        id: u64,
        lane: Lane,
        attached: Arc<Attached>,
        effect: Effect,
        work: impl FnOnce(&Attached) -> Result<T> + Send + 'static,
    ) -> Result<()> {
        self.jobs += 1;
        let ticket = attached.ticket(effect);
        let work = move || Ok(end_frame(id, work(&attached)));
        self.spawn_in_order(ticket, lane, work, move |frame| answered(id, frame));
        Ok(())
    }

    fn stream(
        &mut self,
        head: Head,
        lane: Lane,
        attached: Arc<Attached>,
        open: impl FnOnce(&Table) -> Result<(Source, Vec<String>)> + Send + 'static,
    ) -> Result<()> {
        let key = self.add_stream(head, Arc::clone(&attached))?;
        self.jobs += 1;
        let ticket = attached.ticket(Read);
        let open = move || open(attached.caught_up()?);
        self.spawn_in_order(ticket, lane, open, move |source| Event::Opened(key, source));
        Ok(())
    }

    fn add_stream(&mut self, head: Head, table: Arc<Attached>) -> Result<StreamKey> {
        let limit = self.shared.options.limits.streams_per_connection;
        if self.streams.len() >= limit {
            let message = format!("the connection is at its limit of {limit} subscriptions and scans");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        self.streams.add(head, table, self.shared.admit_stream()?, &self.events)
    }
}

fn end_frame<T: Encode>(id: u64, outcome: Result<T>) -> Vec<u8> {
    let mut frame = Vec::new();
    Answer::put_end(&mut frame, id, outcome.as_ref());
    frame
}

fn answered(id: u64, frame: Result<Vec<u8>>) -> Event {
    Event::Answered(frame.unwrap_or_else(|error| end_frame::<()>(id, Err(error))))
}

/// A source with no notes.
fn plain(source: Source) -> (Source, Vec<String>) {
    (source, Vec::new())
}

fn feed(subscription: Subscription) -> (Source, Vec<String>) {
    plain(Source::Feed(subscription, Changes::default()))
}

fn packed(mut rows: Rows) -> Source {
    Source::Slow(Box::new(move |part| rows::pack(&mut rows, part)))
}

fn listed<T: Encode + Send + 'static>(items: Vec<T>) -> Source {
    let mut items = items.into_iter();
    Source::Quick(Box::new(move |part| {
        while part.len() < PART_LEN
            && let Some(item) = items.next()
        {
            item.put(part);
        }
        Ok(items.len() > 0)
    }))
}

fn look_up(snapshot: Snapshot, keys: Vec<u8>) -> Source {
    let mut read = 0;
    let parts: Parts = Box::new(move |part| {
        while read < keys.len() && part.len() < PART_LEN {
            let mut reader = Reader::new(&keys[read..]);
            let (mut some_keys, mut ends) = (Vec::new(), Vec::new());
            while !reader.is_empty() && some_keys.len() < KEYS_TOGETHER {
                some_keys.push(reader.bytes()?);
                ends.push(keys.len() - reader.rest().len());
            }
            for (row, end) in snapshot.get_many(&some_keys)?.iter().zip(ends) {
                row.put(part);
                read = end;
                if part.len() >= PART_LEN {
                    break;
                }
            }
        }
        Ok(read < keys.len())
    });
    Source::Quick(parts)
}

/// Waits without holding a thread, since clients choose for how long.
async fn wait_for(
    shared: &Shared,
    attached: Arc<Attached>,
    position: Position,
    timeout: Duration,
) -> Result<()> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        let (attached, position) = (Arc::clone(&attached), position.clone());
        match shared.run(Brief, move || attached.caught_up()?.wait_for(&position, Duration::ZERO)).await {
            Err(error) if error.kind() == ErrorKind::TimedOut && start.elapsed() < timeout => {}
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
