//! Keeps a table equal to a live query, through the store's own handles, and so in any kind of store.
//!
//! A `follower` subscribes to the query. Its `fitter` gives each row a key, and its `claims` tell which keys a commit
//! has changed. Whenever the subscription or the `target` is in doubt, a new follower makes a `comparison` of the
//! whole table. The first result must pass the `guard`. Large writes to a plain topic go through a `pipeline`.

mod claims;
mod comparison;
mod fitter;
mod follower;
mod guard;
mod options;
mod pipeline;
mod report;
mod target;

use std::time::{Duration, Instant};

use keyfold_log::Batch;
use keyfold_table::{Error, ErrorKind, Result, Token, Update};
use serde::Serialize;

use self::follower::{Follower, Recipe};
pub use self::options::DeriveOptions;
pub use self::report::{DeriveReport, LeftOut};
use self::target::Target;
use crate::Store;
use crate::sql::LiveStatement;

/// The least time between two looks at the table's definition.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(1);
/// The most, however long a look takes.
const LONGEST_INSPECTION_INTERVAL: Duration = Duration::from_secs(30);
/// A look counts the table's rows, so the next one waits this many times as long as it took.
const INSPECTION_RATIO: u32 = 100;
/// How many resets may come with no commit between, as for any subscriber.
const MOST_RESETS: u32 = 5;

impl Store {
    /// Prepares to keep `table` equal to the result of a query. Nothing is written until the first
    /// [`step`](Derivation::step), which makes the table if need be.
    ///
    /// It refuses a query that reads `table`, a table with a `ttl`, and a store that folds only some partitions. On a
    /// [leader's store](crate::Leader::store), every write passes the fence.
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
        let (statement, key) = (LiveStatement::new(sql, params)?, options.key.clone());
        let mut recipe = Recipe { table: table.into(), statement, key, primary_key: Vec::new() };
        Ok(Derivation {
            follower: Follower::start(self, &mut recipe)?,
            store: self.clone(),
            recipe,
            is_guarded: !options.allow_mass_removal,
            awaits_role: false,
            must_start_over: false,
            resets: 0,
            next_inspection: Instant::now() + INSPECTION_INTERVAL,
        })
    }
}

/// Keeps a table equal to a query, for as long as [`step`](Self::step) is called.
pub struct Derivation {
    store: Store,
    recipe: Recipe,
    /// It ends once a result has passed the guard, since later ones only follow the sources.
    is_guarded: bool,
    /// Whether `stand_by` was called and has not won the role, so that `store` has no fence.
    awaits_role: bool,
    follower: Follower,
    must_start_over: bool,
    resets: u32,
    next_inspection: Instant,
}

impl Derivation {
    /// Waits for the query's next commit, and writes what that and those queued behind it change as one batch. The
    /// first step compares the whole table with the result, and writes the difference.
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
        if self.awaits_role {
            return Err(Error::invalid("the derivation has not won its role: call stand_by again"));
        }
        self.advance(timeout).inspect_err(|_| self.must_start_over = true)
    }

    /// Waits for a role, in place of the first step. `lead` waits, and gives the leader's store, which later steps write.
    ///
    /// The query runs meanwhile, so a takeover need not read its tables. The guard of the first result is applied
    /// before the wait, so that the rows which go during a takeover do not trip it.
    ///
    /// After an error it may be called again. Until it succeeds, every step fails.
    pub fn stand_by(&mut self, lead: impl FnOnce() -> Result<Store>) -> Result<()> {
        self.awaits_role = true;
        let guarded = self.guard_first_result();
        self.must_start_over = true;
        self.follower.forget_rows();
        self.store = guarded.and_then(|()| lead())?;
        self.awaits_role = false;
        Ok(())
    }

    /// The tables that the query reads, itself or through views.
    pub fn sources(&self) -> &[String] {
        &self.follower.sources
    }

    fn guard_first_result(&mut self) -> Result<()> {
        while self.is_guarded {
            self.start_over_if_due()?;
            match self.follower.next_update(INSPECTION_INTERVAL)? {
                None => {}
                Some(Update::Changes(changes)) => self.follower.take_in(&changes)?,
                Some(Update::Reset) => self.note_reset()?,
                Some(Update::Ready(token) | Update::Commit(token)) => self.pass_guard(&token)?,
            }
        }
        self.resets = 0;
        Ok(())
    }

    fn pass_guard(&mut self, token: &Token) -> Result<()> {
        if self.is_guarded {
            self.follower.check_guard(token)?;
            self.is_guarded = false;
        }
        Ok(())
    }

    fn advance(&mut self, timeout: Duration) -> Result<Option<DeriveReport>> {
        let mut quiet_since = Instant::now();
        loop {
            self.prepare()?;
            let left = timeout.saturating_sub(quiet_since.elapsed());
            match self.follower.next_update(left.min(INSPECTION_INTERVAL))? {
                None if left <= INSPECTION_INTERVAL => return Ok(None),
                None => continue,
                Some(Update::Changes(changes)) => self.follower.take_in(&changes)?,
                Some(Update::Reset) => self.note_reset()?,
                Some(Update::Ready(token) | Update::Commit(token)) => {
                    self.pass_guard(&token)?;
                    let token = self.follower.take_in_queued(token)?;
                    match self.follower.write(&token) {
                        Ok(Some(report)) => {
                            self.resets = 0;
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

    /// A view may have been replaced by one that reads the table, which only a new subscription tells.
    fn note_reset(&mut self) -> Result<()> {
        if self.resets == MOST_RESETS {
            let message = "the derived table cannot keep up: its query was reset time after time";
            return Err(Error::new(ErrorKind::TooSlow, message));
        }
        (self.must_start_over, self.resets) = (true, self.resets + 1);
        Ok(())
    }

    fn start_over_if_due(&mut self) -> Result<()> {
        if self.must_start_over {
            self.follower.forget_rows();
            self.follower = Follower::start(&self.store, &mut self.recipe)?;
            self.must_start_over = false;
        }
        Ok(())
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
            self.start_over_if_due()?;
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
        self.next_inspection = Instant::now() + pause_after_inspection(started.elapsed());
        Ok(target != self.follower.target)
    }
}

fn pause_after_inspection(took: Duration) -> Duration {
    (took * INSPECTION_RATIO).clamp(INSPECTION_INTERVAL, LONGEST_INSPECTION_INTERVAL)
}

impl std::fmt::Debug for Derivation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Derivation").field("table", &self.follower.table.name()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_inspection_does_not_put_off_the_next_for_long() {
        let pause = |millis| pause_after_inspection(Duration::from_millis(millis)).as_secs();
        assert_eq!([0, 50, 60_000].map(pause), [1, 5, 30]);
    }
}
