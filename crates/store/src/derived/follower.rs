//! One subscription to the query, and the table that its rows make.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use keyfold_formats::quoted;
use keyfold_runtime::Budget;
use keyfold_table::{Changes, Error, ReplaceOptions, ReplaceSummary, Result, Subscription, Token};

use super::claims::Claims;
use super::fitter::{Misfit, RowFitter};
use super::report::{DeriveReport, LeftOut};
use super::target::Target;
use crate::import::{apply_replacement, first_key};
use crate::sql::LiveStatement;
use crate::{DescribedWatch, Request, Store, Table};

/// Well within the time after which a subscriber counts as stalled.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub(super) struct Follower {
    pub(super) table: Table,
    pub(super) target: Target,
    pub(super) sources: Vec<String>,
    pub(super) events: Subscription,
    pub(super) has_written: bool,
    fitter: RowFitter,
    claims: Claims,
    budget: Budget,
    left_out: LeftOut,
    /// The first of each since the last report.
    misfit: Option<String>,
    repeated_key: Option<Vec<u8>>,
}

impl Follower {
    /// Its first rows hold all that was committed before this call. So a leader that calls this once it has won starts
    /// from nothing older than its predecessor wrote.
    pub(super) fn start(
        store: &Store,
        table: &str,
        statement: &LiveStatement,
        key: &[String],
    ) -> Result<Self> {
        let table = store.table(table)?;
        let target = Target::inspect(&table)?;
        let DescribedWatch { head, events } =
            store.backend().call(Request::WatchSql(statement.clone()))?.try_into()?;
        if head.tables.iter().any(|source| source == table.name()) {
            return Err(Error::invalid(format!(
                "the query reads {:?}, itself or through a view, so writing that table would be a cycle",
                table.name()
            )));
        }
        let fitter = RowFitter::new(table.name(), &target, &head.columns, key)?;
        let budget = store.local("").map_or_else(|_| Budget::default(), |local| local.budget().clone());
        let (claims, sources) = (Claims::new(&budget), head.tables);
        let (has_written, left_out, misfit, repeated_key) = Default::default();
        Ok(Self {
            table,
            target,
            sources,
            events,
            has_written,
            fitter,
            claims,
            budget,
            left_out,
            misfit,
            repeated_key,
        })
    }

    /// Frees its rows. It is then good only for keeping the query running.
    pub(super) fn forget_rows(&mut self) {
        self.claims = Claims::new(&self.budget);
    }

    pub(super) fn take_in(&mut self, changes: &Changes) -> Result<()> {
        for change in changes.iter() {
            change.old.map_or(Ok(()), |row| self.change(row, -1))?;
            change.new.map_or(Ok(()), |row| self.change(row, 1))?;
            self.events.keep_alive();
        }
        Ok(())
    }

    fn change(&mut self, row: &[u8], weight: i64) -> Result<()> {
        match self.fitter.fit(row) {
            Ok((key, value)) => {
                let is_repeat = self.claims.change(key, value, weight)? > 1 && weight > 0;
                // A key that passes from one row to another within a commit is repeated only for a moment.
                let has_example = |known: &Vec<u8>| self.claims.count(known).is_ok_and(|count| count > 1);
                if is_repeat && !self.repeated_key.as_ref().is_some_and(has_example) {
                    self.repeated_key = Some(key.into());
                }
            }
            Err(Misfit { count, cause }) => {
                let count = count(&mut self.left_out);
                *count = count.saturating_add_signed(weight);
                if weight > 0 {
                    self.misfit.get_or_insert(cause);
                }
            }
        }
        Ok(())
    }

    /// Brings the table to the result at `token`. It gives `None` if that went to a new table of the same name.
    pub(super) fn write(&mut self, token: &Token, allow_mass_removal: bool) -> Result<Option<DeriveReport>> {
        let (difference, compared_all) = match self.claims.take_writes()? {
            None => (self.compare_all(ReplaceOptions { dry_run: false, allow_mass_removal })?, true),
            Some((batch, difference)) => {
                if !batch.is_empty() && Some(self.table.write(&batch)?.log_id) != self.target.log_id {
                    return Ok(None);
                }
                (difference, false)
            }
        };
        self.has_written = true;
        let repeat = self.repeated_key.take().map(|key| self.claims.count(&key).map(|count| (key, count)));
        let repeat = repeat.transpose()?.filter(|(_, count)| *count > 1);
        let repeat = repeat.map(|(key, count)| format!("{count} rows have the key {}", quoted(key)));
        let left_out = LeftOut {
            repeated_key: self.claims.repeated_rows(),
            failed_condition: token.errors(),
            ..self.left_out
        };
        Ok(Some(DeriveReport { difference, compared_all, left_out, example: self.misfit.take().or(repeat) }))
    }

    /// Whether the result could replace the table without leave for a mass removal.
    pub(super) fn passes_guards(&mut self) -> Result<bool> {
        let summary = self.compare_all(ReplaceOptions { dry_run: true, allow_mass_removal: false })?;
        Ok(summary.removed == 0 || summary.refuse_mass_removal().is_ok())
    }

    fn compare_all(&mut self, mut options: ReplaceOptions) -> Result<ReplaceSummary> {
        let Self { table, claims, events, .. } = self;
        // An empty table has nothing to lose, so an empty result may replace it.
        options.allow_mass_removal = options.allow_mass_removal || first_key(table, |_| true)?.is_none();
        let (done, is_done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // A large table takes long enough for a reset, which would only start the comparison again.
            thread::Builder::new().name("keyfold-derive".into()).spawn_scoped(scope, move || {
                while is_done.recv_timeout(KEEP_ALIVE) == Err(RecvTimeoutError::Timeout) {
                    events.keep_alive();
                }
            })?;
            let _done = done;
            apply_replacement(table, claims.rows(), options, || Ok(claims.rows()))
        })
    }
}
