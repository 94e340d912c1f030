//! Random queries against the naive evaluator, and TPC-H against PostgreSQL's recorded answers.

use keyfold::{Budget, OpenOptions};
use keyfold_checks::folder;
use keyfold_checks::sql::{Naive, check, tpch};

fn assert_agreement(seeds: impl IntoIterator<Item = u64>) {
    let totals = check(&mut Naive::default(), seeds, 1);
    assert_eq!(totals.disagreed, 0, "repeat one with `cargo xtask sql --naive --queries 1 --seed N`");
    assert!(totals.with_rows * 2 > totals.agreed, "most should give rows: {totals}");
}

#[test]
fn random_queries_on_small_tables_agree_with_the_naive_evaluator() {
    assert_agreement((50..400).chain(450..800));
}

#[test]
fn random_queries_on_tables_stored_by_column_agree_with_the_naive_evaluator() {
    assert_agreement(400..420);
}

#[test]
fn random_queries_under_a_small_budget_agree_with_the_naive_evaluator() {
    assert_agreement(0..20);
}

#[test]
fn tpch_gives_the_answers_of_postgresql_at_any_budget() {
    let folder = folder::scratch();
    let path = folder.path().join("store");
    tpch::load(&keyfold::open(&path).unwrap(), folder.path());
    let mut small = OpenOptions::default();
    small.tables.budget = Budget::new(4 << 20);
    for options in [OpenOptions::default(), small] {
        let store = options.open(&path).unwrap();
        let expected = Vec::from_iter(include_str!("../fixtures/tpch.txt").lines());
        for number in 1..=22 {
            assert_eq!(tpch::answer(&store, number).as_deref(), Ok(expected[number - 1]), "query {number}");
        }
    }
}
