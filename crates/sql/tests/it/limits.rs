//! A short query whose plan would be huge is refused before that is built.

use crate::harness::fails;

#[test]
fn a_query_that_doubles_at_each_step_is_refused_early() {
    let steps =
        String::from_iter((1..60).map(|n| format!(", w{n} AS (SELECT a.x FROM w{0} a, w{0} b)", n - 1)));
    fails(&format!("WITH w0 AS (SELECT 1 AS x){steps} SELECT * FROM w59"), "the query is too large");
}

#[test]
fn nested_not_in_is_refused_before_it_fills_memory() {
    let nested = ["SELECT id FROM customers WHERE id NOT IN (".repeat(40), "SELECT 1".into(), ")".repeat(40)];
    fails(&nested.concat(), "the query is too large");
}

#[test]
fn each_copy_of_long_text_counts() {
    let long = "x".repeat(1 << 20);
    let places = ["1"; 1000].join(",");
    fails(&format!("SELECT name || '{long}' FROM customers ORDER BY {places}"), "terms in its expressions");
}

#[test]
fn a_list_of_keys_has_a_limit() {
    let keys = Vec::from_iter((0..2000).map(|n| format!("id + {n}"))).join(",");
    for query in [
        format!("GROUP BY {keys}"),
        format!("ORDER BY {keys}"),
        format!("ORDER BY rank() OVER (PARTITION BY {keys})"),
    ] {
        fails(&format!("SELECT 1 FROM customers {query}"), "1664 values");
    }
}
