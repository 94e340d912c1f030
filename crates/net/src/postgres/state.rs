//! All that a connection holds, and how it waits for work that its client may give up.

use std::sync::Arc;

use keyfold_postgres::{PgError, PgResult, Settings, SqlKind};
use keyfold_runtime::{CancelToken, Share};
use keyfold_store::Cost;
use keyfold_store::sql::{LocalSession, Parameters, QueryProgress, SessionBackend, Statement};
use keyfold_table::Error;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use super::cancel::CancelKey;
use super::portal::{Kept, Portal, Prepared, Recent};
use super::session::{Session, Status};
use super::wire::{Failure, Incoming, LONGEST_GAP, Outcome, Wire, stopping};
use crate::server::sql_queues::Tables;
use crate::server::state::ServerState;

/// What a statement or a portal takes beside its text, and the unit in which a connection's are counted.
const KEPT_UNIT: usize = 512;
/// So much a connection may keep, however much the others do.
const ALLOWANCE: usize = 32 << 10;
/// Each open one holds a part of its result, which only closing the connection would take back.
const MOST_PORTALS: usize = 256;
const CANCELLED: &str = "57014";

pub(super) struct Connection {
    pub(super) wire: Wire,
    pub(super) session: Session,
    pub(super) cancel: CancelKey,
    pub(super) statements: foldhash::HashMap<String, Prepared>,
    pub(super) portals: foldhash::HashMap<String, Portal>,
    pub(super) recent: Recent,
    /// The settings that the client was last told of.
    pub(super) reported: Arc<Settings>,
    /// How much more its statements and portals may take.
    room: Arc<Semaphore>,
    /// Of the statement that is running.
    deadline: Option<Instant>,
}

impl Connection {
    pub(super) fn new(wire: Wire, session: Session, cancel: CancelKey) -> Self {
        let room = Semaphore::new(own_units(&session.server)).into();
        Self {
            wire,
            reported: Arc::clone(&session.settings),
            session,
            cancel,
            statements: Default::default(),
            portals: Default::default(),
            recent: Recent::default(),
            room,
            deadline: None,
        }
    }

    pub(super) fn room_to_keep(&self, bytes: usize) -> Outcome<Kept> {
        let units = 1 + bytes / KEPT_UNIT;
        let take = |room: &Arc<Semaphore>, whose: &str| {
            Arc::clone(room).try_acquire_many_owned(units.try_into().unwrap_or(u32::MAX)).map_err(|_| {
                let message = "prepared statements and portals have used up their part of the memory budget";
                PgError::new("53200", format_args!("{whose} {message}: close some"))
            })
        };
        let (server, own) = (&self.session.server, take(&self.room, "this connection's")?);
        let is_past_allowance = own_units(server) - self.room.available_permits() > ALLOWANCE / KEPT_UNIT;
        let common = is_past_allowance.then(|| take(common_room(server), "all connections'")).transpose()?;
        let budget = server.budget().reserve(Share::Requests, units * KEPT_UNIT, "the statement");
        Ok(Kept { _budget: budget.map_err(Error::from)?, _own: own, _common: common })
    }

    pub(super) fn portal(&mut self, name: &str) -> Outcome<&mut Portal> {
        self.portals.get_mut(name).ok_or_else(|| no_portal(name))
    }

    pub(super) fn take_portal(&mut self, name: &str) -> Outcome<Portal> {
        self.portals.remove(name).ok_or_else(|| no_portal(name))
    }

    pub(super) fn keep_portal(&mut self, name: String, mut portal: Portal) -> Outcome<()> {
        if !name.is_empty() && self.portals.contains_key(&name) {
            return Err(
                PgError::new("42P03", format_args!("there is a cursor or portal {name:?} already")).into()
            );
        } else if self.portals.len() >= MOST_PORTALS && !name.is_empty() {
            let message = format!("a connection may have at most {MOST_PORTALS} cursors and portals");
            return Err(PgError::new("54000", message).into());
        }
        let len = name.len()
            + portal.parsed.text.len()
            + portal.parameters.written_len()
            + 2 * portal.formats.len();
        (portal._memory, portal.last_savepoint) =
            (Some(self.room_to_keep(len)?), self.session.last_savepoint);
        self.portals.insert(name, portal);
        Ok(())
    }

    pub(super) fn statement_of(&self, text: &str, parameters: Parameters) -> Statement {
        Statement { in_transaction: self.session.in_transaction(), text: text.into(), parameters }
    }

    /// A message begins some work. A request to cancel that came before it was meant for other work.
    pub(super) fn start_afresh(&mut self) {
        self.cancel.requests.mark_unchanged();
        self.start_clock();
    }

    /// A statement begins.
    pub(super) fn start_clock(&mut self) {
        self.deadline = self.session.settings.statement_timeout().map(|timeout| Instant::now() + timeout);
    }

    /// Ready once the client has cancelled its statement, or its time is up.
    async fn cancelled(cancel: &mut CancelKey, deadline: Option<Instant>) -> Failure {
        tokio::select! {
            biased;
            _ = cancel.requests.changed() => cancellation(false),
            () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                cancellation(true)
            }
        }
    }

    /// Awaits `work`, unless the client cancels or leaves first.
    pub(super) async fn unless_given_up<T>(&mut self, work: impl Future<Output = T>) -> Outcome<T> {
        tokio::select! {
            biased;
            failure = Self::cancelled(&mut self.cancel, self.deadline) => Err(failure),
            done = work => Ok(done),
            () = self.wire.closed() => Err(Failure::Closed),
        }
    }

    /// The client's next message, unless it cancels first. One that `holds_much` memory may not pause for long.
    pub(super) async fn receive_unless_given_up(&mut self, holds_much: bool) -> Outcome<Incoming> {
        self.wire.flush().await?;
        tokio::select! {
            biased;
            failure = Self::cancelled(&mut self.cancel, self.deadline) => return Err(failure),
            arrived = self.wire.arrival() => arrived?,
            () = async { sleep(LONGEST_GAP).await }, if holds_much => return Err(Failure::Closed),
            () = self.session.server.stopped() => return Err(stopping()),
        }
        self.wire.receive().await
    }

    /// Cancels `work` through its `token`, and still awaits its end, since it may have committed.
    pub(super) async fn end_of_cancelled<T>(
        &mut self,
        work: impl Future<Output = T>,
        token: &CancelToken,
    ) -> T {
        token.cancel();
        // This work may be only a step of the statement, so the others must learn of it too.
        if !self.is_late() {
            self.cancel.requests.mark_changed();
        }
        work.await
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Gives `work` the `statement`, on a thread that may block.
    pub(super) async fn work<T: Send + 'static>(
        &mut self,
        statement: Statement,
        work: impl FnOnce(&ServerState, &mut LocalSession, Statement) -> PgResult<T> + Send + 'static,
    ) -> Outcome<T> {
        let (server, local, token) =
            (Arc::clone(&self.session.server), self.session.take()?, CancelToken::new());
        let cost = if statement.is_brief() { Cost::Brief } else { Cost::Whole };
        let (tables, waiting) = (Tables::used_by(&statement.text, &local), Arc::new(Mutex::new(Some(local))));
        let taken = Arc::clone(&waiting);
        let job = move || {
            let local = taken.lock().take();
            Ok(local.map(|mut local| (work(&server, &mut local, statement), local)))
        };
        let server = Arc::clone(&self.session.server);
        let mut running =
            std::pin::pin!(async { server.sql_queues.run(tables, cost, token.clone(), job).await });
        // Work that is given up before it has begun never begins, so there is no end to wait for.
        let withdraw = || waiting.lock().take();
        let ended = match self.unless_given_up(&mut running).await {
            Err(failure) if let Some(local) = withdraw() => {
                self.session.put_back(local);
                return Err(failure);
            }
            Err(Failure::Error(_)) => self.end_of_cancelled(running, &token).await,
            ended => ended?,
        };
        let (outcome, local) = ended?.ok_or(Failure::Closed)?;
        self.session.put_back(local);
        outcome.map_err(
            |error| if error.code == CANCELLED { cancellation(self.is_late()) } else { error.into() },
        )
    }

    /// Makes the statements from here to the next Sync one transaction, unless they are in one.
    pub(super) fn begin_implicit(&mut self) -> Outcome<()> {
        if self.session.status == Status::Idle {
            let begin = self.statement_of("BEGIN", Parameters::new(())?);
            self.session.with(|local| local.run(begin, &QueryProgress::default()))?;
            self.session.status = Status::Implicit;
        }
        Ok(())
    }

    pub(super) async fn commit_implicit(&mut self) -> Outcome<()> {
        if self.session.status == Status::Implicit { self.commit().await } else { Ok(()) }
    }

    /// The transaction ends whether this succeeds or not.
    pub(super) async fn commit(&mut self) -> Outcome<()> {
        let commit = self.statement_of("COMMIT", Parameters::new(())?);
        let outcome =
            match self.session.with(|local| Ok(local.transaction_age().map(|_| local.pending_bytes()))) {
                Ok(Some(0)) => Ok(()),
                Ok(_) => {
                    self.work(commit, |_, local, commit| {
                        Ok(local.run(commit, &QueryProgress::default()).map(drop)?)
                    })
                    .await
                }
                Err(taken_back) => Err(taken_back.into()),
            };
        self.end_transaction(outcome.is_ok());
        outcome
    }

    pub(super) fn end_transaction(&mut self, is_committed: bool) {
        self.session.end_transaction(is_committed);
        self.portals.clear();
    }

    /// Refuses a statement of this `kind` if it may write, and the client has asked to be kept from that.
    pub(super) fn check_read_only(&self, kind: &SqlKind) -> Outcome<()> {
        if self.session.settings.is_read_only() && kind.may_store() {
            return Err(PgError::new("25006", "this connection has set default_transaction_read_only").into());
        }
        Ok(())
    }
}

/// How much one connection may keep.
fn own_units(server: &ServerState) -> usize {
    (server.budget().limit(Share::Requests) / 4 / KEPT_UNIT).min(1 << 29)
}

/// Nothing takes back what idle connections keep, so together they must leave room for requests.
fn common_room(server: &ServerState) -> &Arc<Semaphore> {
    server.room_for_prepared.get_or_init(|| Semaphore::new(2 * own_units(server)).into())
}

fn cancellation(is_late: bool) -> Failure {
    let cause = if is_late { "since it ran past statement_timeout" } else { "at its client's request" };
    PgError::new(CANCELLED, format_args!("the statement was cancelled {cause}")).into()
}

fn no_portal(name: &str) -> Failure {
    PgError::new("34000", format_args!("there is no cursor or portal {name:?}")).into()
}
