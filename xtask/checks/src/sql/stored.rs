//! Stores random queries as materialized views, and compares each with a fresh run through random transactions,
//! checkpoints and restarts.
//!
//! Two handles to the store stand for two processes. A subscriber resumes through either, and must never be reset.

use std::collections::BTreeMap;
use std::time::Duration;

use keyfold::{Event, Store, Token, WatchOptions};

use super::check::{QUERIES_A_DATABASE, Totals};
use super::choices::Choices;
use super::database::Database;
use super::generate::{Generator, Reach};
use super::live::{COMMITS, TOGETHER, change, tally};
use super::load::{load, open};
use super::mirror::rows_of;
use super::print::Dialect;
use crate::folder;

const PATIENCE: Duration = Duration::from_secs(60);

struct Case {
    seed: u64,
    sql: String,
    /// The rows that a subscriber has, by key, and its position.
    followed: (BTreeMap<Vec<u8>, String>, Option<Token>),
    /// The most rows that it has had, once a fresh run has succeeded.
    outcome: Result<Option<usize>, String>,
    is_defined: bool,
}

/// Checks the query of each seed, and prints each disagreement. For an odd seed, another view is built on the first.
pub fn check_stored(seeds: impl IntoIterator<Item = u64>) -> Totals {
    let mut totals = Totals::default();
    for seeds in Vec::from_iter(seeds).chunk_by(|left, right| left / TOGETHER == right / TOGETHER) {
        let (database, folder) = (Database::new(seeds[0] / QUERIES_A_DATABASE), folder::scratch());
        let choices = &mut Choices::new(seeds[0] / TOGETHER);
        let reopen = || open(&database, folder.path()).unwrap();
        let mut stores = vec![load(&database, folder.path(), choices.chance(50)).unwrap(), reopen()];
        let mut cases = Vec::from_iter(seeds.iter().map(|&seed| Case::new(&database, seed)));
        for commit in 0..=COMMITS {
            if choices.chance(40) {
                stores.remove(choices.below(2));
                stores.push(reopen());
            }
            if commit > 0 {
                change(&stores[choices.below(2)], &database, choices);
            }
            for case in &mut cases {
                let (Ok(most_rows), store) = (case.outcome.clone(), &stores[choices.below(2)]) else {
                    continue;
                };
                let rows = case.check(store, choices.chance(25));
                case.outcome =
                    rows.map(|rows| rows.max(most_rows)).map_err(|it| format!("{it} (commit {commit})"));
            }
        }
        cases.into_iter().for_each(|case| tally(&mut totals, case.seed, &case.sql, case.outcome));
    }
    totals
}

impl Case {
    fn new(database: &Database, seed: u64) -> Self {
        let sql = Dialect::Keyfold
            .query(&Generator::new(database, Reach::Full, &mut Choices::new(seed)).generate());
        Self { seed, sql, followed: Default::default(), outcome: Ok(None), is_defined: false }
    }

    /// Gives how many rows there are, or `None` if the fresh run fails.
    fn check(&mut self, store: &Store, saves: bool) -> Result<Option<usize>, Box<dyn std::error::Error>> {
        let Ok(mut fresh) = rows_of(store, &self.sql, &[]) else { return Ok(None) };
        let (lower, upper) = (format!("v{}", self.seed), format!("w{}", self.seed));
        let view = if self.seed % 2 == 1 { &upper } else { &lower };
        if !std::mem::replace(&mut self.is_defined, true) {
            store.execute(&format!("CREATE MATERIALIZED VIEW {lower} AS {}", self.sql), ())?;
            if *view == upper {
                store.execute(&format!("CREATE MATERIALIZED VIEW {upper} AS SELECT * FROM {lower}"), ())?;
            }
        }
        let selected = rows_of(store, &format!("SELECT * FROM {view}"), &[])?;
        self.resume(store, view)?;
        if saves {
            [&lower, view].into_iter().try_for_each(|name| store.table(name)?.compact())?;
        }
        fresh.sort();
        for (how, mut rows) in
            [("selected", selected), ("followed", self.followed.0.values().cloned().collect())]
        {
            rows.sort();
            if rows != fresh {
                let alike = rows.iter().zip(&fresh).take_while(|(stored, fresh)| stored == fresh).count();
                let (count, stored, run) = (rows.len(), rows.get(alike), fresh.get(alike));
                return Err(format!(
                    "{count} rows were {how} for {}, with {stored:?} for {run:?}",
                    fresh.len()
                )
                .into());
            }
        }
        Ok(Some(fresh.len()))
    }

    fn resume(&mut self, store: &Store, view: &str) -> Result<(), Box<dyn std::error::Error>> {
        let (rows, position) = &mut self.followed;
        let mut events =
            store.table(view)?.watch(WatchOptions { resume: position.take(), ..WatchOptions::default() })?;
        while position.is_none() {
            match events.recv_timeout(PATIENCE)?.ok_or("it never became ready")? {
                Event::Insert { key, value } | Event::Update { key, value, .. } => {
                    rows.insert(key.to_vec(), String::from_utf8_lossy(&value).into());
                }
                Event::Remove { key, .. } => _ = rows.remove(&key[..]),
                Event::Ready(token) => *position = Some(token),
                other => return Err(format!("{other:?} came on resuming").into()),
            }
        }
        Ok(())
    }
}
