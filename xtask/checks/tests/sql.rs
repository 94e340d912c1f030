//! Random queries against the naive evaluator, and TPC-H against PostgreSQL's recorded answers. Then both live.

use keyfold::{Budget, OpenOptions};
use keyfold_checks::folder;
use keyfold_checks::sql::{Mirror, Naive, check, check_live, check_stored, tpch};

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

#[test]
fn random_live_queries_equal_a_fresh_run_after_every_commit() {
    // The first have large tables and a small budget.
    let totals = check_live((0..5).chain(400..405).chain((50..400).step_by(3)));
    assert_eq!(totals.disagreed, 0, "repeat one with `cargo xtask sql --live --queries 1 --seed N`");
    assert!(totals.with_rows * 2 > totals.agreed && totals.skipped * 20 < totals.agreed, "{totals}");
}

#[test]
fn random_materialized_views_equal_a_fresh_run_after_every_commit_and_restart() {
    let totals = check_stored((0..5).chain(400..405).chain((51..400).step_by(5)));
    assert_eq!(totals.disagreed, 0, "repeat one with `cargo xtask sql --stored --queries 1 --seed N`");
    assert!(totals.with_rows * 2 > totals.agreed && totals.skipped * 20 < totals.agreed, "{totals}");
}

#[test]
fn all_of_tpch_stays_equal_to_a_fresh_run_while_orders_customers_and_parts_change() {
    let folder = folder::scratch();
    let store = keyfold::open(folder.path().join("store")).unwrap();
    tpch::load(&store, folder.path());
    let mut mirrors =
        Vec::from_iter((1..=22).map(|it| Mirror::new(&store, &tpch::prepare(&store, it), &[]).unwrap()));
    let changes = [
        "BEGIN; DELETE FROM lineitem WHERE l_orderkey % 7 = 1; DELETE FROM orders WHERE o_orderkey % 7 = 1; COMMIT;
         UPDATE customer SET c_nationkey = (c_nationkey + 1) % 25, c_acctbal = c_acctbal + 900 WHERE c_custkey % 5 = 0",
        "BEGIN;
         INSERT INTO orders SELECT o_orderkey + 1000000, o_custkey + 1, o_orderstatus, o_totalprice, o_orderdate,
           o_orderpriority, o_clerk, o_shippriority, o_comment FROM orders WHERE o_orderkey % 9 = 2;
         INSERT INTO lineitem SELECT l_orderkey + 1000000, l_partkey, l_suppkey, l_linenumber, l_quantity + 9,
           l_extendedprice, l_discount, l_tax, l_returnflag, l_linestatus, l_shipdate, l_commitdate, l_receiptdate,
           l_shipinstruct, l_shipmode, l_comment FROM lineitem WHERE l_orderkey % 9 = 2;
         COMMIT;
         UPDATE part SET p_size = p_size % 50 + 1, p_brand = 'Brand#13', p_name = 'forest green' WHERE p_partkey % 6 = 0",
    ];
    for change in changes {
        store.execute(change, ()).unwrap();
        for (number, mirror) in (1..).zip(&mut mirrors) {
            let rows = mirror.check(&store);
            assert!(matches!(rows, Ok(Some(1..))), "query {number}: {rows:?}");
        }
    }
}
