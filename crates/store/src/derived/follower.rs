//! One subscription to the query, and the table that its rows make.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use keyfold_formats::quoted;
use keyfold_log::Batch;
use keyfold_runtime::Budget;
use keyfold_table::{Changes, Error, ErrorKind, Pair, Result, Subscription, Token, Update};

use super::claims::Claims;
use super::comparison::{replace, replace_in_parts};
use super::fitter::{Misfit, RowFitter};
use super::guard::Guard;
use super::pipeline;
use super::report::{DeriveReport, LeftOut};
use super::target::Target;
use crate::sql::LiveStatement;
use crate::{DescribedWatch, LocalStore, Request, Store, Table};

/// Well within the time after which a subscriber counts as stalled.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// How long a write may be put off to take in more commits.
const MOST_GROUPING: Duration = Duration::from_millis(500);
/// The most that is written as one batch, which is under a server's limit. Past it, the whole table is compared.
const MOST_COMMIT_BYTES: usize = 112 << 20;
/// The same for a leader on Kafka, which cannot renew its lease during a write.
const MOST_LEADER_COMMIT_BYTES: usize = 16 << 20;

/// What every follower of a derivation is started from. Each leaves in it what the next must keep.
pub(super) struct Recipe {
    pub(super) table: String,
    pub(super) statement: LiveStatement,
    /// The key's columns, if the caller named them.
    pub(super) key: Vec<String>,
    /// The table's last primary key, which outlives its declaration.
    pub(super) primary_key: Vec<String>,
}

pub(super) struct Follower {
    pub(super) table: Table,
    pub(super) target: Target,
    pub(super) sources: Vec<String>,
    pub(super) has_written: bool,
    events: Subscription,
    /// Updates that were received, but belong to a later write.
    read_ahead: VecDeque<Update>,
    columns: Vec<String>,
    writes_in_parts: bool,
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
    pub(super) fn start(store: &Store, recipe: &mut Recipe) -> Result<Self> {
        let table = store.table(&recipe.table)?;
        let target = Target::inspect(&table)?;
        let DescribedWatch { head, events } =
            store.backend().call(Request::WatchSql(recipe.statement.clone()))?.try_into()?;
        if head.is_partial {
            return Err(Error::invalid(
                "a derived table is written whole, so this would remove the rows that come from other partitions: \
                 open all the partitions",
            ));
        }
        if head.tables.iter().any(|source| source == table.name()) {
            return Err(Error::invalid(format!(
                "the query reads {:?}, itself or through a view, so writing that table would be a cycle",
                table.name()
            )));
        }
        let columns = Vec::from_iter(head.columns.iter().map(|column| column.name.clone()));
        let primary_key =
            Vec::from_iter(target.schema.iter().flat_map(|schema| schema.key().map(String::from)));
        let key =
            if recipe.key.is_empty() && primary_key.is_empty() { &recipe.primary_key } else { &recipe.key };
        let fitter = RowFitter::new(table.name(), &target, &head.columns, key)?;
        if !primary_key.is_empty() {
            // A column that the query lacks has the same default in every row.
            recipe.primary_key = primary_key.into_iter().filter(|name| columns.contains(name)).collect();
        }
        let budget = store.local("").map_or_else(|_| Budget::default(), |local| local.budget().clone());
        let writes_in_parts = store.local("").is_ok_and(LocalStore::writes_delay_lease);
        let (claims, sources) = (no_claims(&budget, writes_in_parts), head.tables.clone());
        recipe.statement.keep_meaning(head);
        let (has_written, left_out, misfit, repeated_key) = Default::default();
        Ok(Self {
            table,
            target,
            sources,
            has_written,
            events,
            read_ahead: VecDeque::new(),
            columns,
            writes_in_parts,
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
        self.claims = no_claims(&self.budget, self.writes_in_parts);
    }

    /// The query's next update, if one comes in time.
    pub(super) fn next_update(&mut self, timeout: Duration) -> Result<Option<Update>> {
        self.read_ahead
            .pop_front()
            .map_or_else(|| self.events.recv_update_timeout(timeout), |update| Ok(Some(update)))
    }

    /// Group commit: takes in the whole commits that are queued behind the one at `token`, and gives the last one's token.
    pub(super) fn take_in_queued(&mut self, mut token: Token) -> Result<Token> {
        let (started, mut needed) = (Instant::now(), 0);
        while needed < self.claims.room() && started.elapsed() < MOST_GROUPING {
            // A subscription that has failed gives the same error at the next read.
            match self.events.try_recv_update().ok().flatten() {
                None => break,
                Some(Update::Changes(changes)) => {
                    needed += Claims::room_for(&changes);
                    self.read_ahead.push_back(Update::Changes(changes));
                }
                Some(Update::Commit(later)) => {
                    while let Some(Update::Changes(changes)) = self.read_ahead.pop_front() {
                        self.take_in(&changes)?;
                    }
                    (token, needed) = (later, 0);
                }
                Some(other) => {
                    self.read_ahead.push_back(other);
                    break;
                }
            }
        }
        Ok(token)
    }

    pub(super) fn take_in(&mut self, changes: &Changes) -> Result<()> {
        let (mut old_key, mut old_row) = (Vec::new(), Vec::new());
        for (at, change) in changes.iter().enumerate() {
            let mut goes = false;
            if let Some((key, row)) =
                change.old.and_then(|row| fit(&mut self.fitter, row, -1, &mut self.left_out, &mut None))
            {
                key.clone_into(&mut old_key);
                row.clone_into(&mut old_row);
                goes = true;
            }
            let new = change
                .new
                .and_then(|row| fit(&mut self.fitter, row, 1, &mut self.left_out, &mut self.misfit));
            // Most updates keep their key, and then take one look at its claims.
            if goes && new.is_none_or(|(key, _)| key != old_key) {
                self.claims.change(&old_key, Some(&old_row), None)?;
                goes = false;
            }
            if let Some((key, row)) = new
                && self.claims.change(key, goes.then_some(&old_row), Some(row))? > 1
                // A key that passes from one row to another within a commit is repeated only for a moment.
                && !self.repeated_key.as_ref().is_some_and(|known| self.claims.count(known).is_ok_and(|count| count > 1))
            {
                self.repeated_key = Some(key.into());
            }
            if at % 64 == 0 {
                self.events.keep_alive();
            }
        }
        Ok(())
    }

    /// Fails if the result at `token` would cost the table most of its rows, or a field.
    pub(super) fn check_guard(&mut self, token: &Token) -> Result<()> {
        let (left_out, example) = (self.left_out(token), self.example()?);
        let example = example.map(|example| format!(". For example, {example}")).unwrap_or_default();
        let guard = Guard {
            table: &self.table,
            is_declared: self.target.schema.is_some(),
            columns: &self.columns,
            claims: &self.claims,
            left_out: (left_out.total() > 0).then(|| format!("{left_out}{example}")),
        };
        keeping_alive(&mut self.events, || guard.check())
    }

    /// Brings the table to the result at `token`. It gives `None` if the table has been dropped.
    pub(super) fn write(&mut self, token: &Token) -> Result<Option<DeriveReport>> {
        let (difference, compared_all) = match self.claims.take_writes() {
            None => {
                let replace = if self.writes_in_parts { replace_in_parts } else { replace };
                (keeping_alive(&mut self.events, || replace(&self.table, &self.claims))?, true)
            }
            Some((batch, difference)) => {
                let is_large = batch.as_bytes().len() > pipeline::PART_BYTES;
                let write =
                    || write_batch(&self.table, &self.target, &batch, is_large && !self.writes_in_parts);
                if !batch.is_empty()
                    && !if is_large { keeping_alive(&mut self.events, write) } else { write() }?
                {
                    return Ok(None);
                }
                (difference, false)
            }
        };
        self.claims.recount();
        let (left_out, example) = (self.left_out(token), self.example()?);
        (self.has_written, self.misfit, self.repeated_key) = (true, None, None);
        Ok(Some(DeriveReport { difference, compared_all, left_out, example }))
    }

    fn left_out(&self, token: &Token) -> LeftOut {
        LeftOut {
            repeated_key: self.claims.repeated_rows(),
            failed_condition: token.errors(),
            ..self.left_out
        }
    }

    fn example(&self) -> Result<Option<String>> {
        let (None, Some(key)) = (&self.misfit, &self.repeated_key) else { return Ok(self.misfit.clone()) };
        let count = self.claims.count(key)?;
        Ok((count > 1).then(|| format!("{count} rows have the key {}", quoted(key))))
    }
}

/// Whether the table was still there. A plain write would make a dropped one again, with only these rows.
fn write_batch(table: &Table, target: &Target, batch: &Batch, may_pipeline: bool) -> Result<bool> {
    let is_target = |log_id| Some(log_id) == target.log_id;
    let written = match table.live() {
        Ok(live) => live.snapshot().and_then(|rows| match is_target(rows.position().log_id) {
            true if may_pipeline && !live.abilities().atomic_batches => {
                pipeline::write(&live, batch).map(|()| rows.position().clone())
            }
            true => live.write(batch, &[]),
            false => Ok(rows.position().clone()),
        }),
        // A server has only the plain write, so a read finds out first.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            table.get("?").and_then(|_| table.write(batch))
        }
        Err(error) => Err(error),
    };
    match written {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Dropped) => Ok(false),
        written => Ok(is_target(written?.log_id)),
    }
}

/// The key and value of a `row` that comes or goes, unless it is counted as `left_out`. The first cause is kept.
fn fit<'a>(
    fitter: &'a mut RowFitter,
    row: &'a [u8],
    weight: i64,
    left_out: &mut LeftOut,
    first_cause: &mut Option<String>,
) -> Option<Pair<'a>> {
    let note = |Misfit { count, cause }| {
        let count = count(left_out);
        *count = count.saturating_add_signed(weight);
        first_cause.get_or_insert(cause);
    };
    fitter.fit(row).map_err(note).ok()
}

fn no_claims(budget: &Budget, writes_in_parts: bool) -> Claims {
    Claims::new(budget, if writes_in_parts { MOST_LEADER_COMMIT_BYTES } else { MOST_COMMIT_BYTES })
}

/// Comparing a large table takes long enough for a reset, which would only start the comparison again.
fn keeping_alive<T>(events: &mut Subscription, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (done, is_done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        thread::Builder::new().name("keyfold-derive".into()).spawn_scoped(scope, move || {
            while is_done.recv_timeout(KEEP_ALIVE) == Err(RecvTimeoutError::Timeout) {
                events.keep_alive();
            }
        })?;
        let _done = done;
        work()
    })
}
