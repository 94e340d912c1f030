//! Runs random queries on keyfold and on an oracle, and reports where they disagree.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use keyfold::Store;
use tempfile::TempDir;

use super::ast::Query;
use super::choices::Choices;
use super::database::Database;
use super::generate::Generator;
use super::load::{Step, load, run, steps};
use super::oracle::{Oracle, difference};
use super::print::Dialect;
use super::shrink;
use super::value::Row;
use crate::folder;

/// So many seeds in a row share a database.
pub(super) const QUERIES_A_DATABASE: u64 = 50;

/// How some queries fared.
#[derive(Debug, Default)]
pub struct Totals {
    /// Those that gave the oracle's rows, with indexes and without.
    pub agreed: usize,
    /// Those of them that gave any rows.
    pub with_rows: usize,
    /// Those that the oracle did not answer, or that are past keyfold's limits on size.
    pub skipped: usize,
    /// Those that keyfold failed, or answered otherwise.
    pub disagreed: usize,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { agreed, with_rows, skipped, disagreed } = self;
        write!(f, "{agreed} agreed ({with_rows} with rows), {skipped} skipped, {disagreed} disagreed")
    }
}

/// A database in keyfold.
struct Loaded {
    store: Store,
    with_indexes: bool,
    _folder: TempDir,
}

impl Loaded {
    fn new(database: &Database, with_indexes: bool) -> Self {
        let folder = folder::scratch();
        Self { store: load(database, folder.path(), with_indexes).unwrap(), with_indexes, _folder: folder }
    }

    /// What is wrong with keyfold's answer, if anything.
    fn fault(&self, query: &Query, expected: &[Row]) -> Option<String> {
        let text = Dialect::Keyfold.query(query);
        match catch_unwind(AssertUnwindSafe(|| run(&self.store, &text, query.types()))) {
            Ok(Ok(found)) => difference(query, &found, expected),
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some("it panicked".into()),
        }
    }
}

/// Checks the query of each seed, and prints each disagreement. It shrinks the first `most_shrunk` of them.
pub fn check(oracle: &mut dyn Oracle, seeds: impl IntoIterator<Item = u64>, most_shrunk: usize) -> Totals {
    let mut totals = Totals::default();
    for seeds in
        Vec::from_iter(seeds).chunk_by(|left, right| left / QUERIES_A_DATABASE == right / QUERIES_A_DATABASE)
    {
        let database = Database::new(seeds[0] / QUERIES_A_DATABASE);
        let stores = [false, true].map(|with_indexes| Loaded::new(&database, with_indexes));
        oracle.load(&database);
        for &seed in seeds {
            let (draw, query, expected) = draw_query(oracle, &database, seed);
            let expected = match expected {
                Ok(rows) => rows,
                Err(reason) => {
                    println!("# seed {seed} is skipped: {reason}");
                    totals.skipped += 1;
                    continue;
                }
            };
            let Some((store, fault)) =
                stores.iter().find_map(|store| Some((store, store.fault(&query, &expected)?)))
            else {
                totals.agreed += 1;
                totals.with_rows += usize::from(!expected.is_empty());
                continue;
            };
            if fault.starts_with("the query is too large") {
                println!("# seed {seed} is skipped: {fault}");
                totals.skipped += 1;
                continue;
            }
            totals.disagreed += 1;
            println!("# seed {seed} disagrees: {}", fault.lines().next().unwrap_or_default());
            if totals.disagreed <= most_shrunk {
                println!("{}", reproduction(oracle, &database, store, draw, fault));
                oracle.load(&database);
            }
        }
    }
    totals
}

/// The query of `seed`, with the seed of its choices and the oracle's answer. An empty result hides most faults, so
/// a query that has one is drawn again, once.
fn draw_query(
    oracle: &mut dyn Oracle,
    database: &Database,
    seed: u64,
) -> (u64, Query, Result<Vec<Row>, String>) {
    let mut draw = |seed| {
        let query = Generator::new(database, oracle.reach(), &mut Choices::new(seed)).generate();
        let answer = oracle.answer(&query);
        (seed, query, answer)
    };
    let first = draw(seed);
    if first.2.as_ref().is_ok_and(Vec::is_empty) { draw(!seed) } else { first }
}

/// The commands that show the fault of the choices of `seed` in an empty store, once shrunk.
fn reproduction(
    oracle: &mut dyn Oracle,
    database: &Database,
    store: &Loaded,
    seed: u64,
    mut fault: String,
) -> String {
    let reach = oracle.reach();
    // One fault must not turn into another, and faults of a kind start with the same words.
    let kind = String::from_iter(fault.chars().take(10));
    let mut fails = |oracle: &mut dyn Oracle, store: &Loaded, query: &Query| {
        let found = oracle.answer(query).ok().and_then(|expected| store.fault(query, &expected));
        found.filter(|found| found.starts_with(&kind)).map(|found| fault = found).is_some()
    };
    let query = shrink::query(database, reach, seed, |query| fails(oracle, store, query));
    let text = Dialect::Keyfold.query(&query);
    let database = shrink::database(database, &text, |database| {
        oracle.load(database);
        fails(oracle, &Loaded::new(database, store.with_indexes), &query)
    });
    let budget = database.budget.map(|bytes| format!("# with a budget of {bytes} bytes\n"));
    let steps =
        database.tables.iter().flat_map(|table| steps(table, store.with_indexes)).chain([Step::Sql(text)]);
    let comments = fault.lines().map(|line| format!("# {line}\n"));
    budget.into_iter().chain(steps.map(|step| step.to_string())).chain(comments).collect()
}
