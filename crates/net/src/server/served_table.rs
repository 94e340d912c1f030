//! A table as all of a server's connections share it.

use std::sync::Arc;
use std::time::Instant;

use keyfold_runtime::CancelToken;
use keyfold_store::{Cost, LocalTable, Request, TableBackend};
use keyfold_table::{Error, ErrorKind, Result};

use super::health::{Health, Side};
use super::pending_writes::PendingWrites;
use super::workers::{Running, Workers};
use crate::NoticeHook;

pub(crate) struct ServedTable {
    /// Clients choose names, but no character of one needs escaping in a metric.
    pub(crate) name: Arc<str>,
    pub(crate) local: Arc<LocalTable>,
    pub(crate) health: Arc<Health>,
    pub(crate) workers: Workers,
    pub(super) pending_writes: PendingWrites,
    /// Held while a catch-up is under way.
    last_catch_up: Arc<tokio::sync::Mutex<Option<CatchUp>>>,
    /// Shared with each snapshot that has run out of patience, and waits for this table to catch up.
    pub(super) late_snapshots: Arc<()>,
    /// Held while the server's own upkeep is at work on it.
    pub(crate) upkeep: tokio::sync::Mutex<()>,
}

struct CatchUp {
    began: Instant,
    ended: Instant,
    outcome: Result<()>,
}

impl ServedTable {
    pub(crate) fn new(name: &str, local: Arc<LocalTable>, on_notice: NoticeHook) -> Self {
        let health = Health::new(format!("the table {name:?}"), on_notice);
        Self {
            name: name.into(),
            local,
            workers: Workers::new(),
            pending_writes: PendingWrites::new(Arc::clone(&health)),
            health,
            last_catch_up: Arc::default(),
            late_snapshots: Arc::default(),
            upkeep: ().into(),
        }
    }

    /// Runs `work` on a thread that may block. Dropping the future cancels it.
    pub(crate) fn run<T, W>(&self, cost: Cost, work: W) -> Running<T>
    where
        T: Send + 'static,
        W: FnOnce(&LocalTable) -> Result<T> + Send + 'static,
    {
        let local = Arc::clone(&self.local);
        self.workers.run(cost, CancelToken::new(), move || work(&local))
    }

    /// The same for work whose waits show that the table is stuck. Its end does not show the opposite, since a create
    /// or a sweep may end without meeting what holds up the others.
    pub(crate) fn run_watched<T, W>(&self, side: Side, cost: Cost, work: W) -> Running<T>
    where
        T: Send + 'static,
        W: FnOnce(&LocalTable) -> Result<T> + Send + 'static,
    {
        let local = Arc::clone(&self.local);
        self.workers.run(cost, self.health.token(side, CancelToken::new()), move || work(&local))
    }

    /// The same for brief work that meets whatever holds up `side`, so its end tells the table's health too.
    pub(crate) fn run_check<W>(&self, side: Side, work: W) -> Running<()>
    where
        W: FnOnce(&LocalTable) -> Result<()> + Send + 'static,
    {
        let health = Arc::clone(&self.health);
        self.run_watched(side, Cost::Brief, move |local| {
            let outcome = work(local);
            health.note_end(side, outcome.as_ref().err());
            outcome
        })
    }

    /// Opens the table if need be, and returns once it holds all that was committed before this call.
    ///
    /// Callers share attempts. So however many wait for a table that is stuck, it takes one thread, and in an outage
    /// they fail together.
    ///
    /// An attempt goes on though its caller leaves. Otherwise clients that give up early could never open a large
    /// table, and nothing would show when one that was stuck has recovered.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let asked = Instant::now();
        let mut last = Arc::clone(&self.last_catch_up).lock_owned().await;
        let answers = |last: &&CatchUp| {
            last.began > asked || (last.ended > asked && last.outcome.as_ref().is_err_and(is_outage))
        };
        if let Some(last) = last.as_ref().filter(answers) {
            return last.outcome.clone();
        }
        let began = Instant::now();
        let catching_up = self.run_check(Side::Reads, |table| {
            table.call(Request::CatchUp)?;
            table.live()?.follow()
        });
        let attempt = tokio::spawn(async move {
            let outcome = catching_up.await;
            last.insert(CatchUp { began, ended: Instant::now(), outcome }).outcome.clone()
        });
        attempt.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the server is stopping")))
    }

    /// Why its fold has stopped, unless that is because the table was dropped.
    pub(crate) fn stopped_by(&self) -> Option<Error> {
        self.local.stopped_by().filter(|why| why.kind() != ErrorKind::Dropped)
    }

    /// A sentence on what is wrong with it, if anything is.
    pub(crate) fn complaint(&self) -> Option<String> {
        let failure = || self.stopped_by().or_else(|| self.check_reach().err());
        self.health
            .complaint()
            .or_else(|| Some(format!("cannot read the table {:?}: {}", self.name, failure()?)))
    }

    /// Tells its health of an outage that the fold has met by itself.
    pub(crate) fn note_reach(&self) {
        if let Err(outage) = self.check_reach() {
            self.health.note_end(Side::Reads, Some(&outage));
        }
    }

    /// Fails while the table's log is out of reach, and so its rows may not be current.
    pub(crate) fn check_reach(&self) -> Result<()> {
        let outage = self.local.opened().and_then(|live| live.status().outage);
        outage.map(|(_, cause)| cause).filter(is_outage).map_or(Ok(()), Err)
    }
}

fn is_outage(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable
}
