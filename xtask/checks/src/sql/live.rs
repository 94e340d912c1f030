//! Keeps random queries live through random transactions, and compares each with a fresh run after every commit.

use keyfold::{Commit, Store};

use super::check::{QUERIES_A_DATABASE, Totals};
use super::choices::Choices;
use super::database::{Database, Table, Write};
use super::generate::{Generator, Reach};
use super::load::load;
use super::mirror::Mirror;
use super::print::{Dialect, list};
use crate::folder;

/// So many queries are live at once. More would not fit the smallest budget.
pub(super) const TOGETHER: u64 = 5;
pub(super) const COMMITS: usize = 12;
/// A query may be refused as it starts, if it is past a limit or the smallest budget is full.
const REFUSALS: [&str; 2] = ["the query is too large", "the live query needs more than"];

/// One random query, with one or more values of its parameter.
struct Case {
    seed: u64,
    sql: String,
    mirrors: Vec<Mirror>,
    /// `None` until a fresh run has succeeded.
    most_rows: Option<usize>,
    fault: Option<String>,
}

/// Checks the query of each seed, and prints each disagreement.
///
/// For an odd seed, some of the query's tables are narrowed by a parameter. Queries with other values of that come and go,
/// and so share a dataflow where they can.
pub fn check_live(seeds: impl IntoIterator<Item = u64>) -> Totals {
    let mut totals = Totals::default();
    for seeds in Vec::from_iter(seeds).chunk_by(|left, right| left / TOGETHER == right / TOGETHER) {
        let (database, folder) = (Database::new(seeds[0] / QUERIES_A_DATABASE), folder::scratch());
        let choices = &mut Choices::new(seeds[0] / TOGETHER);
        let store = load(&database, folder.path(), choices.chance(50)).unwrap();
        let mut cases = Vec::from_iter(seeds.iter().map(|&seed| Case::new(&database, seed)));
        for commit in 0..=COMMITS {
            if commit > 0 {
                change(&store, &database, choices);
            }
            for case in cases.iter_mut().filter(|case| case.fault.is_none()) {
                case.fault =
                    case.check(&store, commit).err().map(|fault| format!("{fault} (commit {commit})"));
            }
        }
        for Case { seed, sql, most_rows, fault, .. } in cases {
            tally(&mut totals, seed, &sql, fault.map_or(Ok(most_rows), Err));
        }
    }
    totals
}

/// Counts a query by the most rows that it had if a fresh run ever succeeded, or else by its fault.
pub(super) fn tally(totals: &mut Totals, seed: u64, sql: &str, outcome: Result<Option<usize>, String>) {
    match outcome {
        Ok(Some(most_rows)) => {
            totals.agreed += 1;
            totals.with_rows += usize::from(most_rows > 0);
        }
        Err(fault) if !REFUSALS.iter().any(|it| fault.starts_with(it)) => {
            totals.disagreed += 1;
            println!("# seed {seed} disagrees: {fault}\n{sql}");
        }
        _ => totals.skipped += 1,
    }
}

impl Case {
    fn new(database: &Database, seed: u64) -> Self {
        let choices = &mut Choices::new(seed);
        let mut sql = Dialect::Keyfold.query(&Generator::new(database, Reach::Full, choices).generate());
        let is_narrowed = |table: &&Table| seed % 2 == 1 && sql.contains(&table.name) && choices.chance(75);
        let narrowed = Vec::from_iter(database.tables.iter().filter(is_narrowed).map(
            |Table { name, columns, .. }| {
                let (names, tested) = (list(columns, |(name, _)| name.clone()), &columns[1].0);
                format!(
                    "{name} AS (SELECT {names} FROM {name} WHERE {tested} {} $1)",
                    ["=", "<>", ">="][seed as usize % 3]
                )
            },
        ));
        if !narrowed.is_empty() {
            let rest =
                sql.strip_prefix("WITH ").map_or_else(|| format!(" {sql}"), |rest| format!(", {rest}"));
            sql = format!("WITH {}{rest}", narrowed.join(", "));
        }
        Self { seed, sql, mirrors: Vec::new(), most_rows: None, fault: None }
    }

    fn check(&mut self, store: &Store, commit: usize) -> Result<(), String> {
        let parameters = match commit {
            0 if !self.sql.contains("$1") => 0..1,
            _ if !self.sql.contains("$1") => 0..0,
            0 => 0..3,
            5 => 3..4,
            9 => 1..2,
            _ => 0..0,
        };
        if commit == 4 && self.mirrors.len() > 1 {
            self.mirrors.remove(1);
        }
        for parameter in parameters {
            // A column that has gone from every row of an undeclared table can no longer be named.
            if store.query(&self.sql, [parameter]).is_ok() {
                self.mirrors.push(Mirror::new(store, &self.sql, &[parameter])?);
            }
        }
        for mirror in &mut self.mirrors {
            self.most_rows = mirror.check(store)?.max(self.most_rows);
        }
        Ok(())
    }
}

/// One transaction, which may write any of the tables.
pub(super) fn change(store: &Store, database: &Database, choices: &mut Choices) {
    let mut commit = Commit::new();
    for _ in 0..choices.pick(&[1, 2, 5, 30]) {
        let table = &database.tables[choices.below(database.tables.len())];
        match table.change(choices) {
            Write { key, row: Some(row) } => {
                commit.put(&table.name, key, table.json(&row, choices.chance(70)))
            }
            Write { key, row: None } => commit.delete(&table.name, key),
        };
    }
    store.commit(&commit).unwrap();
}
