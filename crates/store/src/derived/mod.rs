//! Keeps a table equal to a live query, through the store's own handles, and so in any kind of store.
//!
//! A `follower` subscribes to the query. Its `fitter` gives each row a key, and its `claims` tell which keys a commit
//! has changed. Whenever the subscription or the `target` is in doubt, a new follower compares the whole table.

mod claims;
mod fitter;
mod follower;
mod options;
mod report;
mod target;

use std::time::{Duration, Instant};

use keyfold_log::Batch;
use keyfold_table::{Error, ErrorKind, Result, Update};
use serde::Serialize;

use self::follower::Follower;
pub use self::options::DeriveOptions;
pub use self::report::{DeriveReport, LeftOut};
use self::target::Target;
use crate::Store;
use crate::sql::LiveStatement;

/// The least time between two looks at the table's definition.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);
/// A look counts the table's rows, so the next one waits this many times as long as it took.
const INSPECTION_RATIO: u32 = 100;
/// How many resets may come with no commit between, as for any subscriber.
const MOST_RESETS: u32 = 5;

impl Store {
    /// Prepares to keep `table` equal to the result of a query. Nothing is written until the first
    /// [`step`](Derivation::step), which makes the table if need be.
    ///
    /// It refuses a query that reads `table`, and a table with a `ttl`. On a [leader's store](crate::Leader::store), every
    /// write passes the fence.
    ///
    /// ```
    /// use keyfold_store::{DeriveOptions, Store};
    ///
    /// let store = Store::in_memory();
    /// store.table("orders")?.put("1", r#"{"city":"Oslo","total":5}"#)?;
    /// let query = "SELECT city, sum(total) FROM orders GROUP BY city";
    /// let mut totals = store.derive("totals", query, (), &DeriveOptions::keyed_by(["city"]))?;
    /// assert_eq!(totals.step()?.difference.added, 1);
    /// assert_eq!(store.table("totals")?.get("Oslo")?.unwrap(), r#"{"city":"Oslo","sum":5}"#);
    /// # Ok::<(), keyfold_table::Error>(())
    /// ```
    pub fn derive(
        &self,
        table: &str,
        sql: &str,
        params: impl Serialize,
        options: &DeriveOptions,
    ) -> Result<Derivation> {
        let statement = LiveStatement::new(sql, params)?;
        Ok(Derivation {
            follower: Follower::start(self, table, &statement, &options.key)?,
            store: self.clone(),
            statement,
            options: options.clone(),
            must_start_over: false,
            resets: 0,
            next_inspection: Instant::now() + INSPECTION_INTERVAL,
        })
    }
}

/// Keeps a table equal to a query, for as long as [`step`](Self::step) is called.
pub struct Derivation {
    store: Store,
    statement: LiveStatement,
    /// Mass removal is allowed once a result has passed the guards, since later ones only follow the sources.
    options: DeriveOptions,
    follower: Follower,
    must_start_over: bool,
    resets: u32,
    next_inspection: Instant,
}

impl Derivation {
    /// Waits for the query's next commit, and writes what that changes as one batch. The first step compares the whole
    /// table with the result, and writes the difference.
    ///
    /// After an error it may be called again, and then compares the whole table.
    pub fn step(&mut self) -> Result<DeriveReport> {
        loop {
            if let Some(report) = self.step_timeout(INSPECTION_INTERVAL)? {
                return Ok(report);
            }
        }
    }

    /// The same, or `None` if the query has had nothing to give for `timeout`.
    pub fn step_timeout(&mut self, timeout: Duration) -> Result<Option<DeriveReport>> {
        self.advance(timeout).inspect_err(|_| self.must_start_over = true)
    }

    /// Waits for a role, in place of the first step. `lead` waits, and gives the leader's store, which later steps write.
    ///
    /// The query runs meanwhile, so a takeover need not read its tables. The guard against mass removal is tried first,
    /// so that the rows which go during a takeover do not trip it.
    pub fn stand_by(&mut self, lead: impl FnOnce() -> Result<Store>) -> Result<()> {
        self.must_start_over = true;
        while !self.options.allow_mass_removal {
            match self.follower.events.recv_update()? {
                Update::Changes(changes) => self.follower.take_in(&changes)?,
                Update::Reset => break,
                Update::Ready(_) | Update::Commit(_) => {
                    self.options.allow_mass_removal = self.follower.passes_guards()?;
                    break;
                }
            }
        }
        self.follower.forget_rows();
        self.store = lead()?;
        Ok(())
    }

    /// The tables that the query reads, itself or through views.
    pub fn sources(&self) -> &[String] {
        &self.follower.sources
    }

    fn advance(&mut self, timeout: Duration) -> Result<Option<DeriveReport>> {
        let mut quiet_since = Instant::now();
        loop {
            self.prepare()?;
            let left = timeout.saturating_sub(quiet_since.elapsed());
            match self.follower.events.recv_update_timeout(left.min(INSPECTION_INTERVAL))? {
                None if left <= INSPECTION_INTERVAL => return Ok(None),
                None => continue,
                Some(Update::Changes(changes)) => self.follower.take_in(&changes)?,
                // A view may have been replaced by one that reads the table, which only a new subscription tells.
                Some(Update::Reset) if self.resets < MOST_RESETS => {
                    (self.must_start_over, self.resets) = (true, self.resets + 1);
                }
                Some(Update::Reset) => {
                    let message = "the derived table cannot keep up: its query was reset time after time";
                    return Err(Error::new(ErrorKind::TooSlow, message));
                }
                Some(Update::Ready(token) | Update::Commit(token)) => {
                    match self.follower.write(&token, self.options.allow_mass_removal) {
                        Ok(Some(report)) => {
                            (self.options.allow_mass_removal, self.resets) = (true, 0);
                            return Ok(Some(report));
                        }
                        // The table may have refused a row by a declaration that is newer than the fitter.
                        Err(error) if error.kind() != ErrorKind::Invalid || !self.has_target_changed()? => {
                            return Err(error);
                        }
                        _ => self.must_start_over = true,
                    }
                }
            }
            quiet_since = Instant::now();
        }
    }

    /// Sees to it that the table exists, and that the follower knows it as it is.
    fn prepare(&mut self) -> Result<()> {
        if self.follower.has_written && !self.must_start_over {
            self.check_fence()?;
        }
        if !self.must_start_over && self.next_inspection <= Instant::now() {
            self.must_start_over = self.has_target_changed()?;
        }
        loop {
            if self.must_start_over {
                self.follower.forget_rows();
                let table = self.follower.table.name();
                self.follower = Follower::start(&self.store, table, &self.statement, &self.options.key)?;
                self.must_start_over = false;
            }
            if self.follower.target.log_id.is_some() {
                return Ok(());
            }
            // Only a table that exists tells how long its rows may be.
            self.follower.table.write(&Batch::new())?;
            self.must_start_over = true;
        }
    }

    /// A leader with nothing to write would not otherwise learn that its term is over.
    fn check_fence(&self) -> Result<()> {
        match self.follower.table.live().and_then(|table| table.prepare_to_write()) {
            Err(error) if error.kind() == ErrorKind::Fenced => Err(error),
            _ => Ok(()),
        }
    }

    fn has_target_changed(&mut self) -> Result<bool> {
        let started = Instant::now();
        let target = Target::inspect(&self.follower.table)?;
        self.next_inspection = started + INSPECTION_INTERVAL.max(started.elapsed() * INSPECTION_RATIO);
        Ok(target != self.follower.target)
    }
}

impl std::fmt::Debug for Derivation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Derivation").field("table", &self.follower.table.name()).finish_non_exhaustive()
    }
}
