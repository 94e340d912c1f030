//! The requests of one connection that other threads are at work on, or that wait their turn.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_runtime::CancelToken;
use keyfold_store::{CommitSize, Effect, Positions, Writes};
use keyfold_table::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::oneshot;

use super::events::{Ending, Event, Events, Interest};
use super::health::Side;
use super::held_up::{Causes, SharedRequests, cause_of_writes};
use super::order::{JOB_WEIGHT, Order, Ticket, Tickets};
use super::pending_writes::{CancelOnDrop, WritePermit};
use super::served_table::ServedTable;
use super::state::ServerState;
use crate::protocol::Answer;

/// Nothing more is read from a connection whose unfinished requests weigh this much, those for stuck tables aside.
/// A write weighs about its bytes.
pub(super) const MOST_WEIGHT: usize = 16 << 20;
const WRITE_WEIGHT: usize = 128;
const COMMIT_WEIGHT: usize = 1 << 10;
/// The most weight of one connection that waits for stuck tables. Past it, their requests are refused.
const MOST_STUCK_WEIGHT: usize = 4 * MOST_WEIGHT;
/// What a client sent just before it left is still written, unless that has to wait for this long.
const WRITE_GRACE: Duration = Duration::from_secs(1);
const USUAL_ANSWER: usize = 40;

/// A request, ready to start when its turn comes.
enum Work {
    Writes(Gathered),
    Job(Pin<Box<dyn Future<Output = ()> + Send>>),
    Commit(Box<dyn FnOnce() + Send>),
    /// It waits in the order of each of its tables, and starts when the last lets go of it.
    Shared(Arc<Mutex<Work>>),
}

/// Writes to one table that have been read together.
struct Gathered {
    table: Arc<ServedTable>,
    ids: Vec<u64>,
    writes: Writes,
    weight: usize,
    permit: WritePermit,
}

pub(super) struct Jobs {
    events: Events,
    order: Order<Work>,
    /// The id of each job's request, and for one that changes no rows, what cancels it.
    running: Slab<(u64, Option<Interest>)>,
    /// What cancels each wait for a position, by the id of its request.
    waits: foldhash::HashMap<u64, Interest>,
    /// Not yet in `order`.
    gathered: Option<Gathered>,
    weight: usize,
    /// The part of `weight` that is for tables which were stuck at the last look.
    stuck_weight: usize,
    /// What held those tables up.
    causes: Causes,
    shared: SharedRequests,
    server: Arc<ServerState>,
    /// Since when its next write has found no room.
    short_since: Option<Instant>,
    /// Ends the waits of writes.
    writer: CancelToken,
}

impl Jobs {
    pub(super) fn new(server: Arc<ServerState>, events: Events) -> Self {
        Self {
            events,
            order: Order::default(),
            running: Slab::new(),
            waits: foldhash::HashMap::default(),
            gathered: None,
            weight: 0,
            stuck_weight: 0,
            causes: Causes::default(),
            shared: SharedRequests::default(),
            server,
            short_since: None,
            writer: CancelToken::new(),
        }
    }

    pub(super) fn events(&self) -> &Events {
        &self.events
    }

    pub(super) fn is_empty(&self) -> bool {
        self.weight == 0
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.weight.saturating_sub(self.stuck_weight) >= MOST_WEIGHT
    }

    /// Whether its next write waits for room in the budget.
    #[inline]
    pub(super) fn lacks_memory(&self) -> bool {
        self.short_since.is_some()
    }

    #[inline]
    pub(super) fn may_read_at_once(&self, table: &str) -> bool {
        !self.order.blocks_reads(table)
    }

    /// A sentence for each table whose requests have long been waiting. From now on they keep no others from being read.
    pub(super) fn look_for_stuck_tables(&mut self) -> Vec<String> {
        let stuck = self.order.weights().filter_map(|(name, _)| {
            let table = self.server.known_table(name)?;
            let (_, wait) = table.health.longest_wait()?;
            Some(((Arc::clone(&table.name), table), wait))
        });
        let (mut causes, waits): (Causes, _) = stuck.unzip();
        self.shared.spread(&mut causes);
        let weight: usize = causes.keys().map(|table| self.order.weight(table)).sum();
        self.stuck_weight = weight.saturating_sub(self.shared.repeated_weight(&causes));
        if causes.keys().any(|table| !self.causes.contains_key(table)) {
            self.shared.charge(&causes);
            for (table, cause) in &causes {
                for work in self.order.waiting(table) {
                    if let Work::Writes(gathered) = work {
                        gathered.permit.charge_to(&cause.pending_writes);
                    }
                }
            }
        }
        self.causes = causes;
        waits
    }

    /// The ticket for a request of `len` bytes, unless too many wait for a table that is stuck.
    pub(super) fn ticket(&self, table: &ServedTable, effect: Effect, len: usize) -> Result<Ticket> {
        self.refuse_if_stuck(table, if effect.changes_rows() { Side::Writes } else { Side::Reads })?;
        Ok(Ticket::new(&table.name, effect, JOB_WEIGHT + len))
    }

    /// The table that holds up `side` of `table` on this connection, or else `table` itself.
    pub(super) fn cause<'a>(&'a self, table: &'a ServedTable, side: Side) -> &'a ServedTable {
        match side {
            Side::Writes => {
                cause_of_writes(std::slice::from_ref(&table.name), &self.causes).map_or(table, |cause| cause)
            }
            Side::Reads => table,
        }
    }

    fn refuse_if_stuck(&self, table: &ServedTable, side: Side) -> Result<()> {
        let is_crowded = self.stuck_weight >= MOST_STUCK_WEIGHT
            || (self.stuck_weight > 0 && self.order.weight(&table.name) >= MOST_WEIGHT);
        match is_crowded.then(|| self.cause(table, side).health.wait(side)).flatten() {
            Some((_, wait)) => {
                let message =
                    format!("nothing was done, since too many requests are held up already: {wait}");
                Err(Error::new(ErrorKind::Unavailable, message))
            }
            None => Ok(()),
        }
    }

    /// Runs `work` once the earlier requests that `tickets` must follow have finished.
    pub(super) fn add<T: Send + 'static>(
        &mut self,
        id: u64,
        tickets: impl Into<Tickets>,
        work: impl Future<Output = Result<T>> + Send + 'static,
        end: impl FnOnce(Result<T>) -> Ending + Send + 'static,
    ) {
        let tickets = tickets.into();
        let ((interest, interest_ended), changes_rows) =
            (oneshot::channel(), tickets[0].effect.changes_rows());
        if changes_rows {
            self.submit_writes();
        }
        let job = self.running.insert((id, (!changes_rows).then_some(interest)));
        let (events, finished) = (self.events.clone(), tickets.clone());
        let given_up = async move {
            let _ = interest_ended.await;
            if changes_rows {
                events.closed().await;
                tokio::time::sleep(WRITE_GRACE).await;
            }
        };
        let report = move |outcome| Event::Finished { job, tickets: finished, ending: end(outcome) };
        self.shared.add(&tickets, None);
        self.admit_for_all(tickets, Work::Job(Box::pin(self.events.report(given_up, work, report))));
    }

    /// Commits a transaction on `tables`, of which there is at least one, after the earlier writes to each.
    pub(super) fn add_commit(
        &mut self,
        id: u64,
        tables: Vec<Arc<ServedTable>>,
        arguments: Vec<u8>,
        size: CommitSize,
        permit: WritePermit,
    ) {
        let names: Arc<[_]> = tables.iter().map(|table| Arc::clone(&table.name)).collect();
        let tickets = self.order.tickets_for_commit(&names, arguments.len() + size.decoded + COMMIT_WEIGHT);
        let (permit, caller, awaited) = (Arc::new(Mutex::new(permit)), self.writer.clone(), tables.clone());
        self.shared.add(&tickets, Some(Arc::downgrade(&permit)));
        let on_wait = move |name: &str, wait: &str| {
            let named = awaited.iter().filter(|table| *table.name == *name);
            named.for_each(|table| table.health.note_wait(Side::Writes, wait));
        };
        let (server, events, finished) = (Arc::clone(&self.server), self.events.clone(), tickets.clone());
        let report = move |outcome: Result<Positions>| {
            for (table, _) in tables.iter().zip(size.writes).filter(|(_, is_written)| *is_written) {
                match &outcome {
                    Ok(_) => table.health.note_end(Side::Writes, None),
                    // The damage may be another table's, whose own reads will report it.
                    Err(error) if error.kind() == ErrorKind::Damaged && tables.len() > 1 => {}
                    Err(error) => table.health.note_write_error(error),
                }
            }
            let mut answers = Vec::new();
            Answer::put_end(&mut answers, id, outcome.as_ref());
            drop(permit);
            events.send(Event::Written { answers, tickets: finished });
        };
        self.admit_for_all(
            tickets,
            Work::Commit(Box::new(move || server.store.submit(arguments, caller, on_wait, report))),
        );
    }

    /// Starts a wait for a position. It holds no thread, so it has no weight and follows nothing.
    pub(super) fn add_wait(&mut self, id: u64, wait: impl Future<Output = Result<()>> + Send + 'static) {
        let (interest, interest_ended) = oneshot::channel();
        self.waits.insert(id, interest);
        self.events.spawn(interest_ended, wait, move |outcome| Event::Waited(id, outcome));
    }

    pub(super) fn finish_wait(&mut self, id: u64) {
        self.waits.remove(&id);
    }

    /// Cancels the request `id`, unless it may change rows.
    pub(super) fn cancel(&mut self, id: u64) {
        self.waits.remove(&id);
        self.running.iter_mut().filter(|(_, job)| job.0 == id).for_each(|(_, job)| job.1 = None);
    }

    /// The table whose writes are being gathered.
    #[inline]
    pub(super) fn gathering_for(&self) -> Option<&str> {
        self.gathered.as_ref().map(|gathered| &*gathered.table.name)
    }

    /// Room for `len` bytes of writes to `table`. `None` if the connection must wait for it.
    pub(super) fn admit_writes(&mut self, table: &ServedTable, len: usize) -> Result<Option<WritePermit>> {
        let since = self.short_since.take();
        self.refuse_if_stuck(table, Side::Writes)?;
        let permit = self.cause(table, Side::Writes).pending_writes.admit_or_refuse(
            len,
            since,
            &self.server.commits,
        )?;
        self.short_since = permit.is_none().then(|| since.unwrap_or_else(Instant::now));
        Ok(permit)
    }

    /// Fails the writes that are held up, so that their clients know that they were not stored.
    pub(super) fn give_up_writes(&self) {
        self.writer.cancel();
    }

    /// Gathers writes for `table` from now on.
    pub(super) fn gather_for(&mut self, table: &Arc<ServedTable>, permit: WritePermit) {
        self.submit_writes();
        let (table, ids, writes) = (Arc::clone(table), Vec::new(), Writes::default());
        self.gathered = Some(Gathered { table, ids, writes, weight: 0, permit });
    }

    #[inline]
    pub(super) fn gather(&mut self, id: u64, arguments: &[u8], decoded: usize) {
        let gathered = self.gathered.as_mut().expect("a table has been named");
        gathered.ids.push(id);
        gathered.writes.push(arguments);
        gathered.weight += arguments.len() + decoded + WRITE_WEIGHT;
        self.weight += arguments.len() + decoded + WRITE_WEIGHT;
    }

    pub(super) fn submit_writes(&mut self) {
        if let Some(mut gathered) = self.gathered.take() {
            gathered.permit.resize(gathered.weight);
            self.admit(gathered.ticket(), Work::Writes(gathered));
        }
    }

    fn admit_for_all(&mut self, tickets: Tickets, work: Work) {
        self.weight += tickets[0].weight;
        if let [ticket] = &tickets[..] {
            return self.admit(ticket.clone(), work);
        }
        let shares = std::iter::repeat_n(Arc::new(Mutex::new(work)), tickets.len());
        tickets
            .iter()
            .zip(shares)
            .for_each(|(ticket, share)| self.admit(ticket.clone(), Work::Shared(share)));
    }

    fn admit(&mut self, ticket: Ticket, work: Work) {
        if let Some(work) = self.order.admit(ticket, work) {
            self.start(work);
        }
    }

    fn start(&self, work: Work) {
        let gathered = match work {
            Work::Job(job) => return drop(tokio::spawn(job)),
            Work::Commit(submit) => return submit(),
            Work::Shared(share) => {
                return Arc::into_inner(share).map_or((), |work| self.start(work.into_inner()));
            }
            Work::Writes(gathered) => gathered,
        };
        let (ticket, events) = (gathered.ticket(), self.events.clone());
        let Gathered { table, ids, writes, permit, .. } = gathered;
        let caller = table.health.token(Side::Writes, self.writer.clone());
        Arc::clone(&table.local).submit(writes, caller, move |outcomes| {
            let (mut answers, mut ids) = (Vec::with_capacity(ids.len() * USUAL_ANSWER), ids.into_iter());
            for (count, outcome) in &outcomes {
                ids.by_ref().take(*count).for_each(|id| Answer::put_end(&mut answers, id, outcome.as_ref()));
            }
            // A write that is refused may never have come to the table's lock.
            if outcomes.iter().any(|(_, outcome)| outcome.is_ok()) {
                table.health.note_end(Side::Writes, None);
            }
            for error in outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().err()) {
                table.health.note_write_error(error);
            }
            drop(permit);
            events.send(Event::Written { answers, tickets: ticket.into() });
        });
    }

    /// Ends a job or some writes, and starts what waited for them.
    pub(super) fn finish(&mut self, job: Option<usize>, tickets: &[Ticket]) {
        job.map(|job| self.running.remove(job));
        self.weight -= tickets[0].weight;
        self.shared.finish(tickets);
        for ticket in tickets {
            self.order.finish(ticket).into_iter().for_each(|next| self.start(next));
        }
        if self.stuck_weight > 0 {
            self.look_for_stuck_tables();
        }
    }
}

impl Gathered {
    fn ticket(&self) -> Ticket {
        Ticket::new(&self.table.name, Effect::Write, self.weight)
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_empty(), tokio::runtime::Handle::try_current()) {
            // A guard, so that a runtime that shuts down cancels them too.
            let writer = CancelOnDrop(self.writer.clone());
            runtime.spawn(async move {
                tokio::time::sleep(WRITE_GRACE).await;
                drop(writer);
            });
        }
    }
}
