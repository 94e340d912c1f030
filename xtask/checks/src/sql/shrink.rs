//! Makes a query, and then its tables, as small as they can be while they still show a fault.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::ast::Query;
use super::choices::Choices;
use super::database::{Database, Table};
use super::generate::{Generator, Reach};
use super::print::Dialect;

/// How long each of the two may take.
const PATIENCE: Duration = Duration::from_secs(10);

/// The query of `seed`, with as many of its choices made plain as can be.
pub(super) fn query(
    database: &Database,
    reach: Reach,
    seed: u64,
    mut fails: impl FnMut(&Query) -> bool,
) -> Query {
    let generate = |plain: &HashSet<u64>| {
        let mut choices = Choices::with_plain(seed, plain.clone());
        let query = Generator::new(database, reach, &mut choices).generate();
        (Dialect::Keyfold.query(&query).len(), query, choices.made().to_vec())
    };
    let (mut plain, start) = (HashSet::new(), Instant::now());
    let (mut len, mut query, mut made) = generate(&plain);
    loop {
        let (before, mut next) = (len, 0);
        while next < made.len() && start.elapsed() < PATIENCE {
            plain.insert(made[next]);
            let other = generate(&plain);
            if other.0 < len && fails(&other.1) {
                (len, query, made) = other;
            } else {
                plain.remove(&made[next]);
                next += 1;
            }
        }
        if len == before {
            return query;
        }
    }
}

/// `database` with only the tables that `text` names, and as few writes and indexes as can be.
pub(super) fn database(
    database: &Database,
    text: &str,
    mut fails: impl FnMut(&Database) -> bool,
) -> Database {
    let (mut database, start) = (database.clone(), Instant::now());
    database.tables.retain(|table| text.contains(&format!("{} x", table.name)));
    let mut fails = |database: &Database| start.elapsed() < PATIENCE && fails(database);
    let unbounded = Database { budget: None, ..database.clone() };
    if database.budget.is_some() && fails(&unbounded) {
        database = unbounded;
    }
    for table in 0..database.tables.len() {
        remove(&mut database, table, |table| &mut table.compacted, &mut fails);
        remove(&mut database, table, |table| &mut table.recent, &mut fails);
        remove(&mut database, table, |table| &mut table.indexes, &mut fails);
    }
    database
}

/// Removes ever smaller pieces of one of a table's lists.
fn remove<T>(
    database: &mut Database,
    table: usize,
    list: fn(&mut Table) -> &mut Vec<T>,
    fails: &mut impl FnMut(&Database) -> bool,
) {
    let len = |database: &mut Database| list(&mut database.tables[table]).len();
    let mut piece = len(database).next_power_of_two();
    // A list that must stay long is not worth trying one item at a time.
    while piece > len(database) / 32 {
        let mut at = 0;
        while at < len(database) {
            let (mut smaller, end) = (database.clone(), len(database).min(at + piece));
            list(&mut smaller.tables[table]).drain(at..end);
            if fails(&smaller) { *database = smaller } else { at = end }
        }
        piece /= 2;
    }
}
