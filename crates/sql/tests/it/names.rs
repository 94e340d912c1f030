//! What names mean, and what is refused.

use crate::harness::{fails, gives, plan};

#[test]
fn unquoted_names_match_in_any_case_and_results_keep_the_spelling() {
    let planned =
        plan("SELECT NAME, c.Id, id, home.CITY, count(*) FROM Customers C GROUP BY 1, 2, 4").unwrap();
    assert_eq!(
        Vec::from_iter(planned.columns.iter().map(|(name, _)| name)),
        ["Name", "id", "id_1", "CITY", "count"]
    );
    gives("SELECT home.city FROM customers WHERE id = 1", "Oslo");
    fails(r#"SELECT "name" FROM customers"#, r#"did you mean "Name""#);
}

#[test]
fn a_wrong_name_is_pointed_at_with_the_nearest() {
    fails("SELECT totl FROM orders", r#"there is no column "totl": did you mean "total"?"#);
    fails("SELECT 1\nFROM order", "line 2, column 6");
    fails("SELECT home.town FROM customers", "no row has a value at");
    fails("SELECT total FROM orders a, orders b", "it could be a.total or b.total");
}

#[test]
fn an_empty_table_takes_the_names_that_no_other_has() {
    gives("SELECT name, anything FROM customers LEFT JOIN empty ON other = id WHERE id = 1", "a null");
}

#[test]
fn a_quoted_literal_takes_the_kind_of_its_column() {
    gives("SELECT name FROM customers WHERE id = '2'", "b");
    gives("SELECT v FROM mixed WHERE v = '2' OR v = '1'", "2");
    assert!(plan("SELECT 1 FROM customers WHERE name = 2").is_err());
}

#[test]
fn what_keyfold_lacks_is_refused_by_name() {
    fails("WITH RECURSIVE r AS (SELECT 1) SELECT * FROM r", "WITH RECURSIVE is not supported");
    fails("SELECT DISTINCT ON (qty) total FROM orders", "DISTINCT ON is not supported");
    fails("SELECT sum(qty) OVER () FROM orders", "sum as a window function is not supported");
    fails("SELECT * FROM orders FOR UPDATE", "FOR UPDATE");
}

#[test]
fn a_query_that_doubles_at_each_step_is_refused_early() {
    let steps =
        String::from_iter((1..60).map(|n| format!(", w{n} AS (SELECT a.x FROM w{0} a, w{0} b)", n - 1)));
    fails(&format!("WITH w0 AS (SELECT 1 AS x){steps} SELECT * FROM w59"), "the query is too large");
}
