//! Subqueries mean what running them for each row would.

use crate::harness::{fails, gives};

#[test]
fn a_count_of_no_rows_is_zero() {
    gives(
        "SELECT name, (SELECT count(*) + 1 FROM orders WHERE customer = id) FROM customers",
        "a 3, b 2, c 1, d 1",
    );
    gives("SELECT name FROM customers WHERE (SELECT count(*) FROM orders WHERE customer < id) = 0", "a, d");
    gives(
        "SELECT name, (SELECT count(*) FROM orders WHERE customer = id HAVING count(*) < 2) FROM customers",
        "a null, b 1, c 0, d 0",
    );
}

#[test]
fn in_is_null_beside_a_null_or_an_unlike_value() {
    gives("SELECT name FROM customers WHERE id NOT IN (SELECT customer FROM orders)", "");
    gives("SELECT name FROM customers WHERE id NOT IN (SELECT customer FROM orders WHERE total > 4)", "c");
    gives("SELECT name FROM customers WHERE id NOT IN (SELECT x FROM empty)", "a, b, c, d");
    gives("SELECT name, id IN (SELECT v FROM mixed) FROM customers", "a true, b null, c null, d null");
    gives("SELECT name FROM customers WHERE id >= ALL (SELECT qty FROM orders)", "b, c");
}

#[test]
fn a_limit_applies_to_each_outer_row() {
    let latest = "SELECT total FROM orders WHERE customer <= id ORDER BY total LIMIT 1 OFFSET 1";
    gives(&format!("SELECT name, ({latest}) FROM customers"), "a 10, b 7, c 7, d null");
}

#[test]
fn a_subquery_reads_any_query_around_it() {
    let inner = "SELECT FROM orders p WHERE p.total > o.total AND p.customer = c.id";
    gives(
        &format!(
            "SELECT name FROM customers c WHERE EXISTS (SELECT FROM orders o WHERE qty = 1 AND total > 6 AND EXISTS ({inner}))"
        ),
        "a",
    );
    gives(
        "SELECT name, (SELECT count(*) FROM (SELECT id UNION SELECT qty FROM orders) u) FROM customers",
        "a 3, b 3, c 4, d 4",
    );
}

#[test]
fn an_outer_join_may_ask_of_both_its_sides() {
    let on = "total = (SELECT max(total) FROM orders p WHERE p.customer = id AND p.qty = o.qty)";
    gives(
        &format!("SELECT name, total FROM customers LEFT JOIN orders o ON {on}"),
        "a 10, a 5, b 7, c null, d null",
    );
}

#[test]
fn a_subquery_fails_only_on_rows_that_it_is_asked_about() {
    gives(
        "SELECT (SELECT sum(total / qty) FROM orders WHERE customer = id) FROM customers",
        "10, 7, null, null",
    );
    gives("SELECT (SELECT total FROM orders WHERE customer = id) FROM customers WHERE id > 1", "7, null");
    fails("SELECT (SELECT total FROM orders WHERE customer = id) FROM customers", "more than one row");
}

#[test]
fn many_subqueries_do_not_multiply_the_plan() {
    let many = vec!["(SELECT count(*) FROM orders WHERE customer < id)"; 20].join(" + ");
    gives(&format!("SELECT {many} FROM customers WHERE id = 3"), "60");
}

#[test]
fn a_value_may_be_a_query_that_does_not_start_with_select() {
    gives("SELECT (VALUES (1)), (VALUES (3), (2) ORDER BY 1 LIMIT 1)", "1 2");
    gives("SELECT ((SELECT 1) UNION SELECT 1) + (((SELECT 2)) LIMIT 1), ((SELECT 1) + 1)", "3 2");
}

#[test]
fn a_subquery_that_is_simplified_away_is_not_held_against_group_by() {
    let unneeded = "true OR EXISTS (SELECT FROM orders WHERE customer = id)";
    gives(&format!("SELECT name FROM customers WHERE {unneeded} GROUP BY name"), "a, b, c, d");
}
