//! Keeps random queries live through random transactions, and compares each with a fresh run after every commit.

use keyfold::{Commit, Store};

use super::check::{QUERIES_A_DATABASE, Totals};
use super::choices::Choices;
use super::database::{Database, Write};
use super::generate::{Generator, Reach};
use super::load::load;
use super::mirror::Mirror;
use super::print::Dialect;
use crate::folder;

/// So many queries are live at once. More would not fit the smallest budget.
const TOGETHER: u64 = 5;
const COMMITS: usize = 12;

/// Checks the query of each seed, and prints each disagreement.
pub fn check_live(seeds: impl IntoIterator<Item = u64>) -> Totals {
    let mut totals = Totals::default();
    for seeds in Vec::from_iter(seeds).chunk_by(|left, right| left / TOGETHER == right / TOGETHER) {
        let (database, folder) = (Database::new(seeds[0] / QUERIES_A_DATABASE), folder::scratch());
        let choices = &mut Choices::new(seeds[0] / TOGETHER);
        let store = load(&database, folder.path(), choices.chance(50)).unwrap();
        let mut queries = Vec::from_iter(seeds.iter().map(|&seed| {
            let query = Generator::new(&database, Reach::Full, &mut Choices::new(seed)).generate();
            let sql = Dialect::Keyfold.query(&query);
            (seed, Mirror::new(&store, &sql).map(|mirror| (mirror, None)), sql)
        }));
        for commit in 0..=COMMITS {
            if commit > 0 {
                change(&store, &database, choices);
            }
            for (_, outcome, _) in &mut queries {
                let Ok((mirror, most_rows)) = outcome else { continue };
                match mirror.check(&store) {
                    Ok(rows) => *most_rows = rows.max(*most_rows),
                    Err(fault) => *outcome = Err(format!("after {commit} commits, {fault}")),
                }
            }
        }
        for (seed, outcome, sql) in queries {
            match outcome {
                Ok((_, Some(most_rows))) => {
                    totals.agreed += 1;
                    totals.with_rows += usize::from(most_rows > 0);
                }
                Ok((_, None)) => totals.skipped += 1,
                Err(fault) if fault.starts_with("the query is too large") => totals.skipped += 1,
                Err(fault) => {
                    totals.disagreed += 1;
                    println!("# seed {seed} disagrees: {fault}\n{sql}");
                }
            }
        }
    }
    totals
}

/// One transaction, which may write any of the tables.
fn change(store: &Store, database: &Database, choices: &mut Choices) {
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
