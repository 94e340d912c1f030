//! One connection's SQL statements, and the transactions that they leave open. Those end with it.
//!
//! Between statements a transaction is kept as a [`Cursor`], so the server takes it back when it has long been idle or
//! memory is short, as it does a snapshot.

use std::sync::Arc;
use std::time::Duration;

use keyfold_runtime::{CancelToken, cores};
use keyfold_store::sql::{LiveStatement, LocalSession, QueryProgress, SessionBackend, Statement};
use keyfold_store::{Cost, DescribedWatch, QueryRows};
use keyfold_table::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::cursors::{Cursor, Fill, Holds, IdleClock};
use super::events::{Event, Events, Opened, StreamKey, StreamSource};
use super::part::Part;
use super::sql::transaction_taken_back;
use super::sql_queues::Tables;
use super::state::{ServerState, StreamPermit};
use super::unsent::Unsent;
use super::workers::Workers;
use crate::protocol::{Access, rows};

/// How often a client hears how far its statement has come, until the first rows are ready.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// It is empty while a statement runs, and once the transaction has ended.
type Slot = Arc<Mutex<Option<(Cursor, StreamPermit)>>>;
/// Where a transaction is kept between its statements, and what counts it.
type Place = (Slot, StreamPermit);

pub(super) struct Transactions {
    /// By the numbers that the client gave them.
    open: foldhash::HashMap<u64, Slot>,
    /// One connection may have half of the threads that run statements, so that its long queries hold up no other's.
    turns: Arc<Semaphore>,
}

impl Default for Transactions {
    fn default() -> Self {
        Self { open: Default::default(), turns: Semaphore::new(2 * cores()).into() }
    }
}

impl Transactions {
    /// The work of running `statement`, which opens the stream `key`.
    pub(super) fn run(
        &mut self,
        server: &Arc<ServerState>,
        access: Access,
        (number, statement): (u64, Statement),
        (events, key): (Events, StreamKey),
    ) -> impl Future<Output = Result<Opened>> + use<> {
        let prepared = self.prepare(server, access, number, &statement);
        let (server, progress) = (Arc::clone(server), QueryProgress::default());
        let turns = Arc::clone(&self.turns);
        async move {
            let ((session, home), shared, gauge) = (prepared?, Arc::clone(&server), progress.clone());
            let cost = if statement.is_brief() { Cost::Brief } else { Cost::Whole };
            let _turn = if cost == Cost::Brief { None } else { turns.acquire().await.ok() };
            let queue = server.sql_queues.of(Tables::used_by(&statement.text, &session));
            let for_cursor = queue.clone();
            let work = move || run(&shared, &for_cursor, session, home, statement, &gauge);
            let mut running = queue.run(cost, CancelToken::new(), work);
            loop {
                match tokio::time::timeout(PROGRESS_INTERVAL, &mut running).await {
                    Ok(opened) => return opened,
                    Err(_) => events.send(Event::Progressed(key, progress.rows())),
                }
            }
        }
    }

    /// The work of starting a live query, which takes a turn as any query does.
    pub(super) fn watch(
        &self,
        server: &Arc<ServerState>,
        statement: LiveStatement,
    ) -> impl Future<Output = Result<Opened>> + use<> {
        let (server, turns) = (Arc::clone(server), Arc::clone(&self.turns));
        async move {
            let _turn = turns.acquire().await;
            let DescribedWatch { head, events } = server.watch_sql(statement).await?;
            Ok(Opened::with(StreamSource::Feed(events, Unsent::default()), &head))
        }
    }

    /// The session to run `statement` in, and where to keep that if its transaction stays open.
    fn prepare(
        &mut self,
        server: &Arc<ServerState>,
        access: Access,
        number: u64,
        statement: &Statement,
    ) -> Result<(Box<LocalSession>, Option<Place>)> {
        // Each statement has a new slot. So one that overlaps another ends the transaction, as any error does.
        let kept = self.open.remove(&number).and_then(|slot| slot.lock().take());
        let (session, permit) = match kept.filter(|_| statement.in_transaction) {
            Some((cursor, permit)) => {
                (cursor.take_transaction().ok_or_else(transaction_taken_back)?, Some(permit))
            }
            None => (server.sql_session(access).into(), None),
        };
        if !statement.may_leave_transaction() {
            return Ok((session, None));
        }
        let limit = server.options.limits.streams_per_connection;
        if self.open.len() >= limit.min(self.open.capacity()) {
            self.open.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.lock().is_some());
        }
        if self.open.len() >= limit {
            let message = format!("the connection is at its limit of {limit} transactions");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let permit = permit.map_or_else(|| server.admit_stream(0), Ok)?;
        Ok((session, Some((Arc::clone(self.open.entry(number).or_default()), permit))))
    }

    pub(super) fn release(&mut self, number: u64) {
        self.open.remove(&number);
    }
}

/// It blocks.
fn run(
    server: &ServerState,
    queue: &Workers,
    mut session: Box<LocalSession>,
    home: Option<(Slot, StreamPermit)>,
    statement: Statement,
    progress: &QueryProgress,
) -> Result<Opened> {
    let (idle, parsing) = (IdleClock::start(), server.room_to_parse(statement.parsed_len())?);
    let result = session.run(statement, progress)?;
    drop(parsing);
    let opened = open(server, queue, result, idle.clone())?;
    if let Some((slot, permit)) = home.filter(|_| session.transaction_age().is_some()) {
        *slot.lock() = Some((server.keep_transaction(session, idle), permit));
    }
    Ok(opened)
}

/// Makes the first part at once. Most results have no other, and most queries have done their work by then.
fn open(server: &ServerState, queue: &Workers, result: QueryRows, idle: IdleClock) -> Result<Opened> {
    let ((head, mut rest), mut first) = (result.into_parts(), Part::patient(server.budget()));
    let mut first = match first.fill(&mut rest, rows::put) {
        Ok(false) => return Ok(Opened::with(StreamSource::Ready(first.finish()), &head)),
        // A write has been stored by now, and its client must hear that before any error.
        Err(error) if !head.is_done() => return Err(error),
        more => Some((first, more)),
    };
    let fill: Fill = Box::new(move |part| {
        // A transaction is not idle while a result from it is being read.
        idle.touch();
        let Some((made, more)) = first.take() else { return part.fill(&mut rest, rows::put) };
        *part = made;
        more
    });
    Ok(Opened::with(StreamSource::Cursor(server.cursors.add(queue, Holds::Query, fill)), &head))
}
